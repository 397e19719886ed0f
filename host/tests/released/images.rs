//! Each image opens, keeps to its memory, and gives what ONNX's reference or TFLite Micro gave.

use std::{
    fs,
    path::{Path, PathBuf},
};

use tightfit::{DType, Model, SessionBuilder, Tensor, Workers};
use tightfit_core::{Firmware, FirmwareError, Image, WeightSource, internal::Primitive};
use tightfit_kernels::Mcu;

use crate::{
    scratch,
    support::{Tensors, assert_same, folders, load},
};

/// Each image, and the folder of its consecutive runs.
const IMAGES: [(&str, &str); 7] = [
    ("version_1/host.fit", "version_1/host"),
    ("version_1/host-int8.fit", "version_1/int8"),
    ("version_1/shrinking.fit", "version_1/shrinking"),
    ("version_1/cuda.fit", "version_1/cuda"),
    ("version_1/cortex-m4.fit", "version_1/int8"),
    ("version_1/cortex-m55.fit", "version_1/int8"),
    ("version_1/riscv32.fit", "version_1/int8"),
];

fn path(name: &str) -> PathBuf {
    let released = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released");
    released.join(name)
}

fn open(image: &str) -> Model {
    Model::open(path(image)).unwrap()
}

fn check_runs(image: &str, runs: &str, mut run: impl FnMut(&Tensors) -> Tensors) {
    for folder in folders(&path(runs), "run_") {
        let context = format!("{image} on {}", folder.display());
        let found = run(&load(&folder, "input"));
        assert_same(&found, &load(&folder, "output"), &context);
    }
}

fn check_session(image: &str, runs: &str, builder: SessionBuilder) {
    let mut session = builder.build().unwrap();
    let model = session.model().clone();
    check_runs(image, runs, |inputs| {
        let named: Vec<_> = model.inputs().map(|port| port.name()).zip(inputs).collect();
        let outputs = session.run(&named).unwrap();
        let copies = model.outputs().map(|port| outputs.copy(port.name()));
        copies.map(Result::unwrap).collect()
    });
}

#[test]
fn each_runs_on_the_cpu_with_each_instruction_set() {
    for (image, runs) in IMAGES {
        let session = || open(image).session();
        check_session(image, runs, session().workers(Workers::new(3)));
        check_session(image, runs, session().without_avx512());
        check_session(image, runs, session().portable());
    }
}

#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
#[test]
fn those_for_cuda_run_on_a_gpu() {
    let driver = cuda_simulator::TestDevice::new(Default::default());
    let device = tightfit::cuda::Device::new(driver.ordinal()).unwrap();
    let mut images = IMAGES.to_vec();
    images.retain(|(image, _)| open(image).target() == tightfit::Target::Cuda);
    assert!(!images.is_empty());
    for (image, runs) in images {
        check_session(image, runs, open(image).session().device(&device));
    }
}

struct Flash(Vec<u8>);

impl WeightSource for Flash {
    type Error = core::convert::Infallible;

    fn read(&mut self, offset: u32, into: &mut [u8]) -> Result<(), Self::Error> {
        into.copy_from_slice(&self.0[offset as usize..][..into.len()]);
        Ok(())
    }
}

fn run_firmware<W: WeightSource>(
    firmware: &mut Firmware<'_, Mcu, W>,
    input: &Tensor<'_>,
    model: &Model,
) -> Result<Tensors, FirmwareError<W::Error>> {
    let elements = input.as_slice::<i8>().unwrap();
    firmware.input_mut(0)?.copy_from_slice(elements);
    firmware.run()?;
    let (plan, mut outputs) = (firmware.plan()?, Vec::new());
    for (index, port) in model.outputs().enumerate() {
        let bytes: &[u8] = match port.dtype() {
            DType::F32 => bytemuck::cast_slice(firmware.output::<f32>(index)?),
            DType::I32 => bytemuck::cast_slice(firmware.output::<i32>(index)?),
            _ => bytemuck::cast_slice(firmware.output::<i8>(index)?),
        };
        let output = Tensor::from_bytes(port.dtype(), &plan.shape(&port).unwrap(), bytes);
        outputs.push(output.unwrap().try_clone().unwrap());
    }
    Ok(outputs)
}

#[test]
fn those_for_microcontrollers_run_as_firmware_in_the_ram_that_they_name() {
    let mut images = IMAGES.to_vec();
    images.retain(|(image, _)| open(image).target().is_microcontroller());
    assert!(!images.is_empty());
    for (image, runs) in images {
        let (model, file) = (open(image), fs::read(path(image)).unwrap());
        let ram_bytes = Image::ram_bytes(&file).unwrap() as usize;
        let words: Vec<u64> = bytemuck::pod_collect_to_vec(&file);
        let mut ram = vec![0u64; ram_bytes.div_ceil(size_of::<u64>())];
        let bytes = &bytemuck::cast_slice(&words)[..file.len()];
        let ram = &mut bytemuck::cast_slice_mut(&mut ram)[..ram_bytes];
        if let Ok(weights) = fs::read(path(image).with_extension("weights")) {
            let firmware = &mut Firmware::open_with_flash(bytes, ram, Flash(weights)).unwrap();
            check_runs(image, runs, |x| {
                run_firmware(firmware, &x[0], &model).unwrap()
            });
        } else {
            let firmware = &mut Firmware::open(bytes, ram).unwrap();
            check_runs(image, runs, |x| {
                run_firmware(firmware, &x[0], &model).unwrap()
            });
        }
    }
}

/// A bill has the checker replay the old plan under today's rules for rows and overwriting.
#[test]
fn each_plan_is_still_sound_and_needs_the_ram_that_it_did() {
    for (image, _) in IMAGES {
        let model = open(image);
        let bill = model.bill(&[], model.workers()).unwrap();
        if let Some(named) = Image::ram_bytes(&fs::read(path(image)).unwrap()) {
            assert_eq!(bill.ram_bytes as u64, named, "{image}");
        }
    }
}

/// An image has room for its most demanding step alone, and in other images that is any of these.
#[test]
fn no_step_needs_more_scratch_than_it_did() {
    for (image, _) in IMAGES {
        let recorded = fs::read_to_string(path(image).with_extension("scratch")).unwrap();
        let needs = scratch::needs(&open(image));
        assert_eq!(needs.len(), recorded.lines().count(), "{image}");
        for ((shared, per_worker, _), line) in needs.into_iter().zip(recorded.lines()) {
            let mut had = line.split(' ').map(|word| word.parse::<usize>().unwrap());
            assert!(
                shared <= had.next().unwrap() && per_worker <= had.next().unwrap(),
                "{image}: `{line}` now needs {shared} and {per_worker}"
            );
        }
    }
}

#[test]
fn between_them_they_use_every_primitive() {
    let kernels = IMAGES.map(|(image, _)| open(image).image().header().kernels);
    let is_unused = |kind: &u32| kernels.iter().all(|bits| bits >> kind & 1 == 0);
    let unused: Vec<_> = (0..Primitive::KINDS).filter(is_unused).collect();
    assert!(unused.is_empty(), "add an image with primitives {unused:?}");
}
