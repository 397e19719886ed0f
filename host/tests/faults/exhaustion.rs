//! Under any limit on address space, work ends with its result or with an error, and never by a
//! signal. Each sweep raises the limit until the work succeeds.

#![allow(unsafe_code, reason = "a process sets its own limit")]

use std::{
    env, fs,
    path::Path,
    process::{Command, Output},
};

use onnx_builder::{Attribute::Integer, Builder};
use tightfit::{Budget, ErrorKind, Model, OptLevel, Placement, Result, Workers};

use crate::support::{random_tensor, workers};

const MIB: usize = 1 << 20;
const REFUSED: &str = "the system refused";

/// With 1,500 branches, planning takes several times the slack of a probe.
fn many_steps(branches: usize) -> Builder {
    let mut model = Builder::new();
    let x = model.input::<f32>("x", "1, 8");
    let branch = |_| {
        let bias = model.random(&[8]);
        let sum = model.node("Add", &[&x, &bias], &[]);
        model.node("Softmax", &[&sum], &[])
    };
    let branches: Vec<_> = (0..branches).map(branch).collect();
    let branches: Vec<_> = branches.iter().map(String::as_str).collect();
    let y = model.node("Concat", &branches, &[("axis", Integer(1))]);
    model.output("y", &y);
    model
}

/// A short file, whose functions expand into 16,384 nodes.
fn many_calls() -> Builder {
    let (mut model, mut inner) = (Builder::new(), "Neg".to_owned());
    for level in 0..14 {
        let mut body = model.subgraph();
        let half = body.node(&inner, &["a"], &[]);
        let whole = body.node(&inner, &[&half], &[]);
        inner = format!("twice{level}");
        model.function(&inner, &["a"], &[&whole], &body);
    }
    let x = model.input::<f32>("x", "1, 8");
    let y = model.node(&inner, &[&x], &[]);
    model.output("y", &y);
    model
}

fn errors(output: &Output) -> &str {
    str::from_utf8(&output.stderr).unwrap()
}

/// Offers one more MiB at a time, and returns the messages of the attempts that failed.
fn sweep(mut attempt: impl FnMut(usize) -> Output) -> Vec<String> {
    let mut messages = Vec::new();
    for room in 0..512 {
        let output = attempt(room * MIB);
        match output.status.code() {
            Some(0) if room > 0 => return messages,
            Some(1) => messages.push(errors(&output).to_owned()),
            _ => panic!("with {room} MiB: {output:?}"),
        }
    }
    panic!("it never succeeded: {:?}", messages.last());
}

#[track_caller]
fn assert_some_say(messages: &[String], words: &str) {
    let is_said = messages.iter().any(|message| message.contains(words));
    assert!(is_said, "no `{words}` in {messages:#?}");
}

fn use_library(path: &Path) -> Result<()> {
    let model = match path.file_stem().unwrap() == "budget" {
        true => Model::compile(path, &workers(1).budget(Budget::Bytes(1 << 30)))?,
        false => Model::open(path)?,
    };
    model.save(path.with_extension("fit"))?;
    model.bill(&[], Workers::ONE)?;
    let session = model.session().workers(Workers::new(2));
    let mut session = session.placement(Placement::Arena).build()?;
    session.run(&[("x", &random_tensor(1, &[1, 8]))]).map(drop)
}

#[test]
#[ignore = "the sweep below runs it, in a process of its own"]
fn child() {
    let (Some(path), Ok(room)) = (env::var_os("CAPPED_MODEL"), env::var("CAPPED_ROOM")) else {
        panic!("run the_library_returns_an_error instead");
    };
    let taken = memory_stats::memory_stats().unwrap().virtual_mem;
    let cap = (taken + room.parse::<usize>().unwrap()) as libc::rlim_t;
    let limit = libc::rlimit {
        rlim_cur: cap,
        rlim_max: cap,
    };
    // SAFETY: it only reads `limit`.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
    if let Err(error) = use_library(path.as_ref()) {
        assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}");
        eprintln!("{error}");
        std::process::exit(1);
    }
}

/// Goes up by `step` MiB at a time.
fn sweep_library(path: &Path, step: usize) -> Vec<String> {
    sweep(|room| {
        Command::new(env::current_exe().unwrap())
            .args(["--exact", "exhaustion::child", "--ignored", "--nocapture"])
            .env("CAPPED_MODEL", path)
            .env("CAPPED_ROOM", (room * step).to_string())
            // Otherwise glibc has set aside 64 MiB for the test's thread already.
            .env("MALLOC_ARENA_MAX", "1")
            .output()
            .unwrap()
    })
}

