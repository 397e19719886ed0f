//! Random graphs at random budgets, in poisoned memory, against the unoptimised run.

use onnx_builder::{
    Attribute::{Integer, Integers},
    Builder,
};
use tightfit::{Budget, CompileOptions, ErrorKind, Model, OptLevel, Target, Tensor, Workers};
use tightfit_core::{Executor, Firmware, LazyTensor, Workspace};
use tightfit_kernels::{Cpu, Mcu};

use crate::{assert_close, ram, run, whole_and_least};

/// Any float made of these bytes is NaN, and would spread to the output if it were read.
const POISON: u8 = 0xff;
const GUARD_BYTES: usize = 64;

/// A value and its `[channels, height, width]`.
type Node = (String, [usize; 3]);

struct Network {
    model: Builder,
    random: fastrand::Rng,
    nodes: Vec<Node>,
}

impl Network {
    fn window(&mut self, (x, [channels, height, width]): Node) -> Node {
        let kind = self.random.usize(..6);
        let (taps, stride) = (self.random.usize(1..4), self.random.usize(1..3));
        let (pad, transposed) = (self.random.usize(..taps), kind == 0 && height < 24);
        let outputs = if kind < 3 {
            self.random.usize(1..20)
        } else {
            channels
        };
        let length = |length: usize| match transposed {
            true => ((length - 1) * stride + taps)
                .checked_sub(2 * pad)
                .filter(|&length| length > 0),
            false => Some((length + 2 * pad).checked_sub(taps)? / stride + 1),
        };
        let (Some(new_height), Some(new_width)) = (length(height), length(width)) else {
            return (x, [channels, height, width]);
        };
        let (strides, pads, shape) = ([stride as i64; 2], [pad as i64; 4], [taps as i64; 2]);
        let mut window = vec![
            ("strides", Integers(&strides)),
            ("pads", Integers(&pads)),
            ("kernel_shape", Integers(&shape)),
        ];
        let (operator, weights) = match kind {
            _ if transposed => ("ConvTranspose", Some([channels, outputs])),
            ..3 => ("Conv", Some([outputs, channels])),
            3 => ("Conv", Some([channels, 1])),
            4 => ("MaxPool", None),
            _ => ("AveragePool", None),
        };
        window.extend((kind == 3).then_some(("group", Integer(channels as i64))));
        let weights =
            weights.map(|[first, second]| self.model.random(&[first, second, taps, taps]));
        let inputs: Vec<_> = [&*x].into_iter().chain(weights.as_deref()).collect();
        (
            self.model.node(operator, &inputs, &window),
            [outputs, new_height, new_width],
        )
    }

    /// Adds or concatenates an earlier value of the same size, as residuals and skips do.
    fn join(&mut self, (x, [channels, height, width]): Node) -> Node {
        let alike = self
            .nodes
            .iter()
            .filter(|(_, shape)| shape[1..] == [height, width]);
        let (other, [others, ..]) = self
            .random
            .choice(alike.collect::<Vec<_>>())
            .expect("x itself")
            .clone();
        match others == channels && self.random.bool() {
            true => (
                self.model.node("Add", &[&x, &other], &[]),
                [channels, height, width],
            ),
            false => (
                self.model
                    .node("Concat", &[&x, &other], &[("axis", Integer(1))]),
                [channels + others, height, width],
            ),
        }
    }

    /// The model, and the shape of its input.
    fn random(seed: u64) -> (Vec<u8>, [usize; 4]) {
        let mut random = fastrand::Rng::with_seed(seed);
        let shape = [
            [1, 1, 1, 2][random.usize(..4)],
            random.usize(1..6),
            random.usize(8..40),
            random.usize(4..12),
        ];
        let mut model = Builder::new();
        let x = model.input::<f32>("x", &shape.map(|length| length.to_string()).join(","));
        let mut network = Self {
            model,
            random,
            nodes: vec![(x, [shape[1], shape[2], shape[3]])],
        };
        for _ in 0..network.random.usize(3..14) {
            // Mostly the latest, so that graphs are deep; sometimes an earlier one, so that they branch.
            let back = [0, 0, 0, 1, 2][network.random.usize(..5)].min(network.nodes.len() - 1);
            let source = network.nodes[network.nodes.len() - 1 - back].clone();
            let node = match network.random.usize(..7) {
                0 => (network.model.node("Tanh", &[&source.0], &[]), source.1),
                1 | 2 => network.join(source),
                _ => network.window(source),
            };
            network.nodes.push(node);
        }
        let mut y = network.nodes[network.nodes.len() - 1].0.clone();
        if network.random.bool() {
            y = network.model.node("GlobalAveragePool", &[&y], &[]);
        }
        network.model.output("y", &y);
        (network.model.encode(), shape)
    }
}

