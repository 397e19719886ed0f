//! Budgets with symbolic shapes, where one plan has to suit every length.

use onnx_builder::{Attribute::Integer, Builder};
use tightfit::{Budget, CompileOptions, ErrorKind, Model, OptLevel, Tensor, Workers};

use crate::{
    assert_close,
    elastic::{Elastic, answer},
    ram, run,
};

/// The most RAM that a run may take, as the header has it. The bounds need not suit the model.
fn promised(model: &Model) -> usize {
    model.image().header().ram_bytes as usize
}

/// Compares two budgets with the unbounded, unoptimised model. Gives how many runs of a much
/// smaller plan had results.
fn try_network(seed: u64) -> usize {
    let mut network = Elastic::new(seed);
    let (source, base) = (
        network.model.encode(),
        CompileOptions::new().workers(Workers::ONE),
    );
    let compile = |options: CompileOptions| Model::compile_bytes(&source, &options);
    let bounded = network.bounded(base.clone());
    let [plain, whole] = match [base.opt_level(OptLevel::None), bounded.clone()].map(compile) {
        [Ok(plain), Ok(whole)] => [plain, whole],
        [Err(cause), _] | [_, Err(cause)] => {
            let suits_no_lengths = cause.to_string().contains("it requires that");
            assert!(suits_no_lengths, "seed {seed}: {cause}");
            return 0;
        }
    };
    let within = |budget| compile(bounded.clone().budget(budget));
    let smallest = within(Budget::Min).unwrap_or_else(|cause| panic!("seed {seed}: {cause}"));
    let (least, most) = (promised(&smallest), promised(&whole));
    assert!(least > 0, "seed {seed}");
    let roomy = least.max(least.midpoint(most));
    let between = within(Budget::Bytes(roomy)).unwrap_or_else(|it| panic!("seed {seed}: {it}"));
    let refusal = within(Budget::Bytes(least - 1)).map(drop).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Budget, "seed {seed}");

    let mut oracle = plain.session().build().unwrap();
    let mut sessions = [(smallest, least), (between, roomy), (whole, most)]
        .map(|(model, budget)| (model.session().build().unwrap(), budget));
    let mut compared = 0;
    for _ in 0..8 {
        let lengths = network.lengths();
        let [x, prompt] = network.inputs(&lengths);
        let (inputs, context) = (
            [("x", &x), ("prompt", &prompt)],
            format!("seed {seed}, {lengths:?}"),
        );
        let Some(expected) = answer(&mut oracle, &inputs) else {
            continue;
        };
        for (session, budget) in &mut sessions {
            let found = session.run(&inputs).and_then(|outputs| outputs.copy("y"));
            let found = found.unwrap_or_else(|cause| panic!("{context}: {cause}"));
            assert_eq!(found.shape(), expected.shape(), "{context}");
            assert_close(found.bytes(), expected.bytes(), &context);
            // Making a bill replays the plan at those lengths.
            let bill = session.model().bill(&lengths, Workers::ONE);
            let bill = bill.unwrap_or_else(|cause| panic!("{context}: {cause}"));
            assert!(bill.ram_bytes <= *budget, "{context}");
        }
        compared += usize::from(!expected.bytes().is_empty() && least < most * 3 / 4);
    }
    compared
}

#[test]
fn one_plan_suits_all_lengths_within_the_bounds() {
    let compared: usize = (0..100).map(try_network).sum();
    assert!(compared > 200, "only {compared} runs had bands");
}

