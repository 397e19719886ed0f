//! Every loop of bands that the planner agrees to make is right, whether or not a search would pick it.

use std::{fs, path::Path};

use tightfit::{
    CompileOptions, DType, ErrorKind, Model, Target, Tensor, Workers, internal::Banding,
};

use crate::{
    assert_close,
    elastic::{Elastic, compile_if_suitable, results},
};

const MOST_STEPS: usize = 5;

/// Each output of each run, or `None` for a run that fails.
fn outcomes(model: &Model, runs: &[Vec<Tensor<'_>>]) -> Vec<Option<Vec<Tensor<'static>>>> {
    let mut session = model.session().build().unwrap();
    let outcome = |inputs| {
        let named: Vec<_> = model.inputs().map(|port| port.name()).zip(inputs).collect();
        results(&mut session, &named).ok()
    };
    runs.iter().map(outcome).collect()
}

/// Makes each stretch of neighbouring steps a loop in turn, and gives how many could be.
fn try_loops(
    source: &[u8],
    options: &CompileOptions,
    runs: &[Vec<Tensor<'_>>],
    name: &str,
) -> usize {
    let Some(whole) = compile_if_suitable(source, options, name) else {
        return 0;
    };
    let (image, expected) = (whole.image(), outcomes(&whole, runs));
    let blocks: usize = image.blocks().map(|it| it.steps().count().max(1)).sum();
    let mut made = 0;
    for end in 1..=blocks {
        for start in (end.saturating_sub(MOST_STEPS)..end).rev() {
            let banding = Banding {
                steps: start..end,
                advance: [256, 700][(start + end) % 2],
            };
            let context = format!("{name}, {banding:?}");
            let banded = match Model::compile_in_bands(source, options, &[banding]) {
                Err(cause) if cause.kind() == ErrorKind::Options => break,
                banded => banded.unwrap_or_else(|cause| panic!("{context}: {cause}")),
            };
            made += 1;
            for (found, expected) in outcomes(&banded, runs).iter().zip(&expected) {
                assert_eq!(found.is_some(), expected.is_some(), "{context}");
                for (found, expected) in found.iter().flatten().zip(expected.iter().flatten()) {
                    if found.bytes() != expected.bytes() {
                        assert_eq!(found.dtype(), DType::F32, "{context}");
                        assert_close(found.bytes(), expected.bytes(), &context);
                    }
                }
            }
        }
    }
    made
}

fn try_elastic(seed: u64) -> usize {
    let mut network = Elastic::new(seed);
    let options = network.bounded(CompileOptions::new().workers(Workers::ONE));
    let runs = [(); 3].map(|()| {
        let lengths = network.lengths();
        network.inputs(&lengths).into()
    });
    try_loops(
        &network.model.encode(),
        &options,
        &runs,
        &format!("seed {seed}"),
    )
}

#[test]
fn with_symbolic_shapes_and_outputs_that_are_read() {
    let made: usize = (0..25).map(try_elastic).sum();
    assert!(made > 100, "only {made} loops");
}

#[test]
fn with_state() {
    for name in ["lone_state", "streaming"] {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("tests/tflite/fixtures")
            .join(name);
        let input = || vec![Tensor::load(folder.join("test_data_set_0/input_0.npy")).unwrap()];
        let source = fs::read(folder.join("model.tflite")).unwrap();
        let options = CompileOptions::new().target(Target::CortexM4);
        assert!(try_loops(&source, &options, &[input(), input(), input()], name) > 0);
    }
}
