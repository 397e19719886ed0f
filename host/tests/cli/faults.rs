//! Writes that fail or are killed, readers that leave, and folders that cannot be written.

use std::{
    ffi::OsStr,
    fs, io,
    os::unix::{ffi::OsStrExt, fs::PermissionsExt, process::ExitStatusExt},
    process::{Command, Output},
};

use tightfit::{Model, Tensor};

use crate::support::{Folder, two_inputs};

/// Runs `tightfit ARGUMENTS` in a shell that has first done `setup`.
fn shell(folder: &Folder, setup: &str, arguments: &str) -> Command {
    let mut command = Command::new("sh");
    let script = format!("{setup}; exec \"$0\" {arguments}");
    command
        .args(["-c", &script, env!("CARGO_BIN_EXE_tightfit")])
        .current_dir(folder.path(""));
    command
}

fn errors(output: &Output) -> &str {
    str::from_utf8(&output.stderr).unwrap()
}

fn contents(folder: &Folder, name: &str) -> Vec<(std::path::PathBuf, Option<Vec<u8>>)> {
    let paths = fs::read_dir(folder.path(name))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = paths
        .map(|path| (path.clone(), fs::read(path).ok()))
        .collect();
    files.sort();
    files
}

/// A limit on file size stops a write part-way: with an error if its signal is ignored, as a full disk
/// does, and otherwise by killing the process.
#[test]
fn a_failed_or_killed_write_leaves_the_old_file_whole() {
    let folder = Folder::new();
    folder.write("two.onnx", two_inputs());
    folder.run("compile two.onnx -o out/");
    let (before, arguments) = (
        contents(&folder, "out"),
        "compile digits/model.onnx -o out/two.fit",
    );

    let failed = shell(&folder, "ulimit -f 16; trap '' XFSZ", arguments)
        .output()
        .unwrap();
    assert_eq!(failed.status.code(), Some(1));
    assert!(
        errors(&failed).contains("cannot write out/two.fit"),
        "{failed:?}"
    );
    assert_eq!(contents(&folder, "out"), before);

    let killed = shell(&folder, "ulimit -c 0; ulimit -f 16", arguments)
        .output()
        .unwrap();
    assert_eq!(killed.status.signal(), Some(libc::SIGXFSZ));
    assert_eq!(Some(folder.read("out/two.fit")), before[0].1);
    // Where the file system has unnamed files, not even a temporary is left.
    let flags = rustix::fs::OFlags::TMPFILE | rustix::fs::OFlags::WRONLY;
    if rustix::fs::open(folder.path("out"), flags, rustix::fs::Mode::RUSR).is_ok() {
        assert_eq!(contents(&folder, "out"), before);
    }
}

#[test]
fn no_output_is_replaced_unless_all_can_be() {
    let folder = Folder::new();
    folder.write("two.onnx", two_inputs());
    folder.write("x.pb", onnx_builder::tensor_file(&[2], &[1f32, 2.0]));
    folder.write("out/output_0.npy", "old");
    fs::create_dir(folder.path("out/output_1.npy")).unwrap();
    let arguments = "run two.onnx -i a=x.pb -i b=x.pb --output-dir out";
    folder.refuses(arguments, 1, "output_1.npy: it is a directory");
    assert_eq!(folder.read("out/output_0.npy"), b"old");
}

#[test]
fn there_may_be_more_outputs_than_open_files() {
    let (folder, mut model) = (Folder::new(), onnx_builder::Builder::new());
    let x = model.input::<f32>("x", "1");
    for number in 0..50u8 {
        let addend = model.constant(&[1], &[f32::from(number)]);
        let sum = model.node("Add", &[&x, &addend], &[]);
        model.output(&format!("y{number}"), &sum);
    }
    folder.write("many.onnx", model.encode());
    folder.write("x.pb", onnx_builder::tensor_file(&[1], &[0.5f32]));
    let arguments = "run many.onnx -i x.pb --output-dir out";
    let done = shell(&folder, "ulimit -n 32", arguments).output().unwrap();
    assert!(done.status.success(), "{done:?}");
    assert_eq!(contents(&folder, "out").len(), 50);
    assert_eq!(folder.floats("out/output_49.npy"), [49.5]);
}

#[test]
fn a_weight_file_is_not_replaced_unless_its_images_can_be() {
    let folder = Folder::new();
    folder.write("two.onnx", two_inputs());
    folder.run("compile two.onnx -o out/ --weights out/weights");
    let before = contents(&folder, "out");
    folder.refuses(
        "compile digits/model.onnx -o /dev/full --weights out/weights",
        1,
        "free some space",
    );
    assert_eq!(contents(&folder, "out"), before);
}

