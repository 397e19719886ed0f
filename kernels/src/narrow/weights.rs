//! Reading one panel of narrow weights as floats.

use fearless_simd::{prelude::*, u32x16};
use tightfit_core::internal::{Call, Encoding, NarrowMatMul, PANEL, Span, SpanMut};

use crate::{
    gemm::micro::{LEAD_BYTES, Prefetch},
    halves::from_halves,
    vector::prefetch,
    wide::{self, Floats, Integers},
};

/// Separate sums hide the latency of a multiply-add.
const CHAINS: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct Panel<'a> {
    params: &'a NarrowMatMul,
    weights: Span<'a, u8>,
    scales: Span<'a, [f32; PANEL]>,
    zeros: Span<'a, [u8; PANEL]>,
}

/// Lines a line of the data up for [`Panel::times`]. A weight is used where it lies in its word,
/// which saves a shift, so the element that it meets is divided by the same power of two.
pub(super) fn stage(params: &NarrowMatMul, line: Span<'_, f32>, staged: &mut [f32]) {
    let (elements, totals) = staged.split_at_mut(staged.len() - params.blocks());
    SpanMut::new(elements).copy_from(line);
    elements[line.len()..].fill(0.0);
    let bits = match params.encoding {
        Encoding::Nibbles => 4,
        Encoding::Bytes => 8,
        Encoding::Halves => return,
    };
    let factors: [f32; NarrowMatMul::LEAST_BLOCK] = core::array::from_fn(|at| {
        let shift = at * bits % 32;
        if shift + bits == 32 {
            1.0
        } else {
            1.0 / (1u32 << shift) as f32
        }
    });
    for (block, total) in elements.chunks_mut(params.block as usize).zip(totals) {
        let mut partial = [0.0; NarrowMatMul::LEAST_BLOCK];
        for group in block.as_chunks_mut::<{ NarrowMatMul::LEAST_BLOCK }>().0 {
            for ((element, sum), factor) in group.iter_mut().zip(&mut partial).zip(factors) {
                *sum += *element;
                *element *= factor;
            }
        }
        *total = partial.iter().sum();
    }
}

impl<'a> Panel<'a> {
    pub(super) fn new(params: &'a NarrowMatMul, call: &Call<'a>, index: usize) -> Self {
        let line = |input: usize| {
            call.inputs.get(input).map_or(Span::new(&[]), |input| {
                let size = input.view.dtype.size();
                input.bytes.slice(
                    input.view.offset(&[index]) * size,
                    input.view.line_length() * size,
                )
            })
        };
        Self {
            params,
            weights: line(1),
            scales: line(params.scales_input()).cast(),
            zeros: line(params.scales_input() + 1).cast(),
        }
    }

    /// The products of a [staged](stage) line with each column.
    #[inline(always)]
    pub(super) fn times<S: Simd>(&self, simd: S, staged: &[f32]) -> Floats<S> {
        match self.params.encoding {
            Encoding::Nibbles => self.integers_times::<S, 8>(simd, staged),
            Encoding::Bytes => self.integers_times::<S, 4>(simd, staged),
            Encoding::Halves => self.halves_times(simd, staged),
        }
    }

    /// Fills `floats` with the weights from depth `first` on, as far as there are any. Both are
    /// whole numbers of words.
    #[inline(always)]
    pub(super) fn widen<S: Simd>(&self, simd: S, first: usize, floats: &mut [[f32; PANEL]]) {
        match self.params.encoding {
            Encoding::Nibbles => self.widen_integers::<S, 8>(simd, first, floats),
            Encoding::Bytes => self.widen_integers::<S, 4>(simd, first, floats),
            Encoding::Halves => {
                for (at, line) in (first..self.params.depth as usize).zip(floats) {
                    prefetch(
                        self.weights.addresses().start
                            + at * size_of::<[u16; PANEL]>()
                            + LEAD_BYTES,
                    );
                    *line = from_halves(simd, self.weights.cast().get(at)).to_array();
                }
            }
        }
    }

    #[inline(always)]
    fn prefetch(&self) -> Prefetch {
        Prefetch {
            address: self.weights.addresses().start + LEAD_BYTES,
            step: size_of::<[u32; PANEL]>(),
        }
    }

