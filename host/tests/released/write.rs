//! Writes the images of a release into a new folder, with their runs and their scratch needs.
//!
//! `python` must have the packages in host/scripts/requirements.txt.

mod scratch;

use std::{env, error::Error, fs, path::Path, process::Command};

use tightfit::{Budget, CompileOptions, Model, Target, Workers};

const HOST: &str = env!("CARGO_MANIFEST_DIR");

fn main() -> Result<(), Box<dyn Error>> {
    let folder = env::args_os().nth(1).ok_or("name a new folder")?;
    let folder = Path::new(&folder);
    if folder.symlink_metadata().is_ok() {
        let remedy = "released images are never replaced, so name a new folder";
        return Err(format!("{} exists; {remedy}", folder.display()).into());
    }
    // So that a failure leaves nothing behind.
    let draft = tempfile::tempdir_in(folder.parent().ok_or("name a new folder")?)?;
    let models = Command::new("python")
        .args(["-B", &format!("{HOST}/tests/released/models/main.py")])
        .arg(draft.path())
        .env("PYTHONPATH", format!("{HOST}/scripts"))
        .status();
    if !models.is_ok_and(|status| status.success()) {
        return Err("`python` failed; install host/scripts/requirements.txt for it".into());
    }
    compile_all(draft.path())?;
    for source in ["host.onnx", "cuda.onnx", "shrinking.onnx", "int8.tflite"] {
        fs::remove_file(draft.path().join(source))?;
    }
    Ok(fs::rename(draft.path(), folder)?)
}

/// Between them, the images have every section, kind of block and packing.
fn compile_all(folder: &Path) -> Result<(), Box<dyn Error>> {
    let two = Workers::new(2);
    let on = |target| CompileOptions::new().workers(two).target(target);
    let decoder = |target| on(target).carry("present.*", "past.*");
    let bounded = decoder(Target::Cuda)
        .dim("tokens", 1..=8)
        .dim("past", 0..=8);
    let cuda = bounded.budget(Budget::Bytes(4 << 20));
    let smallest = on(Target::CortexM4).budget(Budget::Min);
    let in_regions = on(Target::CortexM55).regions(&[2 << 10, 16 << 10]);
    for (name, source, options) in [
        ("host", "host.onnx", decoder(Target::Host).parallel(two)),
        ("host-int8", "int8.tflite", on(Target::Host)),
        (
            "shrinking",
            "shrinking.onnx",
            on(Target::Host).dim("tokens", 1..=6),
        ),
        ("cuda", "cuda.onnx", cuda),
        ("cortex-m4", "int8.tflite", smallest),
        ("cortex-m55", "int8.tflite", in_regions),
        (
            "riscv32",
            "int8.tflite",
            on(Target::Riscv32).weight_window(1 << 10),
        ),
    ] {
        let (source, image) = (folder.join(source), folder.join(format!("{name}.fit")));
        if name == "riscv32" {
            let weights = image.with_extension("weights");
            Model::compile_sharing_weights(&[(&source, &image)], &weights, &options)?;
        } else {
            Model::compile(source, &options)?.save(&image)?;
        }
        let needs = scratch::needs(&Model::open(&image)?).into_iter();
        let lines =
            needs.map(|(shared, per_worker, kind)| format!("{shared} {per_worker} {kind}\n"));
        fs::write(image.with_extension("scratch"), lines.collect::<String>())?;
    }
    Ok(())
}