#[test]
fn a_full_disk_is_named_however_long_the_table() {
    let folder = Folder::new();
    for count in [1, 5000] {
        let rows = (0..count).map(|row| format!("b{row},{row},{},8\n", row + 1));
        let rows: String = rows.collect();
        folder.write("buffers.csv", format!("id,lower,upper,size\n{rows}"));
        folder.refuses("place buffers.csv -o /dev/full", 1, "free some space");
    }
}

#[test]
fn recompiling_an_image_does_not_disturb_a_process_that_is_using_it() {
    let folder = Folder::new();
    folder.write("two.onnx", two_inputs());
    for flags in ["", "--weights weights"] {
        folder.run(&format!("compile digits/model.onnx -o model.fit {flags}"));
        let mut session = Model::open(folder.path("model.fit"))
            .unwrap()
            .session()
            .build()
            .unwrap();
        let image = Tensor::load(folder.path("digits/test_data_set_0/input_0.npy")).unwrap();
        let mut answer = || {
            let outputs = session.run(&[("image", &image)]).unwrap();
            outputs.get("probabilities").unwrap().bytes().to_vec()
        };
        let before = answer();
        folder.run(&format!("compile two.onnx -o model.fit {flags}"));
        assert_eq!(answer(), before);
        assert_eq!(
            Model::open(folder.path("model.fit"))
                .unwrap()
                .inputs()
                .count(),
            2
        );
    }
}

#[test]
fn a_closed_pipe_ends_each_command_quietly() {
    let folder = Folder::new();
    folder.write("buffers.csv", "lower,upper,size\n0,1,8\n");
    for arguments in [
        "--help",
        "run",
        "plan digits/model.onnx --json",
        "plan digits/model.onnx --html /dev/stdout",
        "compile digits/model.onnx -o /dev/stdout",
        "bench -I -r 2 -v digits/model.onnx",
        "place buffers.csv -o /dev/stdout",
    ] {
        let (reader, writer) = io::pipe().unwrap();
        drop(reader);
        let output = shell(&folder, ":", arguments)
            .stdout(writer)
            .output()
            .unwrap();
        assert_eq!(
            (output.status.code(), errors(&output)),
            (Some(0), ""),
            "{arguments}"
        );
    }
}

/// The superuser could write to it anyway, so its contents and timestamp are compared too.
#[test]
fn a_model_in_a_read_only_folder_is_only_read() {
    let folder = Folder::new();
    let set_mode = |mode| {
        fs::set_permissions(folder.path("digits"), fs::Permissions::from_mode(mode)).unwrap()
    };
    let state = || {
        (
            contents(&folder, "digits"),
            fs::metadata(folder.path("digits"))
                .unwrap()
                .modified()
                .unwrap(),
        )
    };
    set_mode(0o555);
    let before = state();
    for command in [
        "run --inputs digits/test_data_set_0",
        "plan",
        "compile -o out.fit",
        "bench -r 1",
    ] {
        for flag in ["", "--no-mmap"] {
            folder.run(&format!("{command} digits/model.onnx {flag}"));
        }
    }
    folder.run("run out.fit --no-mmap --inputs digits/test_data_set_0");
    assert!(state() == before);
    set_mode(0o755);
}

#[test]
fn a_run_over_the_limit_on_memory_is_an_error() {
    let folder = Folder::new();
    let capped = |batch: usize| {
        let arguments = format!("bench -I -r 1 -x 1 -f batch:{batch} digits/model.onnx");
        shell(&folder, "ulimit -v 1000000", &arguments)
            .output()
            .unwrap()
    };
    assert!(capped(1).status.success());
    let refused = capped(10_000_000);
    assert_eq!(refused.status.code(), Some(1), "{refused:?}");
    assert!(
        errors(&refused).contains("the system refused"),
        "{refused:?}"
    );
}

#[test]
fn the_path_of_an_input_need_not_be_unicode() {
    let folder = Folder::new();
    let name = OsStr::from_bytes(b"caf\xe9=1.npy");
    let sample = folder.read("digits/test_data_set_0/input_0.npy");
    fs::write(folder.path("").join(name), sample).unwrap();
    let expected = folder.run("run digits/model.onnx --inputs digits/test_data_set_0");
    let run = |prefix: &str| {
        let mut command = shell(&folder, ":", "run digits/model.onnx -i \"$1\"");
        let given = [prefix.as_ref(), name].join(OsStr::new(""));
        command.arg(given).output().unwrap()
    };
    for prefix in ["", "image="] {
        assert_eq!(run(prefix).stdout, expected.as_bytes(), "{prefix}");
    }
    assert!(errors(&run("a")).contains("no input `acaf\u{fffd}`"));
}
