//! Budgets with symbolic shapes, where one plan has to suit every length.

use onnx_builder::{
    Attribute::{Integer, Integers, Text},
    Builder,
};
use tightfit::{Budget, CompileOptions, ErrorKind, Model, OptLevel, Target, Tensor, Workers};

use crate::{
    assert_close,
    elastic::{Elastic, answer, compile_if_suitable, results},
    ram, run, whole_and_least,
};

/// The most RAM that a run may take, as the header has it. A bill needs lengths that suit the model.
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
    let bounded = network.bounded(base.clone());
    let [Some(plain), Some(whole)] = [base.opt_level(OptLevel::None), bounded.clone()]
        .map(|options| compile_if_suitable(&source, &options, &format!("seed {seed}")))
    else {
        return 0;
    };
    let within = |budget| Model::compile_bytes(&source, &bounded.clone().budget(budget));
    let smallest = within(Budget::Min).unwrap_or_else(|cause| panic!("seed {seed}: {cause}"));
    let (least, most) = (promised(&smallest), promised(&whole));
    assert!(least > 0, "seed {seed}");
    let roomy = least.max(least.midpoint(most));
    let between = within(Budget::Bytes(roomy)).unwrap_or_else(|it| panic!("seed {seed}: {it}"));
    if let Ok(bill) = smallest.bill(&[], Workers::ONE) {
        assert_eq!(bill.ram_bytes, least, "seed {seed}");
    }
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
            let found = results(session, &inputs);
            let found = found.unwrap_or_else(|cause| panic!("{context}: {cause}"));
            for (found, expected) in found.iter().zip(&expected) {
                assert_eq!(found.shape(), expected.shape(), "{context}");
                assert_close(found.bytes(), expected.bytes(), &context);
            }
            // Making a bill replays the plan at those lengths.
            let (model, mut free) = (session.model(), lengths.to_vec());
            free.retain(|(name, _)| model.image().symbols().any(|it| it.name == *name));
            let bill = model.bill(&free, Workers::ONE);
            let bill = bill.unwrap_or_else(|cause| panic!("{context}: {cause}"));
            assert!(bill.ram_bytes <= *budget, "{context}");
        }
        compared += usize::from(!expected[0].bytes().is_empty() && least < most * 3 / 4);
    }
    compared
}

#[test]
fn one_plan_suits_all_lengths_within_the_bounds() {
    let compared: usize = (0..100).map(try_network).sum();
    assert!(compared > 200, "only {compared} runs had bands");
}

#[test]
fn a_crop_whose_ends_stay_put_is_not_taken_for_one_to_one() {
    for (start, end) in [(-0.01f32, 1.05), (-0.03, 1.05), (-0.06, 1.19)] {
        let mut model = Builder::new();
        let x = model.input::<f32>("x", "1, h, 16, 4");
        let (up, down) = (model.random(&[4, 32]), model.random(&[32, 2]));
        let wide = model.node("MatMul", &[&x, &up], &[]);
        let region = model.constant(&[8], &[0.0, start, 0.1, 0.0, 1.0, end, 0.9, 1.0]);
        let sizes = model.node("Shape", &[&wide], &[]);
        let mode = ("coordinate_transformation_mode", Text("tf_crop_and_resize"));
        let cropped = model.node("Resize", &[&wide, &region, "", &sizes], &[mode]);
        let y = model.node("MatMul", &[&cropped, &down], &[]);
        model.output("y", &y);
        let bounded = CompileOptions::new().dim("h", 1..=100);
        let [whole, least] = whole_and_least(&model, bounded);
        for shape in (1..30).map(|height| [1, height, 16, 4]) {
            let [found, expected] = [&least, &whole].map(|model| run(model, &shape, 1));
            assert!(found == expected, "{start}..{end}, {shape:?}");
        }
    }
}

