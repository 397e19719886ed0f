//! A formula over whole tensors. A unit is one batch of elements, which may span several lines.

use core::ops::Range;

use fearless_simd::Simd;
use tightfit_core::{
    DType, Fault,
    internal::{
        Call, Elementwise, Formula, Index, Input, Lines, MAX_INPUTS, PANEL, Span, SpanMut,
        TaskScratch, View, Work,
    },
};

use crate::{
    formula::Machine,
    halves::{from_halves, to_halves},
    integers::{self, with_constant_type},
    kernel::Kernel,
    number::Number,
    vector::{lanes, splat, store_some, transfer},
};

/// Firmware has no room for a second way to move each type.
const IN_VECTORS: bool = !cfg!(target_os = "none");

impl Kernel for Elementwise {
    const MOST_INPUTS: usize = MAX_INPUTS;
    const TAKES_AVX512: bool = true;

    fn work(&self, call: &Call<'_>) -> Work {
        work(&self.0, call)
    }

    fn compute<S: Simd>(
        &self,
        simd: S,
        call: &Call<'_>,
        units: Range<usize>,
        scratch: TaskScratch<'_>,
    ) -> Result<(), Fault> {
        compute(simd, &self.0, call, units, scratch.own)
    }
}

fn work(formula: &Formula, call: &Call<'_>) -> Work {
    let elements = call.line_count() * call.output.view.line_length();
    Work {
        units: elements.div_ceil(formula.batch.into()),
        cycles: elements as u64 * (formula.instructions.len() as u64).div_ceil(4),
    }
}

fn compute<S: Simd>(
    simd: S,
    formula: &Formula,
    call: &Call<'_>,
    units: Range<usize>,
    scratch: &mut [u8],
) -> Result<(), Fault> {
    let machine = Machine::new(formula, scratch);
    let (lines, output) = (call.lines(), call.output);
    let line_length = output.view.line_length();
    let elements = lines.count() * line_length;
    for first in units.map(|unit| unit * machine.batch()) {
        let batch = Batch {
            lines: &lines,
            line_length,
            line: lines.index(first / line_length),
            column: first % line_length,
            count: machine.batch().min(elements - first),
        };
        for (input, register) in machine.inputs() {
            let Input { view, bytes } = call.inputs[input];
            for run in batch.runs(view) {
                simd.vectorize(
                    #[inline(always)]
                    || run.load(simd, view, bytes, register),
                );
            }
        }
        let result = machine.run(simd, batch.count)?;
        for run in batch.runs(output.view) {
            simd.vectorize(
                #[inline(always)]
                || run.store(simd, output.view.dtype, result, output.bytes),
            );
        }
    }
    Ok(())
}

struct Batch<'a> {
    lines: &'a Lines,
    line_length: usize,
    line: Index,
    column: usize,
    count: usize,
}

/// Some evenly spaced lines of an operand, or part of one, and the lanes that hold them.
#[derive(Clone, Copy)]
struct Run {
    start: usize,
    pitch: usize,
    lines: usize,
    width: usize,
    lane: usize,
}

impl Batch<'_> {
    #[inline]
    fn runs(&self, view: &View) -> impl Iterator<Item = Run> {
        let (mut line, mut column, mut lane) = (self.line, self.column, 0);
        let (length, stride) = (self.line_length, view.line_stride());
        core::iter::from_fn(move || {
            let width = (length - column).min(self.count - lane);
            if width == 0 {
                return None;
            }
            let mut run = Run {
                start: view.offset(&line) + column * stride,
                pitch: 0,
                lines: 1,
                width,
                lane,
            };
            // A second line shows that there is an axis before the last.
            if width == length && 2 * length <= self.count - lane {
                run.lines = ((self.count - lane) / length).min(self.lines.run(&line, &[view]));
                run.pitch = view.line_pitch();
                line[view.rank() - 2] += run.lines - 1;
                if stride <= 1 && run.pitch == length * stride {
                    (run.width, run.lines) = (run.lines * length, 1);
                }
            }
            self.lines.advance(&mut line);
            (column, lane) = (0, lane + run.lines * run.width);
            Some(run)
        })
    }
}

