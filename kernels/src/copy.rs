//! Strided copy. A unit is a patch of the last two axes, so that a transposition reads and writes
//! whole cache lines.

use core::ops::Range;

use bytemuck::Pod;
use fearless_simd::Simd;
use tightfit_core::{
    Fault,
    internal::{Call, Lines, Span, SpanMut, StridedCopy, TaskScratch, Work},
};

use crate::{kernel::Kernel, transpose::transpose};

impl Kernel for StridedCopy {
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
        compute(simd, call, units);
        Ok(())
    }
}

/// The elements in a patch, unless the tensor is smaller.
const PATCH: usize = 4096;
/// The side of the squares in which a strided patch is walked: a cache line of floats.
const SQUARE: usize = 16;

/// The planes of a picture, which most vision models begin by interleaving.
const COLOURS: usize = 3;

struct Patches {
    lines: Lines,
    /// The lines in one plane, which lie a fixed distance apart.
    plane: usize,
    height: usize,
    width: usize,
    down: usize,
    across: usize,
}

impl Patches {
    fn of(call: &Call<'_>) -> Self {
        let (lines, length) = (call.lines(), call.output.view.line_length());
        let wraps = call.output.view.ring.is_some() || call.inputs[0].view.ring.is_some();
        let plane = match lines.counts() {
            [_, _] if wraps => 1,
            counts => counts.last().copied().unwrap_or(1),
        };
        let width = length.min(PATCH / plane.min(SQUARE));
        let height = (PATCH / width).min(plane);
        let (down, across) = (plane.div_ceil(height), length.div_ceil(width));
        Self {
            lines,
            plane,
            height,
            width,
            down,
            across,
        }
    }
}

fn work(call: &Call<'_>) -> Work {
    let patches = Patches::of(call);
    let lines = patches.lines.count();
    Work {
        units: lines / patches.plane * patches.down * patches.across,
        cycles: lines as u64 * call.output.view.line_length() as u64,
    }
}

/// Copies a patch whose columns are dense, given the pitch of those, and then of its lines.
type Transposer<'a> = &'a dyn Fn([usize; 2], Span<'_, u8>, SpanMut<'_, u8>, [usize; 2]);

fn compute<S: Simd>(simd: S, call: &Call<'_>, units: Range<usize>) {
    let in_vectors: Transposer<'_> = &|[across, down], from, to, [height, width]| {
        transpose(
            simd,
            (from.cast(), across),
            (to.cast(), down),
            [width, height],
            false,
        );
    };
    // Firmware would only grow.
    let in_vectors = (!cfg!(target_os = "none")).then_some(in_vectors);
    match call.output.view.dtype.size() {
        1 => copy::<u8>(call, units, None),
        2 => copy::<u16>(call, units, None),
        4 => copy::<u32>(call, units, in_vectors),
        _ => copy::<u64>(call, units, None),
    }
}

fn copy<T: Pod>(call: &Call<'_>, units: Range<usize>, transposer: Option<Transposer<'_>>) {
    let patches = Patches::of(call);
    let (from, to) = (call.inputs[0].view, call.output.view);
    let (from_pitch, to_pitch, stride) = (from.line_pitch(), to.line_pitch(), from.line_stride());
    for unit in units {
        let (strip, left) = (unit / patches.across, unit % patches.across * patches.width);
        let (plane, top) = (strip / patches.down, strip % patches.down * patches.height);
        let height = patches.height.min(patches.plane - top);
        let width = patches.width.min(to.line_length() - left);
        let corner = patches.lines.index(plane * patches.plane + top);
        let source = call.inputs[0]
            .bytes
            .cast::<T>()
            .skip(from.offset(&corner) + left * stride);
        let target = call
            .output
            .bytes
            .cast::<T>()
            .skip(to.offset(&corner) + left);
        if stride == 1 {
            for line in 0..height {
                target
                    .skip(line * to_pitch)
                    .copy_from(source.slice(line * from_pitch, width));
            }
            continue;
        }
        if !cfg!(target_os = "none") && [width, to_pitch, from_pitch] == [COLOURS, COLOURS, 1] {
            let planes = source.comb::<COLOURS>(0, stride, height);
            let pixels = target.slice(0, height * COLOURS);
            for line in 0..height {
                pixels.set_array(line * COLOURS, planes.map(|plane| plane.get(line)));
            }
            continue;
        }
        if let Some(transposer) = transposer.filter(|_| from_pitch == 1 && height > 1) {
            transposer(
                [stride, to_pitch],
                source.cast(),
                target.cast(),
                [height, width],
            );
            continue;
        }
        for first in (0..width).step_by(SQUARE) {
            for line in 0..height {
                for column in first..width.min(first + SQUARE) {
                    let element = source.get(line * from_pitch + column * stride);
                    target.set(line * to_pitch + column, element);
                }
            }
        }
    }
}
