//! Inputs as NumPy and safetensors write them, under any names. `inputs/make.py` writes the files.

use std::fs;

use onnx_builder::{Builder, tensor_file};
use tightfit::{Element, Tensor};

use crate::support::{Folder, two_inputs};

const FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/inputs");

fn with_files() -> Folder {
    let folder = Folder::new();
    folder.write("two.onnx", two_inputs());
    for entry in fs::read_dir(FILES).unwrap().map(Result::unwrap) {
        folder.write(
            entry.file_name().to_str().unwrap(),
            fs::read(entry.path()).unwrap(),
        );
    }
    folder
}

fn identity<T: Element>(shape: &str) -> Vec<u8> {
    let mut model = Builder::new();
    let x = model.input::<T>("x", shape);
    model.output("y", &x);
    model.encode()
}

#[test]
fn each_version_and_order_of_npy_is_read() {
    let folder = with_files();
    folder.write("same.onnx", identity::<f32>("2, 3"));
    for name in ["version_1", "version_2", "version_3", "fortran_big_endian"] {
        folder.run(&format!("run same.onnx -i {name}.npy --output-dir out"));
        assert_eq!(
            folder.floats("out/output_0.npy"),
            [0.0, 1.0, 2.0, 3.0, 4.0, 5.0],
            "{name}"
        );
    }
}

#[test]
fn archives_give_inputs_by_name() {
    let folder = with_files();
    folder.write("other.pb", tensor_file(&[2], &[5f32, 6.0]));
    let passed_over = "note: passed over `labels`, since the model takes only `a`, `b`\n";
    for (file, note) in [
        ("stored.npz", passed_over),
        ("compressed.npz", ""),
        ("unnamed.npz", ""),
        ("named.safetensors", ""),
    ] {
        for (flags, sum) in [
            ("-i", [11.0, 22.0]),
            ("--inputs", [11.0, 22.0]),
            ("-i a=other.pb -i", [15.0, 26.0]),
        ] {
            let (status, _, errors) =
                folder.execute(&format!("run two.onnx {flags} {file} --output-dir out"));
            assert_eq!((status, &*errors), (Some(0), note), "{flags} {file}");
            assert_eq!(folder.floats("out/output_0.npy"), sum, "{flags} {file}");
        }
    }
    folder.run("run two.onnx -i a=stored.npz -i b=named.safetensors --output-dir out");
    assert_eq!(folder.floats("out/output_1.npy"), [-1.0, -2.0]);

    folder.refuses(
        "run two.onnx -i compressed.npz -i named.safetensors",
        1,
        "two files hold input `a`",
    );
    folder.refuses(
        "run digits/model.onnx -i stored.npz",
        1,
        "holds `b`, `a`, `labels`, and the model takes `image`",
    );
    folder.refuses(
        "run two.onnx --inputs other.pb",
        1,
        "give one tensor with -i",
    );
    folder.refuses("run named.safetensors", 1, "it is a safetensors file");
    for name in ["compressed.npz", "named.safetensors"] {
        let whole = folder.read(name);
        folder.write("cut", &whole[..whole.len() - 5]);
        folder.refuses("run two.onnx -i cut", 1, "not a whole");
    }
}

/// The input as the model got it, or the error.
fn converted<From: Element, To: Element>(elements: &[From]) -> Result<Vec<To>, String> {
    let folder = Folder::new();
    folder.write("same.onnx", identity::<To>("n"));
    folder.write("x.pb", tensor_file(&[elements.len()], elements));
    let (status, _, errors) = folder.execute("run same.onnx -i x.pb --output-dir out");
    if status != Some(0) {
        assert_eq!(status, Some(1), "{errors}");
        return Err(errors);
    }
    assert_eq!(
        errors,
        format!(
            "note: converted input `x` from {} to {}\n",
            From::DTYPE,
            To::DTYPE
        )
    );
    Ok(Tensor::load(folder.path("out/output_0.npy"))
        .unwrap()
        .as_slice()
        .unwrap()
        .to_vec())
}

#[test]
fn numpys_default_types_are_converted_where_the_values_fit() {
    assert_eq!(
        converted(&[0.1f64, f64::NEG_INFINITY]),
        Ok(vec![0.1f32, f32::NEG_INFINITY])
    );
    assert_eq!(converted(&[i64::from(i32::MIN), 7]), Ok(vec![i32::MIN, 7]));
    assert_eq!(converted(&[0i64, 255]), Ok(vec![0u8, 255]));
    assert_eq!(converted(&[-3i64, 1 << 24]), Ok(vec![-3f32, 16_777_216.0]));
    assert_eq!(converted(&[1f64, -0.0]), Ok(vec![1i64, 0]));
    for refusal in [
        converted::<f64, f32>(&[0.0, 1e39]).unwrap_err(),
        converted::<i64, i32>(&[0, 1 << 31]).unwrap_err(),
        converted::<i64, u8>(&[0, -1]).unwrap_err(),
        converted::<i64, f32>(&[0, (1 << 24) + 1]).unwrap_err(),
        converted::<f64, i32>(&[0.0, 0.5]).unwrap_err(),
        converted::<f64, i64>(&[0.0, f64::NAN]).unwrap_err(),
    ] {
        assert!(
            refusal.contains("input `x`") && refusal.contains("cannot hold element 1"),
            "{refusal}"
        );
    }
}

#[test]
fn names_may_hold_anything() {
    let (folder, mut model) = (Folder::new(), Builder::new());
    let names = [
        "/enc/layer.0:1",
        "a=b",
        "a",
        "two words",
        "入力 ввод",
        "../up",
    ];
    let inputs = names.map(|name| model.input::<f32>(name, "длина: n=1"));
    let sum = model.node("Sum", &inputs.each_ref().map(String::as_str), &[]);
    model.output("../出力:0", &sum);
    folder.write("модель 1.onnx", model.encode());
    let succeed = |words: &[&str]| {
        let (status, output, errors) = folder.execute_words(words.iter().copied());
        assert_eq!(status, Some(0), "{errors}");
        output
    };
    succeed(&[
        "compile",
        "модель 1.onnx",
        "--dim",
        "длина: n=1=1..4",
        "-o",
        "my model.fit",
    ]);
    succeed(&[
        "bench",
        "-I",
        "-r",
        "1",
        "-f",
        "длина: n=1:3",
        "my model.fit",
    ]);

    let given: Vec<_> = (0..)
        .zip(names)
        .map(|(power, name)| {
            folder.write(
                &format!("x={power}.pb"),
                tensor_file(&[1], &[2f32.powi(power)]),
            );
            format!("--input={name}=x={power}.pb")
        })
        .collect();
    let mut words = vec!["run", "my model.fit"];
    words.extend(given.iter().map(String::as_str));
    assert!(succeed(&words).starts_with("../出力:0: float32 [1]"));
    succeed(&[&words[..], &["--output-dir", "out"]].concat());
    assert_eq!(folder.floats("out/output_0.npy"), [63.0]);
}

#[test]
fn the_built_in_model_is_the_one_in_the_examples() {
    let (folder, own) = (
        Folder::new(),
        concat!(env!("CARGO_MANIFEST_DIR"), "/src/bin/tightfit/digits"),
    );
    for (name, example) in [
        ("model.onnx", "model.onnx"),
        ("sample.npy", "test_data_set_0/input_0.npy"),
    ] {
        let is_same =
            fs::read(format!("{own}/{name}")).unwrap() == folder.read(&format!("digits/{example}"));
        assert!(is_same, "copy examples/digits/{example} to {own}/{name}");
    }
}
