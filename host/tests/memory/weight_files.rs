//! Several images that refer to one weight file.

use std::{fs, path::Path};

use onnx_builder::{Builder, noise};
use tempfile::tempdir;
use tightfit::{ErrorKind, Model};

use crate::support::{addresses, answer, assert_fails, compile, random_tensor, workers};

const MATRIX_BYTES: u64 = 64 * 64 * 4;
const TRUNK: u64 = 100;

/// A trunk that all of these have in common, and a head of its own.
fn with_head(head: u64) -> Builder {
    let mut model = Builder::new();
    let mut value = model.input::<f32>("x", "1, 64");
    for seed in [TRUNK, head] {
        let weights = model.constant(&[64, 64], &noise(seed, 64 * 64));
        value = model.node("MatMul", &[&value, &weights], &[]);
    }
    model.output("y", &value);
    model
}

/// Writes `images/HEAD.fit` for each head, and `all.weights`.
fn compile_into(folder: &Path, heads: [u64; 2]) {
    fs::create_dir_all(folder.join("images")).unwrap();
    let paths = heads.map(|head| {
        let source = folder.join(format!("{head}.onnx"));
        fs::write(&source, with_head(head).encode()).unwrap();
        (source, folder.join(format!("images/{head}.fit")))
    });
    let pairs = paths
        .each_ref()
        .map(|(source, image)| (&**source, &**image));
    Model::compile_sharing_weights(&pairs, &folder.join("all.weights"), &workers(1)).unwrap();
}

#[track_caller]
fn assert_has_head(model: &Model, head: u64) {
    let result = |model: &Model| {
        answer(
            &mut model.session().build().unwrap(),
            &random_tensor(0, &[1, 64]),
        )
    };
    assert_eq!(
        result(model),
        result(&compile(&with_head(head), &workers(1)))
    );
}

#[test]
fn equal_tensors_are_stored_and_mapped_once() {
    let folder = tempdir().unwrap();
    compile_into(folder.path(), [1, 2]);
    let size = |name: &str| fs::metadata(folder.path().join(name)).unwrap().len();
    assert_eq!(size("all.weights") / MATRIX_BYTES, 3);
    assert!(size("images/1.fit") < MATRIX_BYTES / 4);

    let [first, second] =
        [1, 2].map(|head| Model::open(folder.path().join(format!("images/{head}.fit"))).unwrap());
    assert_eq!(
        addresses(first.image().weights()).start,
        addresses(second.image().weights()).start
    );
    assert_has_head(&first, 1);
    assert_has_head(&second, 2);
}

#[test]
fn the_folder_may_be_moved_and_an_image_linked_to() {
    let root = tempdir().unwrap();
    compile_into(&root.path().join("before"), [1, 2]);
    fs::rename(root.path().join("before"), root.path().join("after")).unwrap();
    assert_has_head(
        &Model::open(root.path().join("after/images/2.fit")).unwrap(),
        2,
    );
    #[cfg(unix)]
    {
        let link = root.path().join("after/latest.fit");
        std::os::unix::fs::symlink("images/1.fit", &link).unwrap();
        assert_has_head(&Model::open(link).unwrap(), 1);
    }
}

