//! Sums of products of bytes with AVX-512 VNNI, which sums in 32 bits and so never saturates.

use core::arch::x86_64::*;

use bytemuck::cast;
use fearless_simd::{Avx512, kernel};
use tightfit_core::internal::{Narrowing, PANEL, Staging};

use super::tile_lines;
use crate::{
    gemm::micro::Prefetch,
    quantised::staged::{BUNDLE, LineSums, Patches, Weights},
};

/// With four panels, the sums take 24 of the 32 registers, and there is less than half a load for
/// each product.
const TALLEST: usize = 6;

type Tile = fn(Avx512, Patches<'_>, usize, &[Weights<'_>], &mut [LineSums], &mut Prefetch);

pub(in crate::quantised) fn multiply(
    avx512: Avx512,
    patches: Patches<'_>,
    panels: &[Weights<'_>],
    sums: &mut [LineSums],
    ahead: &mut Prefetch,
) {
    let middle = if sums.len() > TALLEST {
        sums.len() / 2
    } else {
        0
    };
    let (upper, lower) = sums.split_at_mut(middle);
    for (first, sums) in [(0, upper), (middle, lower)] {
        let tile = match sums.len() {
            0 => continue,
            1 => of_width::<1>(panels.len()),
            2 => of_width::<2>(panels.len()),
            3 => of_width::<3>(panels.len()),
            4 => of_width::<4>(panels.len()),
            5 => of_width::<5>(panels.len()),
            _ => of_width::<TALLEST>(panels.len()),
        };
        tile(avx512, patches, first, panels, sums, ahead);
    }
}

#[inline(always)]
fn of_width<const HEIGHT: usize>(panels: usize) -> Tile {
    const { assert!(Staging::TILE <= 2 * TALLEST) };
    match panels {
        1 => tile::<HEIGHT, 1>,
        2 => tile::<HEIGHT, 2>,
        3 => tile::<HEIGHT, 3>,
        _ => tile::<HEIGHT, BUNDLE>,
    }
}

kernel!(
    #[inline]
    fn tile<const HEIGHT: usize, const WIDTH: usize>(
        _avx512: Avx512,
        patches: Patches<'_>,
        first: usize,
        panels: &[Weights<'_>],
        results: &mut [LineSums],
        prefetch: &mut Prefetch,
    ) {
        let count = panels[0].quads.len();
        let mut columns = [panels[0].quads.cast::<__m512i>(); WIDTH];
        for (column, panel) in columns.iter_mut().zip(&panels[..WIDTH]) {
            *column = panel.quads.cast().slice(0, count);
        }
        let lines = tile_lines::<HEIGHT>(patches, first, count);
        let mut sums = [[_mm512_setzero_si512(); WIDTH]; HEIGHT];
        // Each half of a tile takes its own turn through the quads.
        let mut ahead = Prefetch {
            step: prefetch.step / 2,
            ..*prefetch
        };
        for quad in 0..count {
            ahead.next();
            let mut weights = [_mm512_setzero_si512(); WIDTH];
            for (weights, column) in weights.iter_mut().zip(columns) {
                *weights = column.get(quad);
            }
            for line in 0..HEIGHT {
                let inputs = _mm512_set1_epi32(lines[line].get(quad));
                for (sum, weights) in sums[line].iter_mut().zip(weights) {
                    *sum = _mm512_dpbusd_epi32(*sum, inputs, weights);
                }
            }
        }
        prefetch.address = ahead.address;
        for (results, sums) in results[..HEIGHT].iter_mut().zip(sums) {
            for (result, sum) in results.iter_mut().zip(sums) {
                *result = cast(sum);
            }
        }
    }
);

kernel!(
    #[inline(always)]
    pub(super) fn doubling_high_products(
        _avx512: Avx512,
        a: [i32; PANEL],
        b: [i32; PANEL],
    ) -> [i32; PANEL] {
        let (a, b, half) = (cast(a), cast(b), _mm512_set1_epi64(1 << 30));
        let even = _mm512_add_epi64(_mm512_mul_epi32(a, b), half);
        let odd = _mm512_mul_epi32(_mm512_srli_epi64::<32>(a), _mm512_srli_epi64::<32>(b));
        let odd = _mm512_slli_epi64::<1>(_mm512_add_epi64(odd, half));
        cast(_mm512_mask_blend_epi32(
            0xaaaa,
            _mm512_srli_epi64::<31>(even),
            odd,
        ))
    }
);

kernel!(
    #[inline(always)]
    pub(super) fn rounded_line(
        _avx512: Avx512,
        floats: [[f32; PANEL]; BUNDLE],
        narrowing: Narrowing,
    ) -> [u8; Staging::COLUMNS] {
        let Narrowing { zero, low, high } = narrowing;
        let high = _mm512_set1_ps(high.wrapping_sub(zero) as f32);
        let mut words = [_mm512_setzero_si512(); 2];
        for (half, words) in words.iter_mut().enumerate() {
            let first = _mm512_cvtps_epi32(_mm512_min_ps(high, cast(floats[2 * half])));
            let second = _mm512_cvtps_epi32(_mm512_min_ps(high, cast(floats[2 * half + 1])));
            *words = _mm512_adds_epi16(
                _mm512_packs_epi32(first, second),
                _mm512_set1_epi16(zero as i16),
            );
        }
        let bytes = _mm512_max_epi8(
            _mm512_packs_epi16(words[0], words[1]),
            _mm512_set1_epi8(low as i8),
        );
        // Packing works within each quarter of a register.
        let order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
        cast(_mm512_permutexvar_epi32(order, bytes))
    }
);
