//! Models that are damaged, cut off or not supported: errors are fine, panics are not.

use std::{fs, panic};

use tightfit::{CompileOptions, Dimension, ErrorKind, Model, Result, Target, Tensor, Workers};

use crate::support::{all_fixtures, fixture, run};

#[test]
fn all_that_is_unsupported_is_named_at_once() {
    let error = Model::open(fixture("unsupported.tflite")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    let list = "unsupported operators: CONV_2D (1 node: int16 activations), CUMSUM (2 nodes), \
                FULLY_CONNECTED (1 node: int8 weights with float32 activations), \
                custom operator `SignalWindow` (1 node). docs/tflite.md";
    assert!(error.to_string().contains(list), "{error}");
}

#[test]
fn a_model_cut_off_anywhere_is_refused_or_whole() {
    for name in ["streaming", "appended_weights"] {
        let file = fs::read(fixture(name).join("model.tflite")).unwrap();
        let whole = Model::from_bytes(&file).unwrap();
        for length in (0..file.len()).step_by(7) {
            match Model::from_bytes(&file[..length]) {
                Ok(model) => assert_eq!(
                    model.image().weights(),
                    whole.image().weights(),
                    "{name}, {length}"
                ),
                Err(error) => assert_eq!(
                    error.kind(),
                    ErrorKind::Invalid,
                    "{name}, {length}: {error}"
                ),
            }
        }
    }
}

/// Runs the model too, unless the damage has made it large.
fn compile_and_run(file: &[u8], options: &CompileOptions) -> Result<()> {
    let model = Model::compile_bytes(file, options)?;
    if model.bill(&[], Workers::ONE)?.ram_bytes > 1 << 20 {
        return Ok(());
    }
    let zeros = model.inputs().map(|port| {
        let shape: Vec<_> = port
            .shape()
            .map(|dimension| match dimension {
                Dimension::Fixed(length) => length,
                _ => unreachable!("TFLite's shapes are fixed"),
            })
            .collect();
        Tensor::zeros(port.dtype(), &shape)
    });
    run(
        &mut model.session().build()?,
        &zeros.collect::<Result<_>>()?,
    )
    .map(drop)
}

/// Most of a model's structure is in words that hold small numbers, so those are hit most often.
fn damage(file: &mut [u8], random: &mut fastrand::Rng) {
    let words = file.as_chunks_mut::<4>().0;
    let is_small = |word: [u8; 4]| i32::from_le_bytes(word).unsigned_abs() < 32;
    let places: Vec<_> = (0..4).map(|_| random.usize(..words.len())).collect();
    let place = places
        .iter()
        .find(|&&place| is_small(words[place]))
        .unwrap_or(&places[0]);
    let old = i32::from_le_bytes(words[*place]);
    let new = match random.u8(..4) {
        0 => old ^ 1 << random.u8(..32),
        1 => old.wrapping_add(random.i32(-2..=2)),
        2 => random.i32(-2..40),
        _ => random
            .choice([0, -1, 0xffff, 0x10000, i32::MAX, i32::MIN])
            .unwrap(),
    };
    words[*place] = new.to_le_bytes();
}

#[test]
fn no_damaged_model_panics_or_gets_a_faulty_plan() {
    const ROUNDS: u64 = 120;
    let targets = [Target::Host, Target::CortexM4]
        .map(|target| CompileOptions::new().workers(Workers::ONE).target(target));
    let mut refused = 0;
    for folder in all_fixtures() {
        let whole = fs::read(folder.join("model.tflite")).unwrap();
        for seed in 0..ROUNDS {
            let (mut file, mut random) = (whole.clone(), fastrand::Rng::with_seed(seed));
            (0..random.u8(1..3)).for_each(|_| damage(&mut file, &mut random));
            let options = &targets[random.usize(..targets.len())];
            let context = format!("{}, seed {seed}", folder.display());
            if let Err(error) =
                panic::catch_unwind(|| compile_and_run(&file, options)).expect(&context)
            {
                assert!(
                    !matches!(error.kind(), ErrorKind::Internal | ErrorKind::OutOfMemory),
                    "{context}: {error}"
                );
                refused += 1;
            }
        }
    }
    assert!(refused > ROUNDS);
}

#[test]
fn floats_for_a_quantised_input_are_told_its_scale() {
    let model = Model::open(fixture("keywords").join("model.tflite")).unwrap();
    let port = model.inputs().next().unwrap();
    let steps = port.quantisation().unwrap();
    let floats = tightfit::Tensor::zeros(tightfit::DType::F32, &[1, 25, 10, 1]).unwrap();
    let mut session = model.session().build().unwrap();
    let error = session.run(&[(port.name(), &floats)]).unwrap_err();
    let remedy = format!("divide by {}, round, add {}", steps.scale, steps.zero_point);
    assert!(error.to_string().contains(&remedy), "{error}");
}