    /// The scales and zero points of a block.
    #[inline(always)]
    fn block<S: Simd>(&self, simd: S, block: usize, bits: usize) -> (Floats<S>, Floats<S>) {
        let zeros = if self.params.has_zeros {
            Integers::load_array(simd, wide::widen(self.zeros.get(block))).to_float()
        } else {
            Floats::splat(simd, (1 << (bits - 1)) as f32)
        };
        (Floats::load_array(simd, self.scales.get(block)), zeros)
    }

    #[inline(always)]
    fn integers_times<S: Simd, const IN_WORD: usize>(&self, simd: S, staged: &[f32]) -> Floats<S> {
        let (words, bits) = (self.weights.cast::<[u32; PANEL]>(), 32 / IN_WORD);
        let (elements, totals) = staged.split_at(staged.len() - self.scales.len());
        let groups = &elements.as_chunks::<IN_WORD>().0[..words.len()];
        let (mut result, mut ahead, mut next) = (Floats::splat(simd, 0.0), self.prefetch(), 0);
        for (block, groups) in groups
            .chunks(self.params.block as usize / IN_WORD)
            .enumerate()
        {
            let (scales, zeros) = self.block(simd, block, bits);
            let mut sums = [Floats::splat(simd, 0.0); CHAINS];
            sums[0] = zeros * -totals[block];
            for group in groups {
                ahead.next();
                let word = u32x16::load_array(simd, words.get(next));
                next += 1;
                for (at, &element) in group.iter().enumerate() {
                    // The highest is shifted after all, since its top bit would be a sign.
                    let field = if at + 1 == IN_WORD {
                        word >> (32 - bits as u32)
                    } else {
                        word & (((1u32 << bits) - 1) << (at * bits))
                    };
                    let weights: Floats<S> = field.bitcast::<Integers<S>>().to_float();
                    sums[at % CHAINS] = weights.mul_add(element, sums[at % CHAINS]);
                }
            }
            result = ((sums[0] + sums[1]) + (sums[2] + sums[3])).mul_add(scales, result);
        }
        result
    }

    #[inline(always)]
    fn halves_times<S: Simd>(&self, simd: S, staged: &[f32]) -> Floats<S> {
        let (groups, rest) = staged[..self.params.depth as usize].as_chunks::<CHAINS>();
        let lines = self.weights.cast::<[u16; PANEL]>();
        let (mut sums, mut ahead) = ([Floats::splat(simd, 0.0); CHAINS], self.prefetch());
        for (index, group) in groups.iter().enumerate() {
            ahead.next();
            ahead.next();
            let halves = lines.slice(index * CHAINS, CHAINS);
            for at in 0..CHAINS {
                sums[at] = from_halves(simd, halves.get(at)).mul_add(group[at], sums[at]);
            }
        }
        for (at, &element) in (groups.len() * CHAINS..).zip(rest) {
            sums[0] = from_halves(simd, lines.get(at)).mul_add(element, sums[0]);
        }
        (sums[0] + sums[1]) + (sums[2] + sums[3])
    }

    #[inline(always)]
    fn widen_integers<S: Simd, const IN_WORD: usize>(
        &self,
        simd: S,
        first: usize,
        floats: &mut [[f32; PANEL]],
    ) {
        let (words, bits) = (self.weights.cast::<[u32; PANEL]>(), 32 / IN_WORD);
        let per_block = self.params.block as usize / IN_WORD;
        let (mut block, mut used) = (first / IN_WORD / per_block, first / IN_WORD % per_block);
        let (mut scales, mut zeros) = self.block(simd, block, bits);
        for (index, lines) in
            (first / IN_WORD..words.len()).zip(floats.as_chunks_mut::<IN_WORD>().0)
        {
            prefetch(
                self.weights.addresses().start + index * size_of::<[u32; PANEL]>() + LEAD_BYTES,
            );
            if used == per_block {
                (block, used) = (block + 1, 0);
                (scales, zeros) = self.block(simd, block, bits);
            }
            used += 1;
            let mut word = u32x16::load_array(simd, words.get(index));
            for line in lines {
                let weights: Floats<S> = (word & ((1u32 << bits) - 1))
                    .bitcast::<Integers<S>>()
                    .to_float();
                *line = ((weights - zeros) * scales).to_array();
                word >>= bits as u32;
            }
        }
    }
}
