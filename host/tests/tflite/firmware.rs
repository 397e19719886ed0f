//! The firmware runner, on the host: every fixture through the narrowest window, and damaged.

use std::{cell::Cell, fs, path::Path};

use tightfit::{Budget, CompileOptions, DType, ErrorKind, Model, Target, Tensor};
use tightfit_core::{Firmware, FirmwareError, WeightSource, internal::update_checksum};
use tightfit_kernels::Mcu;

use crate::support::{Tensors, all_fixtures, assert_same, folders, load};

/// Fails one read in `period`, having scribbled over the buffer.
struct Flaky<'a> {
    file: &'a [u8],
    period: &'a Cell<usize>,
    reads: usize,
}

impl WeightSource for Flaky<'_> {
    type Error = ();

    fn read(&mut self, offset: u32, into: &mut [u8]) -> Result<(), ()> {
        self.reads += 1;
        into.fill(0x55);
        if self.reads == self.period.get() {
            return Err(());
        }
        into.copy_from_slice(&self.file[offset as usize..][..into.len()]);
        Ok(())
    }
}

fn aligned(bytes: &[u8]) -> Vec<u64> {
    bytemuck::pod_collect_to_vec(bytes)
}

/// Calls `$call` with `T` as the Rust type of `$dtype`.
macro_rules! typed {
    ($dtype:expr, $T:ident => $call:expr) => {
        typed!($dtype, $T => $call; F32 f32, I8 i8, I16 i16, I32 i32, I64 i64)
    };
    ($dtype:expr, $T:ident => $call:expr; $($variant:ident $rust:ty),*) => {
        match $dtype {
            $(DType::$variant => {
                type $T = $rust;
                $call
            })*
            _ => {
                type $T = u8;
                $call
            }
        }
    };
}

type Outcome<T, W> = Result<T, FirmwareError<<W as WeightSource>::Error>>;

fn fill<W: WeightSource>(firmware: &mut Firmware<'_, Mcu, W>, inputs: &Tensors) -> Outcome<(), W> {
    for (index, input) in inputs.iter().enumerate() {
        let slot: &mut [u8] =
            typed!(input.dtype(), T => bytemuck::cast_slice_mut(firmware.input_mut::<T>(index)?));
        slot.iter_mut()
            .zip(input.bytes())
            .for_each(|(byte, &value)| *byte = value);
    }
    Ok(())
}

fn results<W: WeightSource<Error = ()>>(
    firmware: &Firmware<'_, Mcu, W>,
    like: &Tensors,
) -> Tensors {
    let read = |(index, like): (usize, &Tensor<'_>)| {
        let bytes: &[u8] =
            typed!(like.dtype(), T => bytemuck::cast_slice(firmware.output::<T>(index).unwrap()));
        Tensor::from_bytes(like.dtype(), like.shape(), bytes)
            .unwrap()
            .try_clone()
            .unwrap()
    };
    like.iter().enumerate().map(read).collect()
}

/// The image and weight file for the narrowest window, which the refusal of a narrower one names.
fn compile_narrowest(model: &Path, options: &CompileOptions) -> [Vec<u8>; 2] {
    let folder = tempfile::tempdir().unwrap();
    let files = ["model.fit", "weights.bin"].map(|name| folder.path().join(name));
    let compile = |window| {
        Model::compile_sharing_weights(
            &[(model, &files[0])],
            &files[1],
            &options.clone().weight_window(window),
        )
    };
    if let Err(refusal) = compile(0) {
        assert_eq!(refusal.kind(), ErrorKind::Budget, "{refusal}");
        let message = refusal.to_string();
        let (_, rest) = message.split_once("needs ").unwrap();
        compile(rest.split(' ').next().unwrap().parse().unwrap()).unwrap();
    }
    files.map(|file| fs::read(file).unwrap())
}

#[test]
fn a_run_takes_up_again_after_a_bus_error_in_any_plan() {
    let mut random = fastrand::Rng::with_seed(7);
    for (folder, target) in all_fixtures().iter().zip(
        [Target::CortexM4, Target::CortexM55, Target::Riscv32]
            .iter()
            .cycle(),
    ) {
        let options = CompileOptions::new().target(*target).budget(Budget::Min);
        let [image, file] = compile_narrowest(&folder.join("model.tflite"), &options);
        let set = &folders(folder, "test_data_set_")[0];
        let (image, inputs, expected) = (aligned(&image), load(set, "input"), load(set, "output"));
        let (image, mut ram) = (bytemuck::cast_slice(&image), vec![u64::MAX; 1 << 17]);
        let (period, mut reads_to_open, mut all_reads) = (Cell::new(0), 0, 0);
        for round in 0..8 {
            let mut flash = Flaky {
                file: &file,
                period: &period,
                reads: 0,
            };
            let ram = bytemuck::cast_slice_mut(&mut ram);
            let mut firmware = Firmware::<Mcu, _>::open_with_flash(image, ram, &mut flash).unwrap();
            if round == 0 {
                reads_to_open = flash.reads;
                continue;
            }
            fill(&mut firmware, &inputs).unwrap();
            if period.get() > 0 {
                assert_eq!(firmware.run(), Err(FirmwareError::Bus(())));
            }
            firmware.run().unwrap();
            assert_same(
                &results(&firmware, &expected),
                &expected,
                &folder.display().to_string(),
            );
            all_reads = if round == 1 { flash.reads } else { all_reads };
            period.set(random.choice(reads_to_open + 1..all_reads + 1).unwrap_or(0));
        }
    }
}

