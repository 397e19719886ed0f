//! Sums of products of bytes with AVX2.
//!
//! Its instruction for bytes saturates at 16 bits, so it is used only on the quads that packing has
//! proved safe. The others are widened first, which takes nearly twice as long.

use core::arch::x86_64::*;

use bytemuck::cast;
use fearless_simd::{Avx2, kernel};
use tightfit_core::internal::{Narrowing, PANEL, Span, Staging};

use super::tile_lines;
use crate::{
    gemm::micro::Prefetch,
    quantised::staged::{BUNDLE, LineSums, Patches, Weights},
};

/// Its sums take half of the registers.
const TALLEST: usize = 4;
/// The quads whose proofs are read at once.
const WORD: usize = u64::BITS as usize;

/// Four bytes for each column of a panel.
type Line = [__m256i; 2];

pub(in crate::quantised) fn multiply(
    avx2: Avx2,
    patches: Patches<'_>,
    panels: &[Weights<'_>],
    sums: &mut [LineSums],
    ahead: &mut Prefetch,
) {
    for (part, &panel) in panels.iter().enumerate() {
        let is_safe = (0..panel.quads.len().div_ceil(WORD)).all(|word| proofs(panel, word)[1] == 0);
        for (index, sums) in sums.chunks_mut(TALLEST).enumerate() {
            let kernel = match (is_safe, sums.len()) {
                (true, 1) => tile::<1, true>,
                (true, 2) => tile::<2, true>,
                (true, 3) => tile::<3, true>,
                (true, _) => tile::<TALLEST, true>,
                (false, 1) => tile::<1, false>,
                (false, 2) => tile::<2, false>,
                (false, 3) => tile::<3, false>,
                (false, _) => tile::<TALLEST, false>,
            };
            kernel(avx2, patches, index * TALLEST, panel, (sums, part), ahead);
        }
    }
}

/// The bits of the quads in one word that are proved safe, and of those that are not.
#[inline(always)]
fn proofs(panel: Weights<'_>, word: usize) -> [u64; 2] {
    let all = u64::MAX >> (WORD - WORD.min(panel.quads.len() - word * WORD));
    let proved = if panel.proofs.is_empty() {
        0
    } else {
        panel.proofs.get(word)
    };
    [all & proved, all & !proved]
}

kernel!(
    fn tile<const HEIGHT: usize, const IS_SAFE: bool>(
        avx2: Avx2,
        patches: Patches<'_>,
        first: usize,
        panel: Weights<'_>,
        results: (&mut [LineSums], usize),
        prefetch: &mut Prefetch,
    ) {
        let quads = panel.quads.cast::<Line>();
        let lines = tile_lines::<HEIGHT>(patches, first, quads.len());
        // Each panel and third of a tile takes its own turn through the quads.
        let step = prefetch.step.div_ceil(12);
        let (mut sums, mut ahead) = (
            [[_mm256_setzero_si256(); 2]; HEIGHT],
            Prefetch { step, ..*prefetch },
        );
        if IS_SAFE {
            for quad in 0..quads.len() {
                ahead.next();
                add_bytes(avx2, &mut sums, &lines, quads, quad);
            }
        } else {
            for word in 0..quads.len().div_ceil(WORD) {
                let [safe, others] = proofs(panel, word);
                for bit in Bits(safe) {
                    ahead.next();
                    add_bytes(avx2, &mut sums, &lines, quads, word * WORD + bit);
                }
                for bit in Bits(others) {
                    ahead.next();
                    add_widened(avx2, &mut sums, &lines, quads, word * WORD + bit);
                }
            }
        }
        prefetch.address = ahead.address;
        let (results, part) = results;
        for line in 0..HEIGHT {
            results[line][part] = cast(sums[line]);
        }
    }
);

kernel!(
    #[inline(always)]
    fn add_bytes<const HEIGHT: usize>(
        _avx2: Avx2,
        sums: &mut [Line; HEIGHT],
        lines: &[Span<'_, i32>; HEIGHT],
        quads: Span<'_, Line>,
        quad: usize,
    ) {
        let weights = quads.get(quad);
        for line in 0..HEIGHT {
            let inputs = _mm256_set1_epi32(lines[line].get(quad));
            for (sum, weights) in sums[line].iter_mut().zip(weights) {
                let pairs = _mm256_maddubs_epi16(inputs, weights);
                *sum = _mm256_add_epi32(*sum, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
            }
        }
    }
);

kernel!(
    #[inline(always)]
    fn add_widened<const HEIGHT: usize>(
        _avx2: Avx2,
        sums: &mut [Line; HEIGHT],
        lines: &[Span<'_, i32>; HEIGHT],
        quads: Span<'_, Line>,
        quad: usize,
    ) {
        let (mut even, mut odd) = (quads.get(quad), quads.get(quad));
        for half in 0..2 {
            even[half] = _mm256_srai_epi16::<8>(_mm256_slli_epi16::<8>(even[half]));
            odd[half] = _mm256_srai_epi16::<8>(odd[half]);
        }
        for line in 0..HEIGHT {
            let inputs = _mm256_set1_epi32(lines[line].get(quad));
            let low = _mm256_and_si256(inputs, _mm256_set1_epi16(0xff));
            let high = _mm256_srli_epi16::<8>(inputs);
            for (half, sum) in sums[line].iter_mut().enumerate() {
                *sum = _mm256_add_epi32(*sum, _mm256_madd_epi16(low, even[half]));
                *sum = _mm256_add_epi32(*sum, _mm256_madd_epi16(high, odd[half]));
            }
        }
    }
);

/// The positions of the set bits.
struct Bits(u64);

impl Iterator for Bits {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let lowest = (self.0 != 0).then_some(self.0.trailing_zeros() as usize);
        self.0 &= self.0.wrapping_sub(1);
        lowest
    }
}

kernel!(
    #[inline(always)]
    pub(super) fn doubling_high_products(
        _avx2: Avx2,
        a: [i32; PANEL],
        b: [i32; PANEL],
    ) -> [i32; PANEL] {
        let (mut results, factors): ([__m256i; 2], [__m256i; 2]) = (cast(a), cast(b));
        let half = _mm256_set1_epi64x(1 << 30);
        for (a, b) in results.iter_mut().zip(factors) {
            let even = _mm256_add_epi64(_mm256_mul_epi32(*a, b), half);
            let odd = _mm256_mul_epi32(_mm256_srli_epi64::<32>(*a), _mm256_srli_epi64::<32>(b));
            let odd = _mm256_slli_epi64::<1>(_mm256_add_epi64(odd, half));
            *a = _mm256_blend_epi32::<0xaa>(_mm256_srli_epi64::<31>(even), odd);
        }
        cast(results)
    }
);

kernel!(
    /// Adds the products of two taps, which are widened first and so cannot saturate.
    #[inline(always)]
    pub(in crate::quantised) fn add_pair(
        _avx2: Avx2,
        sums: [i32; PANEL],
        taps: [__m128i; 2],
        weights: [__m128i; 2],
    ) -> [i32; PANEL] {
        let mut sums: [__m256i; 2] = cast(sums);
        let inputs = [
            _mm_unpacklo_epi8(taps[0], taps[1]),
            _mm_unpackhi_epi8(taps[0], taps[1]),
        ];
        for half in 0..2 {
            let products = _mm256_madd_epi16(
                _mm256_cvtepi8_epi16(inputs[half]),
                _mm256_cvtepi8_epi16(weights[half]),
            );
            sums[half] = _mm256_add_epi32(sums[half], products);
        }
        cast(sums)
    }
);

kernel!(
    #[inline(always)]
    pub(super) fn rounded_line(
        _avx2: Avx2,
        floats: [[f32; PANEL]; BUNDLE],
        narrowing: Narrowing,
    ) -> [u8; Staging::COLUMNS] {
        let Narrowing { zero, low, high } = narrowing;
        let high = _mm256_set1_ps(high.wrapping_sub(zero) as f32);
        let mut words = [_mm256_setzero_si256(); BUNDLE];
        for (words, floats) in words.iter_mut().zip(floats) {
            let [first, second]: [__m256; 2] = cast(floats);
            let first = _mm256_cvtps_epi32(_mm256_min_ps(high, first));
            let second = _mm256_cvtps_epi32(_mm256_min_ps(high, second));
            *words = _mm256_adds_epi16(
                _mm256_packs_epi32(first, second),
                _mm256_set1_epi16(zero as i16),
            );
        }
        let mut halves = [_mm256_setzero_si256(); 2];
        for (half, bytes) in halves.iter_mut().enumerate() {
            let packed = _mm256_packs_epi16(words[2 * half], words[2 * half + 1]);
            let packed = _mm256_max_epi8(packed, _mm256_set1_epi8(low as i8));
            // Packing works within each half of a register.
            *bytes = _mm256_permutevar8x32_epi32(packed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
        }
        cast(halves)
    }
);