#[test]
fn the_library_returns_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let [steps, calls, budget] =
        ["steps.onnx", "calls.onnx", "budget.onnx"].map(|name| folder.path().join(name));
    fs::write(&steps, many_steps(1500).encode()).unwrap();
    fs::write(&budget, many_steps(400).encode()).unwrap();
    fs::write(&calls, many_calls().encode()).unwrap();

    let messages = sweep_library(&steps, 2);
    for task in ["to decode it", "to list its steps", "to plan 3"] {
        assert_some_say(&messages, task);
    }
    assert_some_say(&sweep_library(&budget, 2), "to plan 80");
    assert_some_say(&sweep_library(&calls, 2), "to write out its functions");
    let image = steps.with_extension("fit");
    assert_some_say(&sweep_library(&image, 1), "cannot start 2 threads");
}

fn capped(folder: &Path, bytes: usize, arguments: &str) -> Output {
    let script = format!(
        "ulimit -c 0 && ulimit -v {} && exec \"$0\" {arguments}",
        bytes >> 10
    );
    Command::new("sh")
        .args(["-c", &script, env!("CARGO_BIN_EXE_tightfit")])
        .current_dir(folder)
        .output()
        .unwrap()
}

/// Sweeps from the least in which the program starts at all. No failure may change the folder `out`.
fn sweep_program(folder: &Path, arguments: &str) -> Vec<String> {
    let starts = |&bytes: &usize| capped(folder, bytes, "place --help").status.success();
    let least = (1..512).map(|count| count * MIB).find(starts).unwrap();
    let written = || {
        let entries = fs::read_dir(folder.join("out")).unwrap();
        let paths = entries.map(|entry| entry.unwrap().path());
        let mut files: Vec<_> = paths.map(|path| (fs::read(&path).unwrap(), path)).collect();
        files.sort();
        files
    };
    let before = written();
    sweep(|room| {
        let output = capped(folder, least + room, arguments);
        if output.status.code() == Some(1) {
            let last = errors(&output).lines().last().unwrap();
            assert!(last.starts_with("error: "), "{output:?}");
            assert!(last.contains(REFUSED) || last.contains("memory"), "{last}");
            assert!(written() == before, "{output:?}");
        }
        output
    })
}

fn folder_with_old_files() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("out")).unwrap();
    for name in ["model.fit", "weights", "output_0.npy", "placed.csv"] {
        fs::write(folder.path().join("out").join(name), "old").unwrap();
    }
    folder
}

#[test]
fn compile_and_run_end_with_a_message() {
    let folder = folder_with_old_files();
    let folder = folder.path();
    fs::write(folder.join("model.onnx"), many_steps(500).encode()).unwrap();
    let x = random_tensor(1, &[1, 8]);
    x.save_npy(folder.join("x.npy")).unwrap();
    let compile = "compile model.onnx -o out/model.fit --weights out/weights -x 1";
    assert_some_say(&sweep_program(folder, compile), "to plan 100");
    let run = "run out/model.fit -i x.npy --output-dir out -x 2";
    assert_some_say(&sweep_program(folder, run), REFUSED);
}

/// Nothing asks beforehand for the memory that a table's rows take.
#[test]
fn so_does_an_allocation_that_cannot_fail() {
    let folder = folder_with_old_files();
    let rows = (0..20_000).map(|row| format!("b{row},{row},{},8\n", row + 1));
    let table = format!("id,lower,upper,size\n{}", rows.collect::<String>());
    fs::write(folder.path().join("buffers.csv"), table).unwrap();
    let messages = sweep_program(folder.path(), "place buffers.csv -o out/placed.csv");
    assert_some_say(&messages, "error: the system refused memory; free some");
}

/// The arena's addresses are reserved for the activations, and the scratch must still follow them.
#[test]
fn a_run_that_fits_a_limit_fits_every_higher_one() {
    let (folder, mut model) = (tempfile::tempdir().unwrap(), Builder::new());
    let (x, weights) = (model.input::<f32>("x", "2048, 1"), model.random(&[1, 2048]));
    let wide = model.node("MatMul", &[&x, &weights], &[]);
    let wide = model.node("Softmax", &[&wide], &[("axis", Integer(0))]);
    let weights = model.random(&[2048, 1]);
    let y = model.node("MatMul", &[&wide, &weights], &[]);
    let y = model.node("Erf", &[&y], &[]);
    model.output("y", &y);
    let options = workers(1).opt_level(OptLevel::None);
    let model = Model::compile_bytes(&model.encode(), &options).unwrap();
    let bill = model.bill(&[], Workers::ONE).unwrap();
    assert!(bill.arena_bytes >= 16 * MIB && bill.scratch_bytes > 0);
    model.save(folder.path().join("model.fit")).unwrap();
    let x = random_tensor(1, &[2048, 1]);
    x.save_npy(folder.path().join("x.npy")).unwrap();

    let run = |mebibytes: usize| {
        capped(
            folder.path(),
            mebibytes * MIB,
            "run model.fit -i x.npy -x 1",
        )
    };
    let least = (16..512)
        .step_by(4)
        .find(|&limit| run(limit).status.success())
        .unwrap();
    for limit in (least..least + 64).step_by(8) {
        let output = run(limit);
        assert!(
            output.status.success(),
            "{limit} MiB, after {least}: {output:?}"
        );
    }
}