impl Run {
    /// Where each line starts in the operand, and in a register.
    #[inline(always)]
    fn starts(self) -> impl Iterator<Item = [usize; 2]> {
        (0..self.lines).map(move |line| {
            [
                self.start + line * self.pitch,
                self.lane + line * self.width,
            ]
        })
    }

    #[inline(always)]
    fn load<S: Simd>(self, simd: S, view: &View, bytes: Span<'_, u8>, register: SpanMut<'_, u8>) {
        let (dtype, stride, width) = (view.dtype, view.line_stride(), self.width);
        for [start, lane] in self.starts() {
            if !matches!(dtype, DType::F32 | DType::F16) {
                // A `float64` is moved as the integer with its bits.
                load_integers(
                    dtype,
                    (bytes.skip(start * dtype.size()), stride),
                    register.cast().slice(lane, width),
                );
                continue;
            }
            let (floats, mut done) = (register.cast::<f32>().slice(lane, width), width);
            match (dtype, stride) {
                (_, 0) if IN_VECTORS => {
                    let repeated = splat(simd, f32::read(dtype, bytes, start));
                    for at in (0..width).step_by(lanes::<S>()) {
                        store_some(floats, at, width - at, repeated);
                    }
                }
                (DType::F32, 1) => transfer(simd, bytes.cast().slice(start, width), floats),
                (DType::F16, 1) if IN_VECTORS => {
                    done -= width % PANEL;
                    for at in (0..done).step_by(PANEL) {
                        floats.set_array(
                            at,
                            from_halves(simd, bytes.cast().array(start + at)).into(),
                        );
                    }
                }
                _ => done = 0,
            }
            for at in done..width {
                floats.set(at, f32::read(dtype, bytes, start + at * stride));
            }
        }
    }

    #[inline(always)]
    fn store<S: Simd>(
        self,
        simd: S,
        dtype: DType,
        register: Span<'_, u8>,
        output: SpanMut<'_, u8>,
    ) {
        let width = self.width;
        for [start, lane] in self.starts() {
            match dtype {
                DType::F32 => transfer(
                    simd,
                    register.cast().slice(lane, width),
                    output.cast().slice(start, width),
                ),
                DType::F16 => {
                    let floats = register.cast::<f32>().slice(lane, width);
                    let whole = if IN_VECTORS { width - width % PANEL } else { 0 };
                    for at in (0..whole).step_by(PANEL) {
                        output
                            .cast()
                            .set_array(start + at, to_halves(simd, floats.array(at)));
                    }
                    (whole..width).for_each(|at| floats.get(at).write(dtype, output, start + at));
                }
                _ => with_constant_type!(dtype, {
                    let values = register.cast().slice(lane, width);
                    let bytes = output.slice(start * dtype.size(), width * dtype.size());
                    for at in 0..width {
                        integers::write(dtype, bytes, at, values.get(at));
                    }
                }),
            }
        }
    }
}

#[inline(always)]
fn load_integers(dtype: DType, (bytes, stride): (Span<'_, u8>, usize), lanes: SpanMut<'_, i64>) {
    match stride {
        0 => {
            let repeated = integers::read(dtype, bytes, 0);
            for at in 0..lanes.len() {
                lanes.set(at, repeated);
            }
        }
        1 if IN_VECTORS => with_constant_type!(dtype, {
            for at in 0..lanes.len() {
                lanes.set(at, integers::read(dtype, bytes, at));
            }
        }),
        _ => with_constant_type!(dtype, {
            for at in 0..lanes.len() {
                lanes.set(at, integers::read(dtype, bytes, at * stride));
            }
        }),
    }
}
