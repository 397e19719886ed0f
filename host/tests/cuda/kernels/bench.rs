//! Running one step on both processors, and comparing every byte around its output.

use std::ops::Range;

use fastrand::Rng;
use tightfit::internal::launch::{
    self, Algorithm, FAULT_BYTES, Job, Kernel, Operand, Resources, read_fault,
};
use tightfit_core::{
    DType, Fault, Kernels,
    internal::{Call, Input, Output, Primitive, Span, SpanMut, TaskScratch, height},
};
use tightfit_kernels::Cpu;

use super::{arrays::Array, driver::Driver};

#[derive(Clone, Copy, Debug)]
pub enum Tolerance {
    Bits,
    /// Floats may differ by this fraction of themselves. Any NaN matches any other.
    Relative(f32),
    /// For sums, which may cancel: by this fraction of themselves plus one.
    Sums(f32),
}

#[derive(Clone, Debug)]
pub struct Case {
    pub primitive: Primitive,
    pub scalars: Vec<i64>,
    pub inputs: Vec<Array>,
    pub output: Array,
    /// The input that is the output.
    pub overwritten: Option<usize>,
    pub rows: Range<usize>,
    pub algorithm: Algorithm,
    pub is_rehearsed: bool,
    /// By default, just what the job asks for.
    pub scratch_bytes: Option<usize>,
    pub tolerance: Tolerance,
}

impl Case {
    pub fn new(primitive: impl Into<Primitive>, inputs: Vec<Array>, output: Array) -> Self {
        let primitive = primitive.into();
        let first = inputs.first().map(|input| &input.view);
        Self {
            rows: 0..height(primitive.rules(), first, &output.view),
            primitive,
            scalars: Vec::new(),
            inputs,
            output,
            overwritten: None,
            algorithm: Algorithm::Heuristic,
            is_rehearsed: false,
            scratch_bytes: None,
            tolerance: Tolerance::Sums(1e-5),
        }
    }

    pub fn within(self, tolerance: Tolerance) -> Self {
        Self { tolerance, ..self }
    }

    /// Sometimes a band of the rows, with the output and the `rolling` inputs maybe in rings.
    pub fn maybe_banded(mut self, random: &mut Rng, rolling: &[usize]) -> Self {
        if self.rows.len() > 1 && random.usize(..3) == 0 {
            let start = random.usize(..self.rows.end / 2);
            self.rows = start..random.usize(self.rows.end / 2 + 1..=self.rows.end);
            let inputs = self.inputs.iter_mut().enumerate();
            let inputs = inputs.filter_map(|(index, it)| rolling.contains(&index).then_some(it));
            for array in inputs.chain([&mut self.output]) {
                if random.bool() {
                    let least = self.rows.len().min(array.view.rows().end);
                    array.roll(random, least);
                }
            }
        }
        self
    }

    /// Sometimes writes over an input, if its layout and the primitive allow.
    pub fn maybe_in_place(mut self, random: &mut Rng, input: usize) -> Self {
        let is_possible = self.primitive.rules().may_overwrite(input)
            && self.inputs.get(input).is_some_and(|Array { view, .. }| {
                (view.dtype, &view.dims) == (self.output.view.dtype, &self.output.view.dims)
                    && view.has_dense_lines()
                    && (view.elements() == 0 || !view.overlaps_itself())
            });
        if is_possible && random.bool() {
            (self.output, self.overwritten) = (self.inputs[input].clone(), Some(input));
        }
        self
    }

    fn on_cpu(&self) -> Result<Vec<u8>, Fault> {
        let (rules, mut bytes) = (self.primitive.rules(), self.output.bytes.clone());
        let views: Vec<_> = self.inputs.iter().map(|input| &input.view).collect();
        rules.check(&views, &self.output.view).unwrap();
        let inputs = self.inputs.iter().map(|input| Input {
            view: &input.view,
            bytes: Span::new(&input.bytes[input.skew..]),
        });
        let call = Call {
            scalars: &self.scalars,
            inputs: &inputs.collect::<Vec<_>>(),
            output: Output {
                view: &self.output.view,
                bytes: SpanMut::new(&mut bytes[self.output.skew..]),
            },
            rows: self.rows.clone(),
        };
        let [shared, mut own] = [rules.scratch().shared(), rules.scratch().per_worker()]
            .map(|bytes| vec![0u64; bytes / 8 + 1]);
        let scratch = TaskScratch {
            last_unit: None,
            shared: bytemuck::cast_slice(&shared),
            own: bytemuck::cast_slice_mut(&mut own),
        };
        let cpu = Cpu::portable();
        let units = 0..cpu.work(&self.primitive, &call).units;
        cpu.compute(&self.primitive, &call, units, scratch)?;
        Ok(bytes)
    }

