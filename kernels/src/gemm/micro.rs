//! The inner loop of every product: a few lines times a few vectors of columns, summed in registers.
//!
//! Six lines of four vectors take 24 of the 32 registers of AVX-512 or NEON, and six lines of two
//! take 12 of the 16 that the others have. Either keeps the multiply-add units busy.
#![allow(unsafe_code)]

use fearless_simd::prelude::*;
use tightfit_core::internal::{PANEL, Span};

use crate::vector::{Vector, lanes, load_unchecked, prefetch, splat};

/// The bytes in one line of a panel, which is also a line of the cache.
pub(crate) const LINE_BYTES: usize = PANEL * size_of::<f32>();
/// How far ahead of a product that waits on memory its weights are fetched.
pub(crate) const LEAD_BYTES: usize = 2048;

/// The vectors across the widest tile.
pub(crate) const fn most_vectors<S: Simd>() -> usize {
    if lanes::<S>() == PANEL || cfg!(target_arch = "aarch64") {
        4
    } else {
        2
    }
}

/// The steps in one turn of the inner loop, which has one prefetch. Processors with only AVX2 decode
/// too few instructions a cycle for so short a loop.
const fn unroll<S: Simd>(height: usize, width: usize) -> usize {
    if lanes::<S>() == 8 && height * width >= 8 {
        4
    } else {
        1
    }
}

/// An address to pull into the cache, and how far it moves with each step of a loop.
#[derive(Clone, Copy, Default)]
pub(crate) struct Prefetch {
    pub address: usize,
    pub step: usize,
}

impl Prefetch {
    #[inline(always)]
    pub(crate) fn next(&mut self) {
        self.skip(1);
    }

    #[inline(always)]
    fn skip(&mut self, steps: usize) {
        prefetch(self.address);
        self.address = self.address.wrapping_add(steps * self.step);
    }
}

/// Packed weights from some column and depth on.
#[derive(Clone, Copy)]
pub(crate) struct Panels<'a> {
    pub floats: Span<'a, f32>,
    /// From one panel to the next.
    pub pitch: usize,
}

impl Panels<'_> {
    #[inline(always)]
    pub(crate) fn skip(self, column: usize, depth: usize) -> Self {
        Self {
            floats: self.floats.skip(self.place(column) + depth * PANEL),
            ..self
        }
    }

    #[inline(always)]
    pub(crate) fn place(self, column: usize) -> usize {
        (column / PANEL)
            .saturating_mul(self.pitch)
            .saturating_add(column % PANEL)
    }
}

/// The weights of one tile's columns, down to some depth.
#[derive(Clone, Copy)]
pub(crate) struct Columns<'a, S, const WIDTH: usize> {
    simd: S,
    /// Each holds a vector at `k * PANEL`, for every `k` below `depth`.
    vectors: [Span<'a, f32>; WIDTH],
    depth: usize,
}

impl<'a, S: Simd, const WIDTH: usize> Columns<'a, S, WIDTH> {
    #[inline(always)]
    pub(crate) fn new(simd: S, weights: Panels<'a>, left: usize, depth: usize) -> Self {
        let mut vectors = [weights.floats; WIDTH];
        if let Some(last) = depth.checked_sub(1) {
            let length = last.saturating_mul(PANEL).saturating_add(lanes::<S>());
            for (vector, span) in vectors.iter_mut().enumerate() {
                *span = span.slice(weights.place(left + vector * lanes::<S>()), length);
            }
        }
        Self {
            simd,
            vectors,
            depth,
        }
    }