#[test]
fn a_wrong_cut_off_or_missing_weight_file_is_detected() {
    let (ours, theirs) = (tempdir().unwrap(), tempdir().unwrap());
    compile_into(ours.path(), [1, 2]);
    compile_into(theirs.path(), [1, 3]);
    let (image, weights) = (
        ours.path().join("images/1.fit"),
        ours.path().join("all.weights"),
    );
    assert_fails(
        Model::open(&weights),
        ErrorKind::Invalid,
        "it is a weight file",
    );
    let alone = Model::from_bytes(&fs::read(&image).unwrap());
    assert_fails(alone, ErrorKind::Invalid, "in a separate file");

    let (right, wrong) = (
        fs::read(&weights).unwrap(),
        fs::read(theirs.path().join("all.weights")).unwrap(),
    );
    assert_eq!(right.len(), wrong.len());
    for (contents, words) in [
        (&wrong[..], "not the weight file that it was compiled with"),
        (&[], "not the weight file that it was compiled with"),
        (&right[..40], "is cut off"),
        (&right[..right.len() - 1], "is cut off"),
    ] {
        fs::write(&weights, contents).unwrap();
        assert_fails(Model::open(&image), ErrorKind::Invalid, words);
    }
    fs::remove_file(&weights).unwrap();
    assert_fails(
        Model::open(&image),
        ErrorKind::Io,
        "is missing; the image has no weights of its own, so put the file",
    );
    #[cfg(unix)]
    {
        let elsewhere = tempfile::tempdir().unwrap();
        let link = elsewhere.path().join("link.fit");
        std::os::unix::fs::symlink(&image, &link).unwrap();
        let real = fs::canonicalize(image.parent().unwrap()).unwrap();
        assert_fails(Model::open(&link), ErrorKind::Io, real.to_str().unwrap());
    }
}

#[test]
fn saving_such_a_model_gives_an_image_that_stands_alone() {
    let (shared, elsewhere) = (tempdir().unwrap(), tempdir().unwrap());
    compile_into(shared.path(), [1, 2]);
    let path = elsewhere.path().join("alone.fit");
    Model::open(shared.path().join("images/2.fit"))
        .unwrap()
        .save(&path)
        .unwrap();
    shared.close().unwrap();
    assert_has_head(&Model::open(&path).unwrap(), 2);
    assert_has_head(&Model::from_bytes(&fs::read(&path).unwrap()).unwrap(), 2);
}

#[test]
fn nothing_is_written_unless_every_model_compiles() {
    let folder = tempdir().unwrap();
    let [good, bad, first, second, weights] =
        ["good.onnx", "bad.onnx", "1.fit", "2.fit", "all.weights"]
            .map(|name| folder.path().join(name));
    let mut unsupported = with_head(2);
    let z = unsupported.node("Teleport", &["x"], &[]);
    unsupported.output("z", &z);
    fs::write(&good, with_head(1).encode()).unwrap();
    fs::write(&bad, unsupported.encode()).unwrap();
    let compiled =
        Model::compile_sharing_weights(&[(&good, &first), (&bad, &second)], &weights, &workers(1));
    assert_fails(compiled, ErrorKind::Unsupported, "bad.onnx");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
}

#[test]
fn nothing_that_a_model_reads_is_written_over() {
    let folder = tempdir().unwrap();
    compile_into(folder.path(), [1, 2]);
    let names = [
        "model",
        "data",
        "2.onnx",
        "all.weights",
        "images/1.fit",
        "new.fit",
    ];
    let [source, data, other, weights, image, new] = names.map(|name| folder.path().join(name));
    let mut model = Builder::new();
    let (x, addend) = (
        model.input::<f32>("x", "2"),
        model.external(&[2], "data", 0),
    );
    let y = model.node("Add", &[&x, &addend], &[]);
    model.output("y", &y);
    fs::write(&source, model.encode()).unwrap();
    fs::write(&data, [0; 8]).unwrap();
    let contents = || [&source, &data, &other, &weights].map(|path| fs::read(path).unwrap());
    let before = contents();

    let share = |image: &Path, weights: &Path| {
        Model::compile_sharing_weights(&[(&source, image)], weights, &workers(1))
    };
    let (compiled, sharing) = (Model::open(&source).unwrap(), Model::open(&image).unwrap());
    for victim in [&source, &data, &other] {
        for result in [
            compiled.save(victim),
            share(victim, &new),
            share(&new, victim),
        ] {
            assert_fails(result, ErrorKind::Options, "would destroy");
        }
    }
    assert_fails(sharing.save(&weights), ErrorKind::Options, "would destroy");
    assert_fails(share(&new, &new), ErrorKind::Options, "written twice");
    assert!(contents() == before && !new.exists());
    sharing.save(&image).unwrap();
}
