//! Models whose weights or activations exceed a budget.

use std::sync::LazyLock;

use onnx_builder::{Attribute::Integer, Builder};
use tightfit::{Budget, ErrorKind, Model, Tensor, internal::Banding};

use crate::{
    elastic::{Elastic, answer, compile_if_suitable, results},
    networks::{convolutions, perceptron, transformer, unet},
    support::{
        Gpu, MIB, assert_close, assert_fails, compile, cuda, device_bill, on_cpu, random, run_both,
        tokens,
    },
};

/// A model in a budget of half its weights, an input, and the CPU's result.
pub struct Halved {
    pub model: Model,
    pub budget: usize,
    pub x: Tensor<'static>,
    pub y: Tensor<'static>,
}

/// One of its layers is larger than a window can be, and has columns that fill no whole panel.
pub static HALVED: LazyLock<Halved> = LazyLock::new(|| {
    let network = perceptron("1", &[512, 1100, 512, 512, 512, 512, 512]);
    let (budget, x) = (4 * MIB, random(1, &[1, 512]));
    let model = compile(&network, &cuda().budget(Budget::Bytes(budget)));
    assert!(model.image().weights().len() >= 2 * budget);
    let mut cpu = model.session().build().unwrap();
    let y = cpu.run(&[("x", &x)]).unwrap().copy("y").unwrap();
    Halved {
        model,
        budget,
        x,
        y,
    }
});

#[test]
fn a_model_runs_in_half_its_weights() {
    let (gpu, halved) = (Gpu::seeded(1), &*HALVED);
    let bill = device_bill(&halved.model);
    assert!(
        bill.rounded_bytes() <= halved.budget && bill.cpu_steps.is_empty(),
        "{bill}"
    );
    assert!(
        bill.resident_bytes > MIB && bill.streamed_bytes > halved.budget,
        "{bill}"
    );
    let mut session = gpu.session(&halved.model);
    let outputs = session.run(&[("x", &halved.x)]).unwrap();
    assert_close(&outputs.get("y").unwrap(), &halved.y);
}

#[test]
fn with_the_least_budget_every_weight_is_streamed() {
    let (gpu, least) = (Gpu::seeded(2), cuda().budget(Budget::Min));
    let (image, ids) = (random(1, &[1, 3, 12, 20]), tokens(&[4, 2, 7]));
    for (network, options, input) in [
        (unet(), least.clone(), ("x", &image)),
        (
            transformer(1, false),
            least.dim("new", 1..=4),
            ("ids", &ids),
        ),
    ] {
        let model = compile(&network, &options);
        let bill = device_bill(&model);
        assert_eq!((bill.resident_bytes, bill.rounded_bytes()), (0, 2 * MIB));
        let (mut session, mut cpu) = (gpu.session(&model), on_cpu(&network));
        (0..3).for_each(|_| run_both(&mut session, &mut cpu, &[input]));
    }
}

#[test]
fn a_table_that_does_not_fit_stays_on_the_host_where_its_lines_are_picked() {
    let (gpu, mut network) = (Gpu::new(), Builder::new());
    let (ids, table) = (
        network.input::<i64>("ids", "1, 3"),
        network.random(&[20_000, 16]),
    );
    let words = network.node("Gather", &[&table, &ids], &[]);
    let y = network.node("Softmax", &[&words], &[]);
    network.output("y", &y);
    let model = compile(&network, &cuda().budget(Budget::Bytes(3 * MIB)));
    let bill = device_bill(&model);
    assert_eq!((bill.cpu_steps[0].kind, bill.streamed_bytes), ("gather", 0));
    let ids = tokens(&[19_999, 0, 77]);
    run_both(
        &mut gpu.session(&model),
        &mut on_cpu(&network),
        &[("ids", &ids)],
    );
}

#[test]
fn activations_that_overflow_are_cut_into_bands() {
    let (network, budget) = (convolutions(8, 256), 4 * MIB);
    let least = device_bill(&compile(&network, &cuda().budget(Budget::Min)));
    assert!(least.rounded_bytes() <= budget, "{least}");
    assert!(device_bill(&compile(&network, &cuda())).session_bytes > budget);
    let bill = device_bill(&compile(&network, &cuda().budget(Budget::Bytes(budget))));
    assert!(
        bill.rounded_bytes() <= budget && bill.cpu_steps.is_empty(),
        "{bill}"
    );
}