    /// `sums[line][column] += lines[line][k] * weights[first + k][column]`, for each `k` in turn.
    #[inline(always)]
    pub(crate) fn accumulate<const HEIGHT: usize>(
        &self,
        sums: &mut [[Vector<S>; WIDTH]; HEIGHT],
        lines: [Span<'_, f32>; HEIGHT],
        first: usize,
        ahead: &mut Prefetch,
    ) {
        let (depth, mut starts) = (lines[0].len(), [lines[0].as_ptr(); HEIGHT]);
        for (start, line) in starts.iter_mut().zip(lines) {
            *start = line.slice(0, depth).as_ptr();
        }
        // SAFETY: each line has just been shown to be that long.
        unsafe { self.accumulate_unchecked(sums, (starts, 1), [first, depth], ahead) }
    }

    /// Likewise, for `depth` elements of each line that lie `stride` apart.
    ///
    /// # Safety
    ///
    /// Those elements must be valid for unaligned reads.
    #[inline(always)]
    pub(super) unsafe fn accumulate_unchecked<const HEIGHT: usize>(
        &self,
        sums: &mut [[Vector<S>; WIDTH]; HEIGHT],
        lines: ([*const f32; HEIGHT], usize),
        [first, depth]: [usize; 2],
        ahead: &mut Prefetch,
    ) {
        assert!(first <= self.depth && depth <= self.depth - first);
        let unroll = const { unroll::<S>(HEIGHT, WIDTH) };
        for turn in 0..depth / unroll {
            ahead.skip(unroll);
            for k in 0..unroll {
                // SAFETY: the step is below `depth`.
                unsafe { self.step(sums, lines, first, turn * unroll + k) };
            }
        }
        if const { self::unroll::<S>(HEIGHT, WIDTH) > 1 } {
            for k in depth / unroll * unroll..depth {
                // SAFETY: likewise.
                unsafe { self.step(sums, lines, first, k) };
            }
        }
    }

    /// # Safety
    ///
    /// `k` must be below the depth.
    #[inline(always)]
    pub(crate) unsafe fn line(&self, k: usize) -> [Vector<S>; WIDTH] {
        let mut weights = [splat(self.simd, 0.0); WIDTH];
        for (weight, span) in weights.iter_mut().zip(self.vectors) {
            // SAFETY: by the caller's promise.
            *weight = unsafe { load_unchecked(self.simd, span, k * PANEL) };
        }
        weights
    }

    /// # Safety
    ///
    /// `first + k` must be below the depth, and each line must be readable at `k * stride`.
    #[inline(always)]
    unsafe fn step<const HEIGHT: usize>(
        &self,
        sums: &mut [[Vector<S>; WIDTH]; HEIGHT],
        (lines, stride): ([*const f32; HEIGHT], usize),
        first: usize,
        k: usize,
    ) {
        // SAFETY: by the caller's promise.
        let weights = unsafe { self.line(first + k) };
        // A lone line uses each weight once, and so waits on memory.
        for (vector, span) in self.vectors.iter().enumerate() {
            if HEIGHT == 1 && (vector * lanes::<S>()).is_multiple_of(PANEL) {
                prefetch(span.as_ptr().wrapping_add((first + k) * PANEL).addr() + LEAD_BYTES);
            }
        }
        for line in 0..HEIGHT {
            // SAFETY: likewise.
            let element = splat(self.simd, unsafe {
                lines[line].add(k * stride).read_unaligned()
            });
            for vector in 0..WIDTH {
                sums[line][vector] = element.mul_add(weights[vector], sums[line][vector]);
            }
        }
    }
}

/// Calls a function with the vectors that cover some columns as its last generic argument.
macro_rules! with_width {
    ($columns:expr, $function:ident::<$simd:ty, $height:tt, _>$arguments:tt) => {
        match $columns.div_ceil($crate::vector::lanes::<$simd>()) {
            1 => $function::<$simd, $height, 1>$arguments,
            2 => $function::<$simd, $height, 2>$arguments,
            vectors => {
                if const { $crate::gemm::micro::most_vectors::<$simd>() == 2 } {
                    unreachable!("wider than a tile")
                } else if vectors == 3 {
                    $function::<$simd, $height, 3>$arguments
                } else {
                    $function::<$simd, $height, 4>$arguments
                }
            }
        }
    };
}
pub(crate) use with_width;