#[test]
fn there_is_a_bill_where_the_upper_bounds_do_not_suit_the_model() {
    let mut blocks = Builder::new();
    let x = blocks.input::<f32>("x", "1, 2, a, b");
    let y = blocks.node("SpaceToDepth", &[&x], &[("blocksize", Integer(8))]);
    blocks.output("y", &y);
    let mut sum = Builder::new();
    let (x, other) = (sum.input::<f32>("x", "a"), sum.input::<f32>("other", "b"));
    let y = sum.node("Add", &[&x, &other], &[]);
    sum.output("y", &y);
    let options = CompileOptions::new().dim("a", 8..=100).dim("b", 8..=75);
    let mut frames = Builder::new();
    let x = frames.input::<f32>("x", "a, b");
    let [one, end, shape] = [&[1][..], &[i64::MAX], &[37, -1]].map(|it| frames.integers(it));
    let rest = frames.node("Slice", &[&x, &one, &end], &[]);
    let axes = frames.integers(&[1]);
    let level = frames.node("ReduceSum", &[&rest, &axes], &[]);
    let y = frames.node("Reshape", &[&level, &shape], &[]);
    frames.output("y", &y);
    for (network, suitable) in [(blocks, [96, 72]), (sum, [75, 75]), (frames, [75, 75])] {
        for target in [Target::Host, Target::Cuda] {
            let options = options.clone().target(target);
            let model = Model::compile_bytes(&network.encode(), &options).unwrap();
            let bill = model.bill(&[], model.workers()).unwrap();
            assert!(bill.dimensions.iter().map(|used| used.length).eq(suitable));
            assert_eq!(bill.ram_bytes, promised(&model));
            model.bill(&[("a", 100)], Workers::ONE).unwrap_err();
        }
    }
}

#[test]
fn a_carried_input_has_room_for_all_that_its_output_may_leave() {
    for depends_on_data in [false, true] {
        let mut model = Builder::new();
        let (x, past) = (
            model.input::<f32>("x", "t"),
            model.input::<f32>("past", "p"),
        );
        let mut next = model.node("Neg", &[&x], &[]);
        if depends_on_data {
            let keep = model.node("Greater", &[&x, &next], &[]);
            next = model.node("Compress", &[&x, &keep], &[]);
        }
        let total = model.node("ReduceSum", &[&past], &[]);
        model.output("next", &next);
        model.output("total", &total);
        let options = CompileOptions::new().dim("t", 1..=2000).dim("p", 0..=1);
        let model = Model::compile_bytes(&model.encode(), &options.carry("next", "past")).unwrap();
        let bill = model.bill(&[], Workers::ONE).unwrap();
        assert_eq!(bill.input_bytes, 2 * 2000 * size_of::<f32>());
    }
}

#[test]
fn attention_waits_for_the_whole_of_a_cache_that_grows_in_place() {
    let mut model = Builder::new();
    let (x, past) = (
        model.input::<f32>("x", "1, t, 64"),
        model.input::<f32>("past", "1, p, 64"),
    );
    let [queries, new] = [(); 2].map(|()| {
        let weights = model.random(&[64, 64]);
        model.node("MatMul", &[&x, &weights], &[])
    });
    let keys = model.node("Concat", &[&past, &new], &[("axis", Integer(1))]);
    let across = model.node("Transpose", &[&keys], &[("perm", Integers(&[0, 2, 1]))]);
    let scores = model.node("MatMul", &[&queries, &across], &[]);
    let shares = model.node("Softmax", &[&scores], &[]);
    let mixed = model.node("MatMul", &[&shares, &keys], &[]);
    let weights = model.random(&[64, 64]);
    let y = model.node("MatMul", &[&mixed, &weights], &[]);
    model.output("y", &y);
    model.output("present", &keys);
    let options = CompileOptions::new()
        .dim("t", 1..=256)
        .dim("p", 0..=64)
        .carry("present", "past");
    let [whole, least] = whole_and_least(&model, options);
    for shape in [[1, 1, 64], [1, 38, 64], [1, 256, 64]] {
        assert_close(
            &run(&least, &shape, 1),
            &run(&whole, &shape, 1),
            &format!("{shape:?}"),
        );
    }
}

#[test]
fn the_bill_is_the_worst_case_even_if_only_short_lengths_are_found_to_suit() {
    let mut model = Builder::new();
    let (x, z) = (model.input::<f32>("x", "t"), model.input::<f32>("z", "n"));
    let shape = model.integers(&[-1, 1009]);
    let frames = model.node("Reshape", &[&x, &shape], &[]);
    let (zero, axes) = (model.constant(&[], &[0f32]), model.integers(&[1]));
    let level = model.node("ReduceSum", &[&frames, &axes], &[]);
    let keep = model.node("Greater", &[&z, &zero], &[]);
    let kept = model.node("Compress", &[&z, &keep], &[]);
    let pairs = model.node("Mul", &[&level, &kept], &[]);
    let shares = model.node("Softmax", &[&pairs], &[]);
    let y = model.node("ReduceMax", &[&shares], &[]);
    model.output("y", &y);
    let options = CompileOptions::new()
        .dim("t", 1009..=4_036_900)
        .dim("n", 1..=100_000);
    let model = Model::compile_bytes(&model.encode(), &options).unwrap();
    let middling = model.bill(&[("t", 2_018_000)], model.workers()).unwrap();
    assert!(ram(&model) == promised(&model) && ram(&model) > middling.ram_bytes);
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
