//! What is done with an untrusted file, by the fuzzers and by the quick mutation tests alike.
//!
//! Each function says whether the file was accepted, and panics only at a defect in tightfit.

#[path = "../../src/bin/tightfit/place/cells.rs"]
mod cells;
pub mod execute;
pub mod mutate;
mod panics;
#[path = "../../src/bin/tightfit/place/table.rs"]
mod table;

use tightfit::{
    Budget, CompileOptions, ErrorKind, Model, OptLevel, Result, Target, Tensor, Workers,
    internal::{Goal, place},
};
use tightfit_core::internal::{Header, MAGIC, update_checksum};

pub use self::panics::Panics;
use self::table::Table;

pub type Fuzzed = fn(&[u8]) -> bool;

/// Whether it succeeded. It may have been refused, but not as tightfit's own fault.
fn accepted<T>(outcome: Result<T>) -> Option<T> {
    outcome
        .inspect_err(|error| assert_ne!(error.kind(), ErrorKind::Internal, "{error}"))
        .ok()
}

pub fn onnx(file: &[u8]) -> bool {
    source(file)
}

pub fn tflite(file: &[u8]) -> bool {
    file.get(4..8) == Some(b"TFL3") && source(file)
}

fn source(file: &[u8]) -> bool {
    let plain = CompileOptions::new()
        .workers(Workers::ONE)
        .small_allowance();
    // Chosen by the file, so that each is a whole test case.
    let options = match file.iter().fold(0, |sum, byte| sum ^ byte) % 8 {
        0 => plain.opt_level(OptLevel::None),
        1 => plain.target(Target::CortexM4),
        2 => plain.target(Target::CortexM55).budget(Budget::Min),
        3 => plain.parallel(Workers::ONE),
        _ => plain,
    };
    let model = accepted(Model::compile_bytes(file, &options));
    model.inspect(execute::on_host).is_some()
}

/// The checksum is repaired, so that damage reaches the validator and then the kernels.
pub fn image(file: &[u8]) -> bool {
    let mut file = file.to_vec();
    if let Ok(header) = Header::read(&file)
        && let Some(program) = file.get_mut(..header.program_bytes as usize)
        && program.len() >= tightfit_core::internal::HEADER_BYTES
    {
        update_checksum(program);
    }
    let model = file
        .starts_with(&MAGIC)
        .then(|| accepted(Model::from_bytes(&file)))
        .flatten();
    execute::as_firmware(&file);
    model.inspect(execute::on_host).is_some()
}

/// What is read is also placed, written, and must then read back the same.
pub fn csv(file: &[u8]) -> bool {
    let goal = Goal {
        effort: 100_000,
        ..Goal::QUICK
    };
    let Some(table) = accepted(Table::read(file)) else {
        return false;
    };
    let Some(placed) = place(&table.buffers, goal) else {
        return false;
    };
    let mut written = Vec::new();
    table.write(&placed.offsets, &mut written).unwrap();
    assert_eq!(Table::read(&written).unwrap().buffers, table.buffers);
    true
}

/// `.npy` and `.pb`.
pub fn tensor(file: &[u8]) -> bool {
    let tensor = accepted(Tensor::from_file_bytes(file.to_vec()));
    let within_file = |tensor: &Tensor<'_>| assert!(tensor.bytes().len() <= 8 * file.len());
    tensor.inspect(within_file).is_some()
}