#[test]
fn bands_match_with_resident_weights_and_with_streamed_ones() {
    let (gpu, network) = (Gpu::seeded(3), convolutions(5, 9));
    let bands = [Banding {
        steps: 1..4,
        advance: 512,
    }];
    for options in [cuda(), cuda().budget(Budget::Min)] {
        let model = Model::compile_in_bands(&network.encode(), &options, &bands).unwrap();
        let (mut session, mut cpu) = (gpu.session(&model), on_cpu(&network));
        for seed in 0..2 {
            run_both(
                &mut session,
                &mut cpu,
                &[("x", &random(seed, &[1, 5, 9, 9]))],
            );
        }
    }
}

#[test]
fn a_budget_that_cannot_be_met_is_refused_with_one_that_can() {
    let file = perceptron("rows", &[8, 8]).encode();
    let within = |bytes| cuda().budget(Budget::Bytes(bytes));
    for bytes in [0, 2 * MIB - 1] {
        let refused = Model::compile_bytes(&file, &within(bytes).dim("rows", 1..=2));
        assert_fails(refused, ErrorKind::Budget, "at least 2097152 bytes");
    }
    Model::compile_bytes(&file, &within(2 * MIB).dim("rows", 1..=2)).unwrap();
    let refused = Model::compile_bytes(&file, &within(2 * MIB));
    assert_fails(refused, ErrorKind::Options, "bound dimension `rows`");
}

#[test]
fn the_budget_that_a_refusal_names_is_the_least_and_can_be_met() {
    // These leave ever less of 2 MiB for scratch, or need ever narrower bands.
    let wide = (250..280)
        .step_by(6)
        .map(|rows| perceptron(&rows.to_string(), &[1792, 8]));
    let large = (200..340).step_by(20).map(|side| convolutions(8, side));
    for file in wide.chain(large).map(|network| network.encode()) {
        let within = |bytes| Model::compile_bytes(&file, &cuda().budget(Budget::Bytes(bytes)));
        let refusal = within(1).unwrap_err().to_string();
        let named = refusal
            .split(' ')
            .find_map(|word| word.parse().ok())
            .unwrap();
        let least = Model::compile_bytes(&file, &cuda().budget(Budget::Min));
        for model in [within(named), least] {
            assert_eq!(device_bill(&model.unwrap()).rounded_bytes(), named);
        }
    }
}

#[test]
fn a_carried_value_can_be_replaced_within_the_least_budget() {
    let (gpu, mut network, length) = (Gpu::new(), Builder::new(), 180_000);
    // Two of them fit a granule, and three do not.
    let state = network.input::<f32>("state", &length.to_string());
    let next = network.node("Neg", &[&state], &[]);
    network.output("next", &next);
    let model = compile(&network, &cuda().carry("next", "state").budget(Budget::Min));
    assert_eq!(device_bill(&model).rounded_bytes(), 2 * MIB);
    let (mut session, x) = (gpu.session(&model), random(1, &[length]));
    session.run(&[]).unwrap();
    session.run(&[("state", &x)]).unwrap();
    assert_close(&session.run(&[]).unwrap().copy("next").unwrap(), &x);
}

/// Adds the inputs `x` and `prompt`, and gives `x[m:end]`, where `m` is the prompt's length.
fn after_prompt(network: &mut Builder, shape: &str, end: i64) -> String {
    let (x, prompt) = (
        network.input::<f32>("x", shape),
        network.input::<f32>("prompt", "m"),
    );
    let (start, end) = (
        network.node("Shape", &[&prompt], &[]),
        network.integers(&[end]),
    );
    network.node("Slice", &[&x, &start, &end], &[])
}

