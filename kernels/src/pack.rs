//! Packing a matrix into panels. A unit is one line of one panel.
//!
//! Subnormal weights become zero. Pruned models have many, and each costs some processors a
//! hundred cycles in every product.

use core::ops::Range;

use fearless_simd::Simd;
use tightfit_core::{
    Fault,
    internal::{Call, PANEL, Pack, Span, SpanMut, TaskScratch, Work},
};

use crate::{kernel::Kernel, transpose::transpose};

/// The lines that are transposed and then flushed, while they are still in the cache.
const STRETCH: usize = 256;

impl Kernel for Pack {
    const MOST_INPUTS: usize = 1;
    const TAKES_AVX512: bool = true;

    fn work(&self, call: &Call<'_>) -> Work {
        work(call)
    }

    fn compute<S: Simd>(
        &self,
        simd: S,
        call: &Call<'_>,
        units: Range<usize>,
        _: TaskScratch<'_>,
    ) -> Result<(), Fault> {
        simd.vectorize(
            #[inline(always)]
            || compute(simd, call, units),
        );
        Ok(())
    }
}

fn work(call: &Call<'_>) -> Work {
    let units = call.line_count();
    Work {
        units,
        cycles: units as u64 * PANEL as u64,
    }
}

#[inline(always)]
fn compute<S: Simd>(simd: S, call: &Call<'_>, units: Range<usize>) {
    let (input, output) = (call.inputs[0], call.output);
    let (source, target) = (input.bytes.cast::<f32>(), output.bytes.cast::<f32>());
    let (groups, stride) = (input.view.rank() - 2, input.view.line_stride());
    let (lines, mut done) = (call.lines(), units.start);
    let (from_pitch, to_pitch) = (input.view.line_pitch(), output.view.line_pitch());
    while done < units.end {
        let line = lines.index(done);
        let (left, depth) = (line[groups] * PANEL, line[groups + 1]);
        let width = PANEL.min(input.view.line_length() - left);
        let count = lines
            .run(&line, &[output.view])
            .min(units.end - done)
            .min(STRETCH);
        let from = input.view.offset(&line[..groups]) + depth * from_pitch + left * stride;
        let to = output.view.offset(&line);
        let (source, target) = (source.skip(from), target.skip(to));
        // Firmware would only grow.
        if !cfg!(target_os = "none") && from_pitch == 1 && width == PANEL && count > 1 {
            transpose(
                simd,
                (source, stride),
                (target, to_pitch),
                [PANEL, count],
                false,
            );
            for place in (0..count).map(|step| step * to_pitch) {
                store(target, place, target.array(place));
            }
        } else {
            for step in 0..count {
                store(
                    target,
                    step * to_pitch,
                    gather(source, step * from_pitch, stride, width),
                );
            }
        }
        done += count;
    }
}

#[inline(always)]
fn gather(source: Span<'_, f32>, start: usize, stride: usize, width: usize) -> [f32; PANEL] {
    if stride == 1 && width == PANEL {
        return source.array(start);
    }
    let mut line = [0.0; PANEL];
    for (column, element) in line[..width].iter_mut().enumerate() {
        *element = source.get(start + column * stride);
    }
    line
}

#[inline(always)]
fn store(target: SpanMut<'_, f32>, place: usize, mut line: [f32; PANEL]) {
    for weight in &mut line {
        if weight.abs() < f32::MIN_POSITIVE {
            *weight = 0f32.copysign(*weight);
        }
    }
    target.set_array(place, line);
}