    /// Hands the case to `with` as a job, with each input and then the output in a buffer at `starts`.
    pub fn job<T>(&self, starts: &[u64], with: impl FnOnce(&Job<'_>) -> T) -> T {
        let arrays = self.inputs.iter().chain([&self.output]).zip(starts);
        let operands = arrays.map(|(array, start)| Operand {
            view: &array.view,
            address: start + array.skew as u64,
        });
        let mut inputs: Vec<_> = operands.collect();
        let output = inputs.pop().unwrap();
        if let Some(input) = self.overwritten {
            inputs[input] = output;
        }
        with(&Job {
            primitive: &self.primitive,
            scalars: &self.scalars,
            inputs: &inputs,
            output,
            rows: self.rows.clone(),
            number: STEP,
        })
    }

    /// With addresses that are fit only for asking questions.
    pub fn dry_job<T>(&self, with: impl FnOnce(&Job<'_>) -> T) -> T {
        self.job(&[1, 2, 3, 4, 5, 6, 7].map(|start| start << 40), with)
    }

    fn matches(&self, got: &[u8], want: &[u8]) -> bool {
        let is_half_nan = |bytes| bytemuck::pod_read_unaligned::<u16>(bytes) & 0x7fff > 0x7c00;
        let (fraction, floor) = match (self.tolerance, self.output.view.dtype) {
            _ if got == want => return true,
            (Tolerance::Relative(fraction), DType::F32) => (fraction, 1e-30),
            (Tolerance::Sums(fraction), DType::F32) => (fraction, 1.0),
            (Tolerance::Bits, _) => return false,
            (_, dtype) => return dtype == DType::F16 && is_half_nan(got) && is_half_nan(want),
        };
        let [got, want] = [got, want].map(bytemuck::pod_read_unaligned::<f32>);
        let is_close = want.is_finite() && (got - want).abs() <= fraction * (want.abs() + floor);
        is_close || (got.is_nan() && want.is_nan())
    }
}

const STEP: u32 = 77;

pub struct Bench {
    pub random: Rng,
    pub driver: Driver,
    pub has_blas: bool,
}

impl Bench {
    pub fn new(name: &str) -> Self {
        let seed = name.bytes().map(u64::from).sum();
        Self {
            random: Rng::with_seed(seed),
            driver: Driver::new(seed),
            has_blas: false,
        }
    }

    /// The same on every device, so that hardware takes the paths that the simulator does.
    pub fn resources(&self, scratch_bytes: usize) -> Resources {
        Resources {
            scratch: 0,
            scratch_bytes,
            fault: 0,
            multiprocessors: 8,
            has_blas: self.has_blas,
        }
    }

    fn on_gpu(&mut self, case: &Case) -> Result<Vec<u8>, Fault> {
        let arrays = case.inputs.iter().chain([&case.output]);
        let buffers: Vec<_> = arrays
            .map(|array| self.driver.upload(&array.bytes))
            .collect();
        let starts: Vec<_> = buffers.iter().map(|it| self.driver.address(it)).collect();
        let bytes = case
            .scratch_bytes
            .unwrap_or_else(|| case.dry_job(|job| job.scratch_bytes()));
        let (scratch, fault) = (
            self.driver.uninitialised(bytes),
            self.driver.upload(&[0; FAULT_BYTES]),
        );
        let resources = Resources {
            scratch: self.driver.address(&scratch),
            fault: self.driver.address(&fault),
            ..self.resources(bytes)
        };
        case.job(&starts, |job| {
            if case.is_rehearsed {
                job.rehearse(&resources, case.algorithm, &mut self.driver)?;
            }
            job.enqueue(&resources, case.algorithm, &mut self.driver)
        })
        .unwrap_or_else(|refusal| panic!("{refusal}\n{case:?}"));
        self.driver
            .finish()
            .unwrap_or_else(|finding| panic!("{finding}\n{case:?}"));
        match read_fault(&self.driver.download(&fault).try_into().unwrap()) {
            None => Ok(self.driver.download(&buffers[case.inputs.len()])),
            Some((step, fault)) => {
                assert!(
                    step == STEP && launch::can_fault(&case.primitive),
                    "{case:?}"
                );
                Err(fault)
            }
        }
    }

    /// Returns the fault, if both met the same one.
    pub fn check(&mut self, case: &Case) -> Option<Fault> {
        let (got, want) = match (self.on_gpu(case), case.on_cpu()) {
            (Ok(got), Ok(want)) => (got, want),
            (got, want) => {
                assert_eq!(got.as_ref().err(), want.as_ref().err(), "{case:?}");
                return got.err();
            }
        };
        let size = case.output.view.dtype.size();
        for (place, (got, want)) in got.chunks(size).zip(want.chunks(size)).enumerate() {
            let shown = |bytes: &[u8]| match case.output.view.dtype {
                DType::F32 => format!("{:e}", bytemuck::pod_read_unaligned::<f32>(bytes)),
                _ => format!("{bytes:x?}"),
            };
            assert!(
                case.matches(got, want),
                "element {place} of the buffer is {}, not {}\n{case:?}",
                shown(got),
                shown(want)
            );
        }
        None
    }

    /// Checks `count` random cases, none of which may fault.
    pub fn repeat(&mut self, count: usize, mut case: impl FnMut(&mut Rng) -> Case) {
        for _ in 0..count {
            let case = case(&mut self.random);
            assert_eq!(self.check(&case), None, "{case:?}");
        }
    }

    pub fn assert_launched(&self, kernels: &[Kernel]) {
        for kernel in kernels {
            assert!(
                self.driver.launched.contains(kernel),
                "{kernel:?} never ran"
            );
        }
    }
}
