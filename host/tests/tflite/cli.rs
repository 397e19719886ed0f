//! TFLite models on the command line.

use std::{fs, path::Path};

use assert_cmd::Command;

use crate::support::{assert_same, fixture, load};

fn tightfit(verb: &str, model: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tightfit"));
    command.arg(verb).arg(model);
    command
}

#[test]
fn a_stream_carries_state_from_step_to_step() {
    for (name, target) in [
        ("lstm", "host"),
        ("streaming", "cortex-m4"),
        ("state_f32", "host"),
    ] {
        let (stream, outputs) = (fixture(name).join("stream"), tempfile::tempdir().unwrap());
        let mut command = tightfit("run", &fixture(name).join("model.tflite"));
        command
            .args(["--stream", "--target", target])
            .arg("--inputs")
            .arg(&stream);
        command
            .arg("--output-dir")
            .arg(outputs.path())
            .assert()
            .success();
        assert_same(
            &load(outputs.path(), "output"),
            &load(&stream, "output"),
            name,
        );
    }
}

#[test]
fn a_budget_is_kept_or_refused() {
    let (folder, model) = (
        tempfile::tempdir().unwrap(),
        fixture("keywords").join("model.tflite"),
    );
    let (image, m4) = (folder.path().join("model.fit"), "--target=cortex-m4");
    tightfit("compile", &model)
        .args(["--parallel", "-y1", "-o"])
        .arg(&image)
        .assert()
        .success();
    let status = |model: &Path, flags: &[&str]| {
        tightfit("plan", model)
            .args(flags)
            .output()
            .unwrap()
            .status
            .code()
    };
    assert_eq!(status(&model, &[m4, "--budget=4K"]), Some(0));
    assert_eq!(status(&model, &[m4, "--budget=100"]), Some(4));
    assert_eq!(status(&model, &[m4, "--regions=8,64K"]), Some(4));
    assert_eq!(status(&model, &[m4, "--budget=4K", "-x4"]), Some(2));
    assert_eq!(status(&image, &["--budget=1M"]), Some(0));
    assert_eq!(status(&image, &["--budget=100"]), Some(4));
    for flags in [
        &["--budget=min"][..],
        &["--budget=1M", "--no-plan"],
        &["--budget=1M", "--parallel", "-y8"],
    ] {
        assert_eq!(status(&image, flags), Some(2), "{flags:?}");
    }
}

#[test]
fn the_exit_status_tells_unsupported_from_damaged() {
    let folder = tempfile::tempdir().unwrap();
    let cut_off = folder.path().join("named.onnx");
    fs::write(
        &cut_off,
        &fs::read(fixture("dense/model.tflite")).unwrap()[..2000],
    )
    .unwrap();
    for (model, status, words) in [
        (
            fixture("unsupported.tflite"),
            3,
            "custom operator `SignalWindow`",
        ),
        (cut_off, 1, "the TFLite model is damaged or cut off"),
    ] {
        let output = tightfit("plan", &model).output().unwrap();
        let errors = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(status), "{errors}");
        assert!(errors.contains(words), "{errors}");
    }
}