/// Hands over `bytes` of poison, aligned and between guards, and checks the guards afterwards.
fn in_poison<T>(bytes: usize, work: impl FnOnce(&mut [u8]) -> T) -> T {
    let mut words = vec![u64::from_ne_bytes([POISON; 8]); (bytes + 2 * GUARD_BYTES).div_ceil(8)];
    let (before, rest) = bytemuck::cast_slice_mut(&mut words).split_at_mut(GUARD_BYTES);
    let (memory, after) = rest.split_at_mut(bytes);
    let result = work(memory);
    assert!(before.iter().chain(&*after).all(|&byte| byte == POISON));
    result
}

fn run_poisoned(model: &Model, shape: &[usize]) -> Vec<u8> {
    let (image, x) = (
        model.image(),
        onnx_builder::noise(1, shape.iter().product()),
    );
    let bill = model.bill(&[], Workers::ONE).unwrap();
    if model.target().is_microcontroller() {
        let file = [image.program(), image.weights()].concat();
        return in_poison(file.len(), |flash| {
            flash.copy_from_slice(&file);
            let [first, second] = [0, 1].map(|region| bill.region_bytes.get(region).copied());
            in_poison(first.unwrap_or(bill.ram_bytes), |fast| {
                in_poison(second.unwrap_or(0), |slow| {
                    let mut firmware =
                        Firmware::<Mcu>::open_in_regions(flash, [fast, slow]).unwrap();
                    firmware.input_mut(0).unwrap().copy_from_slice(&x);
                    firmware.run().unwrap();
                    bytemuck::cast_slice(firmware.output::<f32>(0).unwrap()).to_vec()
                })
            })
        });
    }
    let mut inputs = [LazyTensor::new(tightfit::DType::F32, shape)];
    inputs[0].bind(&x);
    let plan = image.plan(&inputs, &mut []).unwrap();
    let (mut y, y_shape) = (
        vec![POISON; bill.output_bytes],
        plan.shape(&image.outputs().next().unwrap()).unwrap(),
    );
    in_poison(bill.arena_bytes, |arena| {
        in_poison(bill.scratch_bytes, |scratch| {
            let mut outputs = [LazyTensor::new(tightfit::DType::F32, &y_shape)];
            outputs[0].bind_mut(&mut y);
            let (inputs, cpu) = (inputs, Cpu::detect());
            Executor::new(&cpu)
                .run(
                    &plan,
                    &mut Workspace::new(arena, scratch, &inputs, &mut outputs),
                )
                .unwrap();
        });
    });
    y
}

#[test]
fn any_budget_gives_the_same_bytes_or_names_the_smallest() {
    let (mut saved, mut random) = (0, fastrand::Rng::with_seed(7));
    for seed in 0..60 {
        let (source, shape) = Network::random(seed);
        let compile = |options: &CompileOptions| Model::compile_bytes(&source, options);
        let base = CompileOptions::new().workers(Workers::ONE);
        let unoptimised = run(
            &compile(&base.clone().opt_level(OptLevel::None)).unwrap(),
            &shape,
            1,
        );
        let options = base.target([Target::Host, Target::CortexM4][seed as usize % 2]);
        let within = |budget| compile(&options.clone().budget(budget));
        let (free, smallest) = (compile(&options).unwrap(), within(Budget::Min).unwrap());
        let expected = run_poisoned(&free, &shape);
        assert_close(&expected, &unoptimised, &format!("seed {seed}"));

        let (least, most) = (ram(&smallest), ram(&free));
        assert!(least <= most, "seed {seed}");
        saved += usize::from(least < most * 3 / 4);
        let budget = random.usize(least..=most);
        let between = within(Budget::Bytes(budget)).unwrap();
        assert!(ram(&between) <= budget, "seed {seed}");
        for model in [&smallest, &between] {
            assert!(run_poisoned(model, &shape) == expected, "seed {seed}");
            assert!(
                run(model, &shape, 3) == run(&free, &shape, 1),
                "seed {seed}"
            );
        }
        let refusal = within(Budget::Bytes(least - 1)).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Budget);
        assert!(
            refusal
                .to_string()
                .contains(&format!("at least {least} bytes")),
            "{refusal}"
        );
    }
    assert!(saved > 30, "only {saved} plans were much smaller");
}

