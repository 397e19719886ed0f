//! The quantised kernels of x86-64. All of them give the portable kernels' integers.

pub(super) mod avx2;
pub(super) mod avx512;

use fearless_simd::prelude::*;
use tightfit_core::internal::{Narrowing, PANEL, Span, Staging};

use super::staged::{BUNDLE, Patches};
use crate::wide::Floats;

#[inline(always)]
pub(super) fn doubling_high_products<S: Simd>(
    simd: S,
    a: [i32; PANEL],
    b: [i32; PANEL],
) -> Option<[i32; PANEL]> {
    if let Some(token) = simd.level().as_avx512() {
        return Some(avx512::doubling_high_products(token, a, b));
    }
    Some(avx2::doubling_high_products(simd.level().as_avx2()?, a, b))
}

/// Rounds, and narrows to `int8`. NaN and what is too negative convert to the least `int32`, and
/// packing saturates, so only the upper limit is applied to the floats.
#[inline(always)]
pub(crate) fn rounded_line<S: Simd>(
    simd: S,
    line: [Floats<S>; BUNDLE],
    narrowing: Narrowing,
) -> Option<[u8; Staging::COLUMNS]> {
    let mut floats = [[0.0; PANEL]; BUNDLE];
    for part in 0..BUNDLE {
        floats[part] = line[part].to_array();
    }
    if let Some(token) = simd.level().as_avx512() {
        return Some(avx512::rounded_line(token, floats, narrowing));
    }
    Some(avx2::rounded_line(
        simd.level().as_avx2()?,
        floats,
        narrowing,
    ))
}

/// The patches of a tile that starts at line `first`.
#[inline(always)]
fn tile_lines<const HEIGHT: usize>(
    patches: Patches<'_>,
    first: usize,
    quads: usize,
) -> [Span<'_, i32>; HEIGHT] {
    let lines: [Span<'_, i32>; HEIGHT] =
        patches
            .quads
            .cast()
            .comb(first * patches.pitch, patches.pitch, quads);
    // Seeing that they are evenly spaced, the compiler would work each out anew on every turn.
    let mut lines = core::hint::black_box(lines);
    for line in &mut lines {
        *line = line.slice(0, quads);
    }
    lines
}