#[test]
fn an_output_may_be_largest_below_the_upper_bounds() {
    let mut network = Builder::new();
    let rest = after_prompt(&mut network, "n, 4096", i64::MAX);
    let y = network.node("Neg", &[&rest], &[]);
    network.output("y", &y);
    let (gpu, bounded) = (Gpu::new(), cuda().dim("n", 1..=200).dim("m", 1..=199));
    for options in [bounded.clone(), bounded.budget(Budget::Min)] {
        let model = compile(&network, &options);
        let (mut session, mut cpu) = (gpu.session(&model), on_cpu(&network));
        for length in [199, 1] {
            let (x, prompt) = (random(1, &[200, 4096]), random(2, &[length]));
            run_both(&mut session, &mut cpu, &[("x", &x), ("prompt", &prompt)]);
        }
        assert!(device_bill(&model).session_bytes > 2 * 199 * 4096 * 4);
    }
}

#[test]
fn an_output_may_have_no_size_at_the_upper_bounds() {
    let mut network = Builder::new();
    let (x, prompt) = (
        network.input::<f32>("x", "n"),
        network.input::<f32>("prompt", "m"),
    );
    let (length, zero) = (
        network.node("Shape", &[&prompt], &[]),
        network.integers(&[0]),
    );
    let crop = network.node("Sub", &[&zero, &length], &[]);
    let pads = network.node("Concat", &[&crop, &zero], &[("axis", Integer(0))]);
    let y = network.node("Pad", &[&x, &pads], &[]);
    network.output("y", &y);
    let options = cuda().dim("n", 1..=10).dim("m", 1..=20);
    let (gpu, model) = (Gpu::new(), compile(&network, &options.budget(Budget::Min)));
    let (x, prompt) = (random(1, &[10]), random(2, &[1]));
    let inputs = [("x", &x), ("prompt", &prompt)];
    run_both(&mut gpu.session(&model), &mut on_cpu(&network), &inputs);
}

/// A cache that gains `x[m:]` in each run, and cannot grow in place if it is negated.
fn growing(is_negated: bool) -> Builder {
    let mut network = Builder::new();
    let past = network.input::<f32>("past", "held, 8192");
    let rest = after_prompt(&mut network, "16, 8192", 16);
    let mut present = network.node("Concat", &[&past, &rest], &[("axis", Integer(0))]);
    if is_negated {
        present = network.node("Neg", &[&present], &[]);
    }
    network.output("present", &present);
    network
}

#[test]
fn a_carried_value_has_room_from_the_start_for_every_length() {
    // The last run leaves its result in each of the two places in turn.
    for (is_negated, runs) in [(false, 4), (true, 4), (true, 5)] {
        let (gpu, network) = (Gpu::new(), growing(is_negated));
        let options = cuda().dim("held", 0..=15 * (runs - 1)).dim("m", 1..=15);
        let options = options.carry("present", "past").budget(Budget::Min);
        let (mut session, mut cpu) = (gpu.session(&compile(&network, &options)), on_cpu(&network));
        let (mut past, prompt) = (random(0, &[0, 8192]), random(0, &[1]));
        for run in 0..runs {
            let x = random(run as u64, &[16, 8192]);
            let inputs = [("x", &x), ("prompt", &prompt), ("past", &past)];
            let found = session.run(&inputs[..2]).unwrap().copy("present").unwrap();
            past = cpu.run(&inputs).unwrap().copy("present").unwrap();
            assert_close(&found, &past);
        }
    }
}

/// Runs in the least budget at some lengths, and gives how many had results.
fn try_elastic(seed: u64) -> usize {
    let (gpu, mut network) = (Gpu::seeded(seed), Elastic::new(seed));
    let (source, bounded) = (network.model.encode(), network.bounded(cuda()));
    if compile_if_suitable(&source, &bounded, &format!("seed {seed}")).is_none() {
        return 0;
    }
    let model = compile(&network.model, &bounded.budget(Budget::Min));
    let (mut session, mut oracle) = (gpu.session(&model), on_cpu(&network.model));
    let runs = (0..3).filter_map(|_| {
        let lengths = network.lengths();
        let [x, prompt] = network.inputs(&lengths);
        let inputs = [("x", &x), ("prompt", &prompt)];
        let expected = answer(&mut oracle, &inputs)?;
        let found = results(&mut session, &inputs).unwrap();
        (found.iter().zip(&expected)).for_each(|(found, expected)| assert_close(found, expected));
        Some(())
    });
    runs.count()
}

#[test]
fn the_least_budget_suits_all_lengths_within_the_bounds() {
    assert!((0..8).map(try_elastic).sum::<usize>() > 12);
}
