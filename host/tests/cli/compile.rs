//! `tightfit compile`, and what no command may overwrite or pretend to do.

use std::fs;

use onnx_builder::Builder;

use crate::support::{Folder, two_inputs};

#[test]
fn compiling_twice_gives_the_same_bytes_and_leaves_nothing_else() {
    let folder = Folder::new();
    folder.run("compile digits/model.onnx -o out/");
    let first = folder.read("out/model.fit");
    folder.run("compile digits/model.onnx -o out");
    assert!(folder.read("out/model.fit") == first);
    assert_eq!(fs::read_dir(folder.path("out")).unwrap().count(), 1);
}

#[test]
fn several_models_share_one_weight_file() {
    let folder = Folder::new();
    folder.write("twin/model.onnx", folder.read("digits/model.onnx"));
    folder.run("compile digits/model.onnx twin/model.onnx -o out --weights out/all.weights");
    let one_copy = folder.plan("digits/model.onnx")["weight_bytes"]
        .as_u64()
        .unwrap();
    assert_eq!(folder.read("out/all.weights").len() as u64 / one_copy, 1);
    let run = |model: &str| format!("run {model} --inputs digits/test_data_set_0");
    for image in ["out/digits.fit", "out/twin.fit"] {
        assert!((folder.read(image).len() as u64) < one_copy / 4);
        assert_eq!(
            folder.run(&run(image)),
            folder.run(&run("digits/model.onnx"))
        );
    }
    folder.write("two.onnx", two_inputs());
    folder.run("compile two.onnx -o two.fit --weights out/all.weights");
    folder.refuses(
        &run("out/twin.fit"),
        1,
        "not the weight file that it was compiled with",
    );
}

#[test]
fn a_dimension_need_belong_to_only_one_of_several_models() {
    let folder = Folder::new();
    folder.write("two.onnx", two_inputs());
    for weights in ["", "--weights out/all.weights"] {
        let command = format!("compile digits/model.onnx two.onnx -o out {weights} --dim batch=2");
        folder.run(&format!("{command} --dim n=3"));
        assert_eq!(folder.plan("out/model.fit")["input_bytes"], 2 * 256);
        assert_eq!(folder.plan("out/two.fit")["input_bytes"], 2 * 3 * 4);
        folder.refuses(&format!("{command} --dim m=3"), 2, "no dimension `m`");
    }
}

#[test]
fn an_image_over_a_budget_does_not_fit() {
    let folder = Folder::new();
    folder.run("compile digits/model.onnx -o digits/model.fit --dim batch=1..64");
    let needed = folder.plan("digits/model.fit")["ram_bytes"]
        .as_u64()
        .unwrap();
    for command in ["run --inputs digits/test_data_set_0", "plan", "bench -r 1"] {
        let within = |budget: u64| format!("{command} digits/model.fit --budget {budget}");
        folder.run(&within(needed));
        folder.refuses(&within(needed - 1), 4, &format!("needs {needed} bytes"));
    }
    folder.refuses("plan digits/model.fit --budget min", 2, "cannot honour");
}

#[test]
fn no_image_is_written_that_every_run_would_refuse() {
    let folder = Folder::new();
    for command in ["plan", "compile -o huge.fit"] {
        let arguments = format!("{command} digits/model.onnx --dim batch=5000000 --opt-level 0");
        folder.refuses(&arguments, 3, "use smaller shapes");
    }
    folder.run("compile digits/model.onnx -o wide.fit --dim batch=1..5000000");
    folder.run("plan wide.fit --dim batch=1");
}

#[test]
fn an_image_refuses_flags_that_it_cannot_honour() {
    let folder = Folder::new();
    folder.run("compile digits/model.onnx -o digits/model.fit");
    for command in ["run --inputs digits/held_out", "plan", "bench -r 1"] {
        for flag in [
            "--opt-level 0",
            "--scratch-limit 1M",
            "--parallel",
            "--io-in-arena",
        ] {
            folder.refuses(
                &format!("{command} digits/model.fit {flag}"),
                2,
                "cannot honour",
            );
        }
    }
    folder.refuses(
        "run digits/model.fit --dim batch=1",
        2,
        "cannot honour --dim",
    );
    folder.refuses(
        "plan digits/model.fit --dim batch=1..2",
        2,
        "bounds are settled",
    );
    folder.refuses(
        "compile digits/model.fit -o again.fit",
        2,
        "compiled already",
    );

    folder.run("compile digits/model.onnx -o digits/slots.fit --dim batch=1 --io-in-arena");
    for command in ["run --inputs digits/test_data_set_0", "plan", "bench -r 1"] {
        for flag in ["--no-arena", "--no-plan"] {
            folder.refuses(&format!("{command} digits/slots.fit {flag}"), 2, flag);
        }
    }
}

#[test]
fn no_output_replaces_the_model_or_its_external_data() {
    let folder = Folder::new();
    let mut model = Builder::new();
    let (x, bias) = (
        model.input::<f32>("x", "2"),
        model.external(&[2], "data", 0),
    );
    let y = model.node("Add", &[&x, &bias], &[]);
    model.output("y", &y);
    folder.write("model.onnx", model.encode());
    folder.write("data", [0; 8]);
    for command in [
        "compile model.onnx -o",
        "compile model.onnx -o model.fit --weights",
        "bench -I -r 1 model.onnx",
        "bench -I -r 1 model.onnx -u",
        "bench -I -r 1 model.onnx -p",
    ] {
        for victim in ["model.onnx", "digits/../model.onnx", "data"] {
            folder.refuses(&format!("{command} {victim}"), 2, "would destroy the model");
        }
    }
    assert_eq!(
        (folder.read("model.onnx"), folder.read("data")),
        (model.encode(), vec![0; 8])
    );
}

#[test]
fn no_output_damages_a_second_model() {
    let folder = Folder::new();
    let model = folder.read("digits/model.onnx");
    let victims = [
        ("other.onnx", &model[..]),
        ("other", &model),
        ("CUT.ONNX", &model[..100]),
    ];
    victims
        .iter()
        .for_each(|(name, contents)| folder.write(name, contents));
    folder.write("in.csv", "lower,upper,size\n0,1,8\n");
    for command in [
        "compile digits/model.onnx -o",
        "compile digits/model.onnx -o model.fit --weights",
        "plan digits/model.onnx --html",
        "bench -r 1 digits/model.onnx",
        "bench -r 1 digits/model.onnx -p",
        "place in.csv -o",
    ] {
        for (name, contents) in victims {
            folder.refuses(
                &format!("{command} {name}"),
                2,
                "would destroy another model",
            );
            assert_eq!(folder.read(name), contents);
        }
    }
    // An image can be made again, whatever its name.
    for _ in 0..2 {
        folder.run("compile digits/model.onnx -o image.onnx");
    }
    folder.refuses(
        "bench -r 1 digits/model.onnx image.onnx",
        2,
        "is not a CSV file",
    );
}

#[test]
fn no_output_replaces_another() {
    let folder = Folder::new();
    for command in [
        "compile digits/model.onnx -o same --weights ./same",
        "bench -r 1 digits/model.onnx same -p ./same",
        "bench -r 1 digits/model.onnx -u same -p ./same",
    ] {
        folder.refuses(command, 2, "would be written twice");
        assert!(!folder.path("same").exists());
    }
}