#[test]
fn tokens_go_through_a_feed_forward_part_in_blocks_at_every_length() {
    let mut model = Builder::new();
    let x = model.input::<f32>("x", "batch, tokens, 16");
    let (scale, up, down) = (
        model.random(&[16]),
        model.random(&[16, 256]),
        model.random(&[256, 16]),
    );
    let normal = model.node("LayerNormalization", &[&x, &scale], &[]);
    let wide = model.node("MatMul", &[&normal, &up], &[]);
    let active = model.node("Erf", &[&wide], &[]);
    let narrow = model.node("MatMul", &[&active, &down], &[]);
    let y = model.node("Add", &[&narrow, &x], &[]);
    model.output("y", &y);
    let (source, options) = (
        model.encode(),
        CompileOptions::new()
            .dim("batch", 1..=2)
            .dim("tokens", 1..=300),
    );
    let whole = Model::compile_bytes(&source, &options).unwrap();
    let budget = ram(&whole) - 500_000;
    let blocked = Model::compile_bytes(&source, &options.budget(Budget::Bytes(budget))).unwrap();
    assert!(ram(&blocked) <= budget);
    for shape in [[1, 1, 16], [2, 37, 16], [1, 300, 16], [2, 299, 16]] {
        assert!(
            run(&blocked, &shape, 2) == run(&whole, &shape, 1),
            "{shape:?}"
        );
    }
    let unbounded =
        Model::compile_bytes(&source, &CompileOptions::new().budget(Budget::Min)).unwrap_err();
    assert!(
        unbounded.to_string().contains("bound dimension `batch`"),
        "{unbounded}"
    );
}

/// A feed-forward part, after one of four ways to make `axis` shorter as `m` or `n` gets longer.
fn shrinking(way: usize, axis: usize) -> Vec<u8> {
    let mut model = Builder::new();
    let declared = ["n, 6, 3, 16", "2, n, 3, 16", "2, 6, n, 16"][axis];
    let (x, prompt) = (
        model.input::<f32>("x", declared),
        model.input::<f32>("prompt", "m"),
    );
    let [zero, end, axes] = [0, 41, axis as i64].map(|number| model.integers(&[number]));
    let (up, down) = (model.random(&[16, 256]), model.random(&[256, 16]));
    let shape = model.node("Shape", &[&x], &[]);
    let length = match way {
        0..3 => model.node("Shape", &[&prompt], &[]),
        _ => model.node("Gather", &[&shape, &axes], &[]),
    };
    let left = model.node("Sub", &[&end, &length], &[]);
    let pads = model.node("Concat", &[&left, &zero], &[("axis", Integer(0))]);
    let rest = match way {
        0 => model.node("Slice", &[&x, &length, &end, &axes], &[]),
        2 => model.node("Pad", &[&x, &pads, "", &axes], &[]),
        _ => model.node("Slice", &[&x, &zero, &left, &axes], &[]),
    };
    let wide = model.node("MatMul", &[&rest, &up], &[]);
    let active = model.node("Erf", &[&wide], &[]);
    let y = model.node("MatMul", &[&active, &down], &[]);
    model.output("y", &y);
    model.encode()
}

#[test]
fn a_budget_holds_where_a_size_shrinks_as_a_dimension_grows() {
    for (way, axis) in (0..12).map(|case| (case / 3, case % 3)) {
        let (source, options) = (
            shrinking(way, axis),
            CompileOptions::new().workers(Workers::ONE),
        );
        let plain = Model::compile_bytes(&source, &options).unwrap();
        let bounded = options.dim("n", 1..=40).dim("m", 1..=24);
        let within = |budget| Model::compile_bytes(&source, &bounded.clone().budget(budget));
        let smallest = within(Budget::Min).unwrap();
        let least = ram(&smallest);
        let whole = Model::compile_bytes(&source, &bounded).unwrap();
        assert!(least < ram(&whole) / 2, "{way}, {axis}");
        within(Budget::Bytes(least)).unwrap();
        within(Budget::Bytes(least - 1)).unwrap_err();
        for (n, m) in [(40, 24), (40, 1), (1, 24), (21, 7)] {
            let mut shape = [2, 6, 3, 16];
            shape[axis] = n;
            let x =
                Tensor::from_vec(&shape, onnx_builder::noise(1, shape.iter().product())).unwrap();
            let prompt = Tensor::from_vec(&[m], vec![0f32; m]).unwrap();
            let [found, expected] = [&smallest, &plain].map(|model| {
                let mut session = model.session().build().unwrap();
                let outputs = session.run(&[("x", &x), ("prompt", &prompt)]).unwrap();
                outputs.get("y").unwrap().bytes().to_vec()
            });
            assert_close(&found, &expected, &format!("{way}, {shape:?}, {m}"));
            let bill = smallest.bill(&[("n", n), ("m", m)], Workers::ONE).unwrap();
            assert!(
                bill.output_bytes == found.len() && bill.ram_bytes <= least,
                "{way}, {shape:?}, {m}"
            );
        }
    }
}
