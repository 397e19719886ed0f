//! Each kind of bad input gets one message and its exit status.

use onnx_builder::{Builder, tensor_file};

use crate::support::{Folder, two_inputs};

const COMMANDS: [&str; 4] = ["run", "plan", "compile -o out.fit", "bench -I -r 1"];

#[test]
fn a_missing_empty_or_foreign_model_is_a_bad_file() {
    let folder = Folder::new();
    for command in COMMANDS {
        folder.refuses(
            &format!("{command} absent.onnx"),
            1,
            "cannot open absent.onnx",
        );
        folder.refuses(&format!("{command} digits"), 1, "it is a directory");
    }
    let zip = |name: &str| [b"PK\x03\x04", &[0; 26][..], name.as_bytes()].concat();
    let files: [(&[u8], &str); 12] = [
        (b"", "the file is empty"),
        (b"<html>Not Found</html>", "it is an HTML"),
        (b"\xef\xbb\xbf\n<!DOCTYPE html>", "it is an HTML"),
        (
            b"version https://git-lfs.github.com/spec/v1\n",
            "it is a Git LFS pointer",
        ),
        (&zip("archive/data.pkl"), "it is a PyTorch checkpoint"),
        (
            b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46",
            "it is a PyTorch checkpoint",
        ),
        (b"\x89PNG\r\n\x1a\n", "it is a picture"),
        (b"GGUF\x03\0\0\0", "it is a GGUF file"),
        (b"{\"error\": \"Unauthorized\"}", "it is JSON"),
        (b"Entry not found", "it is a short text"),
        (b"PK\x05\x06\0\0", "it is an empty zip"),
        (b"\x01\x02\x03", "it is not a"),
    ];
    for (contents, words) in files {
        folder.write("file", contents);
        for command in COMMANDS.into_iter().chain(["run digits/model.onnx -i"]) {
            folder.refuses(&format!("{command} file"), 1, &format!("file: {words}"));
        }
    }
    assert!(!folder.path("out.fit").exists());
}

#[test]
fn a_cut_off_or_damaged_model_is_a_bad_file() {
    let folder = Folder::new();
    folder.run("compile digits/model.onnx -o model.fit");
    for name in ["digits/model.onnx", "model.fit"] {
        let whole = folder.read(name);
        for length in [3, 20, 300, whole.len() / 2, whole.len() - 1] {
            folder.write("cut", &whole[..length]);
            folder.refuses("run cut --inputs digits/held_out", 1, "cut off");
        }
    }
    let mut image = folder.read("model.fit");
    image[300] ^= 1;
    folder.write("damaged.fit", image);
    folder.refuses("plan damaged.fit", 1, "checksum does not match");
}

#[test]
fn unsupported_operators_are_all_listed_at_once() {
    let (folder, mut model) = (Folder::new(), Builder::new());
    let mut value = model.input::<f32>("x", "2");
    for operator in ["Levitate", "Relu", "Teleport"] {
        value = model.node(operator, &[&value], &[]);
    }
    model.output("y", &value);
    folder.write("model.onnx", model.encode());
    for command in COMMANDS {
        for operator in ["Levitate", "Teleport"] {
            folder.refuses(&format!("{command} model.onnx"), 3, operator);
        }
    }
}

#[test]
fn a_wrong_input_is_named_beside_what_the_model_takes() {
    let folder = Folder::new();
    folder.write("integers.pb", tensor_file(&[1, 1, 8, 8], &[0i32; 64]));
    folder.write("last.pb", tensor_file(&[1, 8, 8, 1], &[0f32; 64]));
    folder.write("flat.pb", tensor_file(&[64], &[0f32; 64]));
    folder.write(
        "cut.npy",
        &folder.read("digits/held_out/input_0.npy")[..200],
    );
    for (flags, words) in [
        ("", "input `image`, float32 [batch, 1, 8, 8], is missing"),
        ("-i picture=flat.pb", "no input `picture`; it has `image`"),
        (
            "-i image=integers.pb",
            "is int32 [1, 1, 8, 8]; the model takes float32 [batch, 1, 8, 8], so convert its elements to float32",
        ),
        (
            "-i image=last.pb",
            "`image` is float32 [1, 8, 8, 1]; the model takes",
        ),
        (
            "-i image=flat.pb",
            "`image` is float32 [64]; the model takes",
        ),
        ("-i flat.pb -i flat.pb", "`image` is given twice"),
        ("-i image=absent.npy", "cannot read absent.npy"),
        ("-i image=cut.npy", "cut.npy: it is cut off"),
        ("--inputs absent", "cannot read absent"),
        ("--inputs digits", "add input_0.pb or input_0.npy"),
        (
            "--inputs digits/held_out --dim batch=1..8",
            "`batch` is 64, outside its bounds 1..8",
        ),
        (
            "--inputs digits/held_out --output-dir flat.pb",
            "cannot create flat.pb",
        ),
    ] {
        folder.refuses(&format!("run digits/model.onnx {flags}"), 1, words);
    }
    folder.write("two.onnx", two_inputs());
    folder.refuses(
        "run two.onnx -i flat.pb",
        1,
        "say which input flat.pb is for",
    );
}

#[test]
fn wrong_usage_has_status_2() {
    let folder = Folder::new();
    for (flags, words) in [
        ("--frobnicate", "--frobnicate"),
        ("-x many", "whole number"),
        ("--dim batch", "NAME=N"),
        ("--dim size=2", "no dimension `size`; the model has `batch`"),
        ("-y 2", "--parallel"),
        ("--io-in-arena", "give dimension `batch` bounds"),
    ] {
        folder.refuses(&format!("plan digits/model.onnx {flags}"), 2, words);
    }
}

#[test]
fn a_limit_that_cannot_be_met_has_status_4() {
    let folder = Folder::new();
    for command in COMMANDS {
        folder.refuses(
            &format!("{command} digits/model.onnx --scratch-limit 64"),
            4,
            "the limit is 64",
        );
    }
}

#[test]
fn a_dimension_set_twice() {
    let folder = Folder::new();
    for command in COMMANDS {
        folder.refuses(
            &format!("{command} --dim batch=1 --dim batch=2 digits/model.onnx"),
            2,
            "set twice",
        );
    }
    folder.refuses(
        "bench -I -r 1 -f batch:1 -f batch:2 digits/model.onnx",
        2,
        "set twice",
    );
}

#[test]
fn results_that_could_not_be_kept_stop_a_benchmark_before_it_starts() {
    // Each would otherwise run for ten minutes.
    for output in ["missing/rows.csv", "-p missing/trace.json", "digits"] {
        Folder::new().refuses(
            &format!("bench digits/model.onnx {output}"),
            1,
            "cannot write",
        );
    }
}