#[test]
fn regions_hold_their_sizes_and_the_same_results() {
    let mut split = 0;
    for seed in 100..130 {
        let (source, shape) = Network::random(seed);
        let options = CompileOptions::new().target(Target::Riscv32);
        let whole = Model::compile_bytes(&source, &options).unwrap();
        let sizes = [ram(&whole) / 3 + 2048, ram(&whole)];
        let model = Model::compile_bytes(&source, &options.clone().regions(&sizes)).unwrap();
        let within =
            |budget| Model::compile_bytes(&source, &options.clone().regions(&sizes).budget(budget));
        let least = ram(&within(Budget::Min).unwrap());
        assert!(
            ram(&within(Budget::Bytes(least)).unwrap()) <= least,
            "seed {seed}"
        );
        let roomy = options.clone().regions(&[ram(&whole), 1 << 20]);
        let used = Model::compile_bytes(&source, &roomy)
            .unwrap()
            .bill(&[], Workers::ONE)
            .unwrap()
            .region_bytes;
        assert_eq!(used[1], 0, "seed {seed}");
        let used = model.bill(&[], Workers::ONE).unwrap().region_bytes;
        assert!(
            used[0] <= sizes[0] && used[1] <= sizes[1],
            "seed {seed}: {used:?}"
        );
        assert_eq!(used[0] + used[1], ram(&model));
        assert!(
            run_poisoned(&model, &shape) == run_poisoned(&whole, &shape),
            "seed {seed}"
        );
        split += usize::from(used[1] > 0);
    }
    assert!(split > 20);
}

#[test]
fn a_step_that_reads_an_output_waits_for_the_rows_that_it_needs() {
    for reader in ["window", "whole", "shifted"] {
        let mut model = Builder::new();
        let x = model.input::<f32>("x", "1, 64, 8");
        let [up, down, again] = [[8, 256], [256, 8], [256, 8]].map(|shape| model.random(&shape));
        let wide = model.node("MatMul", &[&x, &up], &[]);
        let [side, other] = [down, again].map(|it| model.node("MatMul", &[&wide, &it], &[]));
        let across = model.node("Transpose", &[&side], &[("perm", Integers(&[0, 2, 1]))]);
        let y = match reader {
            "window" => {
                let weights = model.random(&[8, 8, 5]);
                let y = model.node("Conv", &[&across, &weights], &[("pads", Integers(&[2, 2]))]);
                let y = model.node("Transpose", &[&y], &[("perm", Integers(&[0, 2, 1]))]);
                model.node("Mul", &[&y, &other], &[])
            }
            "whole" => model.node("MatMul", &[&other, &across], &[]),
            _ => {
                let [start, end, axes] = [63, 64, 1].map(|it| model.integers(&[it]));
                let last = model.node("Slice", &[&side, &start, &end, &axes], &[]);
                model.node("Mul", &[&other, &last], &[])
            }
        };
        model.output("side", &side);
        model.output("y", &y);
        let options = CompileOptions::new().workers(Workers::ONE);
        let [whole, least] = whole_and_least(&model, options);
        assert!(ram(&least) < ram(&whole), "{reader}");
        let [found, expected] = [&least, &whole].map(|model| run(model, &[1, 64, 8], 1));
        assert_close(&found, &expected, reader);
    }
}

#[test]
fn the_branch_that_shrinks_most_runs_first() {
    // In the file's order the small branch waits, whole, while the wide one is worked through.
    let mut model = Builder::new();
    let x = model.input::<f32>("x", "64");
    let mut through = |widths: [usize; 2]| {
        let (first, second) = (
            model.random(&[64, widths[0]]),
            model.random(&[widths[0], widths[1]]),
        );
        let wide = model.node("MatMul", &[&x, &first], &[]);
        model.node("MatMul", &[&wide, &second], &[])
    };
    let (large, small) = (through([16, 512]), through([1024, 16]));
    let sum = model.node("ReduceSum", &[&small], &[]);
    let y = model.node("Mul", &[&large, &sum], &[]);
    model.output("y", &y);
    let arena = |level| {
        let compiled =
            Model::compile_bytes(&model.encode(), &CompileOptions::new().opt_level(level)).unwrap();
        let x = Tensor::from_vec(&[64], onnx_builder::noise(1, 64)).unwrap();
        let y = compiled
            .session()
            .build()
            .unwrap()
            .run(&[("x", &x)])
            .unwrap()
            .get("y")
            .unwrap()
            .bytes()
            .to_vec();
        (
            compiled.bill(&[], Workers::ONE).unwrap().arena_bytes / size_of::<f32>(),
            y,
        )
    };
    let (in_order, reordered) = (arena(OptLevel::Extended), arena(OptLevel::All));
    assert_eq!([in_order.0, reordered.0], [512 + 1024 + 16, 1024 + 16]);
    assert_eq!(in_order.1, reordered.1);
}