#[test]
fn regions_and_external_flash_work_together() {
    let (written, mut both_used) = (tempfile::tempdir().unwrap(), 0);
    for folder in all_fixtures() {
        let names = ["model.fit", "weights.bin"].map(|name| written.path().join(name));
        let compiles = |&fast: &usize| {
            let options = CompileOptions::new()
                .target(Target::CortexM4)
                .regions(&[fast, 1 << 20]);
            let models = [(&*folder.join("model.tflite"), &*names[0])];
            Model::compile_sharing_weights(&models, &names[1], &options).is_ok()
        };
        // The least that holds the scratch and the window, so that tensors spill into the second.
        let fast = (1..64).map(|count| count * 512).find(compiles).unwrap();
        let [image, file] = names.map(|name| fs::read(name).unwrap());
        let set = &folders(&folder, "test_data_set_")[0];
        let (image, inputs, expected) = (aligned(&image), load(set, "input"), load(set, "output"));
        let (mut fast, mut slow) = (vec![u64::MAX; fast / 8], vec![u64::MAX; 1 << 17]);
        let regions = [&mut fast[..], &mut slow].map(bytemuck::cast_slice_mut);
        let (image, period) = (bytemuck::cast_slice(&image), &Cell::new(0));
        let flash = Flaky {
            file: &file,
            period,
            reads: 0,
        };
        let mut firmware =
            Firmware::<Mcu, _>::open_in_regions_with_flash(image, regions, flash).unwrap();
        fill(&mut firmware, &inputs).unwrap();
        firmware.run().unwrap();
        assert_same(
            &results(&firmware, &expected),
            &expected,
            &folder.display().to_string(),
        );
        both_used += usize::from(
            [&fast[..], &slow]
                .iter()
                .all(|region| region.iter().any(|&word| word != u64::MAX)),
        );
    }
    assert!(both_used > 0);
}

#[test]
fn a_product_that_adds_to_its_residual_in_place_survives_each_failed_read() {
    let mut model = onnx_builder::Builder::new();
    let x = model.input::<f32>("x", "1, 64");
    let (first, second) = (model.random(&[64, 64]), model.random(&[64, 64]));
    let hidden = model.node("MatMul", &[&x, &first], &[]);
    let product = model.node("MatMul", &[&hidden, &second], &[]);
    let y = model.node("Add", &[&product, &x], &[]);
    model.output("y", &y);
    let source = tempfile::NamedTempFile::new().unwrap();
    fs::write(&source, model.encode()).unwrap();
    let [image, file] = compile_narrowest(
        source.path(),
        &CompileOptions::new().target(Target::CortexM4),
    );
    let (image, mut ram, period) = (aligned(&image), vec![0u64; 1024], Cell::new(0));
    let mut outcomes = Vec::new();
    // Until the read that fails is one past the last.
    for failing in 0.. {
        period.set(failing);
        let flash = Flaky {
            file: &file,
            period: &period,
            reads: 0,
        };
        let opened = Firmware::<Mcu, _>::open_with_flash(
            bytemuck::cast_slice(&image),
            bytemuck::cast_slice_mut(&mut ram),
            flash,
        );
        let Ok(mut firmware) = opened else { continue };
        firmware
            .input_mut(0)
            .unwrap()
            .copy_from_slice(&onnx_builder::noise(1, 64));
        match firmware.run() {
            Ok(()) if failing > 0 => break,
            Ok(()) => {}
            Err(_) => firmware.run().unwrap(),
        }
        outcomes.push(firmware.output::<f32>(0).unwrap().to_vec());
    }
    assert_eq!(outcomes.len(), 1 + 8);
    assert!(outcomes.iter().all(|outcome| *outcome == outcomes[0]));
}

#[test]
fn a_budget_narrows_the_window_unless_one_was_asked_for() {
    let (folder, model) = (
        tempfile::tempdir().unwrap(),
        crate::support::fixture("dense").join("model.tflite"),
    );
    let files = ["model.fit", "weights.bin"].map(|name| folder.path().join(name));
    let window = |options: CompileOptions| {
        Model::compile_sharing_weights(
            &[(&model, &files[0])],
            &files[1],
            &options.target(Target::CortexM4),
        )
        .unwrap();
        Model::open(&files[0])
            .unwrap()
            .bill(&[], tightfit::Workers::ONE)
            .unwrap()
            .window_bytes
    };
    let smallest = CompileOptions::new().budget(Budget::Min);
    assert_eq!(window(CompileOptions::new()), 4096);
    assert!(window(smallest.clone()) < 2048);
    assert_eq!(window(smallest.weight_window(3000)), 3000);
}

#[test]
fn no_damaged_image_panics() {
    let (mut random, mut ran) = (fastrand::Rng::with_seed(7), 0);
    for folder in all_fixtures() {
        let options = CompileOptions::new()
            .target(Target::CortexM4)
            .budget(Budget::Min);
        let model = Model::compile(folder.join("model.tflite"), &options).unwrap();
        let inputs = load(&folders(&folder, "test_data_set_")[0], "input");
        let mut ram = vec![0u64; 1 << 15];
        for _ in 0..150 {
            let mut program = model.image().program().to_vec();
            let (at, any) = (random.usize(16..program.len()), random.u8(..));
            program[at] = [
                0,
                2,
                program[at].wrapping_add(2),
                program[at].wrapping_sub(2),
                any,
            ][random.usize(..5)];
            update_checksum(&mut program);
            let image = aligned(&[&program, model.image().weights()].concat());
            let opened = Firmware::<Mcu>::open(
                bytemuck::cast_slice(&image),
                bytemuck::cast_slice_mut(&mut ram),
            );
            let outcome = opened.and_then(|mut firmware| {
                fill(&mut firmware, &inputs)?;
                firmware.run()
            });
            ran += usize::from(outcome.is_ok());
        }
    }
    assert!(ran > 400, "only {ran} ran");
}
