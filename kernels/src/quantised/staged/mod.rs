//! The engine under a host's integer products and convolutions.
//!
//! The inputs of a block of output lines are lined up in scratch as unsigned bytes, which is what
//! the processors' instructions take. A unit is one block times a bundle of four panels of weights.

pub(super) mod conv;
mod patches;

use core::ops::Range;

use bytemuck::{Pod, Zeroable};
use fearless_simd::Simd;
use tightfit_core::{
    DType, Fault,
    internal::{Call, Lines, PANEL, QUAD, Span, Staging, Summary, Window, Work},
};

use self::patches::Source;
use crate::{
    gemm::{
        blocks_of, even_part,
        micro::{LINE_BYTES, Prefetch},
    },
    vector::prefetch,
};

const TILE: usize = Staging::TILE;
pub(crate) const BUNDLE: usize = Staging::COLUMNS / PANEL;

/// One quad of each column of a panel.
pub(super) type Quads = [[i8; QUAD]; PANEL];
pub(crate) type LineSums = [[i32; PANEL]; BUNDLE];

#[derive(Clone, Copy)]
pub(crate) enum Format {
    /// With whether the sum of each line's inputs is wanted.
    Summarised { totals: bool },
    /// The weights follow a head of this many bytes. Nothing records their sums, so each block has
    /// one more line, of zeros, whose sums are what making the inputs unsigned has added.
    Headed(usize),
}

/// Where a line lies in the output and the residual, and the sum of its staged inputs.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct Place {
    pub output: u64,
    pub residual: u64,
    pub total: u64,
}

/// Aligned, or each of its vectors would straddle two lines of the cache.
#[repr(align(64))]
struct TileSums([LineSums; TILE]);

/// One unit, whose raw sums are formed a tile at a time. The processor can then finish one tile
/// while it multiplies the next, on units that would otherwise be idle.
pub(crate) struct Unit<'a> {
    /// The last is repeated, if the columns fill fewer.
    pub panels: [Span<'a, u8>; BUNDLE],
    pub columns: Range<usize>,
    weights: [Weights<'a>; BUNDLE],
    /// Of the lines that are still to do, like `places`.
    patches: Patches<'a>,
    places: &'a [Place],
    sums: &'a mut [LineSums; TILE],
    ahead: Prefetch,
    /// The addresses of the first column in the output and the residual, and an element's size.
    touched: ([usize; 2], usize),
}

impl<'a> Unit<'a> {
    /// The panels that have columns.
    pub(crate) fn parts(&self) -> usize {
        self.columns.len().div_ceil(PANEL)
    }

    #[inline(always)]
    pub(crate) fn next_tile<S: Simd>(&mut self, simd: S) -> Option<(&[LineSums], &[Place])> {
        // A low tile is slow, so the last two share what is left.
        let height = match self.places.len() {
            0 => return None,
            left @ ..=TILE => left,
            left if left < TILE + 4 => 8,
            _ => TILE,
        };
        let places = self.places.split_off(..height)?;
        let ([output, residual], size) = self.touched;
        for column in (0..self.columns.len() * size).step_by(LINE_BYTES) {
            for place in places {
                prefetch(output + place.output as usize * size + column);
                prefetch(residual + place.residual as usize * size + column);
            }
        }
        let (parts, sums) = (self.parts(), &mut self.sums[..places.len()]);
        multiply(
            simd,
            self.patches,
            &self.weights[..parts],
            sums,
            &mut self.ahead,
        );
        self.patches.quads = self.patches.quads.skip(places.len() * self.patches.pitch);
        Some((sums, places))
    }

    /// The sums of the line of zeros that follows the others in the [headed](Format::Headed) format.
    fn excess<S: Simd>(&mut self, simd: S) -> LineSums {
        let patches = Patches {
            quads: self
                .patches
                .quads
                .skip(self.places.len() * self.patches.pitch),
            ..self.patches
        };
        let (mut sums, mut ahead) = ([self.sums[0]], self.ahead);
        multiply(
            simd,
            patches,
            &self.weights[..self.parts()],
            &mut sums,
            &mut ahead,
        );
        sums[0]
    }

    /// Where each line's columns start in the output.
    pub(crate) fn starts(&self) -> impl Iterator<Item = usize> + Clone + use<'a> {
        let first = self.columns.start;
        self.places
            .iter()
            .map(move |place| place.output as usize + first)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Weights<'a> {
    pub quads: Span<'a, Quads>,
    /// The bits of a [`Summary`], or none at all.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    pub proofs: Span<'a, u64>,
}

/// Lines of unsigned bytes, a whole number of quads apart.
#[derive(Clone, Copy)]
pub(super) struct Patches<'a> {
    pub quads: Span<'a, [u8; QUAD]>,
    pub pitch: usize,
}

pub(crate) struct Product<'a> {
    pub call: &'a Call<'a>,
    pub window: Option<&'a Window>,
    pub transposed: bool,
    pub staging: Staging,
    /// The most output lines in a block.
    pub block: usize,
    pub residual: Option<usize>,
    pub format: Format,
}

struct Split {
    lines: Lines,
    /// The lines that share one matrix of weights.
    group_lines: usize,
    /// Blocks are whole numbers of this many lines.
    grain: usize,
    /// In each group.
    blocks: usize,
    bundles: usize,
}

impl Split {
    /// The numbers of a block's lines.
    fn block(&self, block: usize) -> Range<usize> {
        let first = block / self.blocks * self.group_lines;
        let grains = self.group_lines.div_ceil(self.grain);
        let part = even_part(grains, self.blocks, block % self.blocks);
        first + part.start * self.grain..first + self.group_lines.min(part.end * self.grain)
    }
}

impl<'a> Product<'a> {
    /// Exclusive-oring with it makes the data unsigned.
    pub(crate) fn flip(&self) -> u8 {
        if self.call.inputs[0].view.dtype == DType::I8 {
            0x80
        } else {
            0
        }
    }

    fn group_rank(&self) -> usize {
        self.call.inputs[1].view.rank() - 2
    }

    fn split(&self) -> Split {
        let lines = self.call.lines();
        let group_lines: usize = lines.counts()[self.group_rank()..].iter().product();
        let grain = self.block.min(TILE);
        Split {
            lines,
            group_lines,
            grain,
            blocks: group_lines.div_ceil(grain).div_ceil(self.block / grain),
            bundles: self
                .call
                .output
                .view
                .line_length()
                .div_ceil(Staging::COLUMNS),
        }
    }

    pub(crate) fn work(&self) -> Work {
        let split = self.split();
        let lines = split.lines.count();
        Work {
            units: lines / split.group_lines * split.blocks * split.bundles,
            cycles: (lines as u64 * split.bundles as u64)
                .saturating_mul(self.staging.patch as u64 + 32),
        }
    }

    /// Hands each unit to `finish`. The padding reads the unsigned `zero`. The scratch still holds
    /// the block of its last unit.
    pub(crate) fn run<S: Simd>(
        &self,
        simd: S,
        zero: u8,
        units: Range<usize>,
        (scratch, last_unit): (&mut [u8], Option<usize>),
        finish: &dyn Fn(Unit<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let (split, source, pitch) = (self.split(), Source::new(self, zero), self.staging.pitch());
        let spare = usize::from(matches!(self.format, Format::Headed(_)));
        // The lines come first, where they are aligned.
        let staged_bytes = ((self.block + spare) * pitch).next_multiple_of(align_of::<Place>());
        let (staged, places) = scratch.split_at_mut(staged_bytes);
        let mut sums = TileSums([[[0; PANEL]; BUNDLE]; TILE]);
        let places: &mut [Place] =
            bytemuck::cast_slice_mut(&mut places[..self.block * size_of::<Place>()]);
        let mut staged_block = last_unit.map(|unit| unit / split.bundles);
        for (block, bundles) in blocks_of(units, split.bundles) {
            let lines = split.block(block);
            let places = &mut places[..lines.len()];
            if staged_block.replace(block) != Some(block) {
                simd.vectorize(
                    #[inline(always)]
                    || source.stage(&split.lines, lines.start, places, staged),
                );
                staged[lines.len() * pitch..][..spare * pitch].fill(0x80);
            }
            let patches = Patches {
                quads: Span::new(staged).cast(),
                pitch: pitch / QUAD,
            };
            let group = &split.lines.index(lines.start)[..self.group_rank()];
            for first in bundles.map(|bundle| bundle * Staging::COLUMNS) {
                let columns = first
                    ..self
                        .call
                        .output
                        .view
                        .line_length()
                        .min(first + Staging::COLUMNS);
                let panels: [_; BUNDLE] = core::array::from_fn(|part| {
                    self.panel(group, (first + part * PANEL).min(columns.end - 1) / PANEL)
                });
                let weights = panels.map(|panel| self.weights(panel));
                let (output, size) = (self.call.output, self.call.output.view.dtype.size());
                let residual = self
                    .residual
                    .map_or(*output.bytes, |input| self.call.inputs[input].bytes);
                finish(Unit {
                    panels,
                    columns,
                    weights,
                    patches,
                    places,
                    sums: &mut sums.0,
                    // What follows the panels comes a little with each tile.
                    ahead: Prefetch {
                        address: panels[BUNDLE - 1].addresses().end,
                        step: size_of::<[Quads; BUNDLE]>().div_ceil((lines.len() / TILE).max(2))
                            + 2,
                    },
                    touched: (
                        [*output.bytes, residual]
                            .map(|bytes| bytes.addresses().start + first * size),
                        size,
                    ),
                })?;
            }
        }
        Ok(())
    }

    fn panel(&self, group: &[usize], panel: usize) -> Span<'a, u8> {
        let packed = self.call.inputs[1];
        let start = packed.view.offset(group) + panel * packed.view.strides[group.len()];
        packed.bytes.slice(start, packed.view.line_length())
    }

    fn weights(&self, panel: Span<'a, u8>) -> Weights<'a> {
        let bytes = self.staging.patch.div_ceil(QUAD) * size_of::<Quads>();
        let (start, proofs) = match self.format {
            Format::Summarised { .. } => (0, bytes + size_of::<Summary>()),
            Format::Headed(head) => (head, panel.len()),
        };
        Weights {
            quads: panel.slice(start, bytes).cast(),
            proofs: panel.skip(proofs).cast(),
        }
    }
}

/// The sums of as many lines as `sums` holds, with up to a bundle of panels.
#[cfg_attr(
    not(any(target_arch = "x86_64", target_arch = "aarch64")),
    expect(unused_variables)
)]
#[inline(never)]
fn multiply<S: Simd>(
    simd: S,
    patches: Patches<'_>,
    panels: &[Weights<'_>],
    sums: &mut [LineSums],
    ahead: &mut Prefetch,
) {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx512) = simd.level().as_avx512() {
        return super::x86::avx512::multiply(avx512, patches, panels, sums, ahead);
    } else if let Some(avx2) = simd.level().as_avx2() {
        return super::x86::avx2::multiply(avx2, patches, panels, sums, ahead);
    }
    #[cfg(target_arch = "aarch64")]
    if !simd.level().is_fallback() && super::dotprod::multiply(patches, panels, sums, ahead) {
        return;
    }
    for (line, sums) in sums.iter_mut().enumerate() {
        for (sums, panel) in sums.iter_mut().zip(panels) {
            *sums = portable_sums(
                patches.quads.slice(line * patches.pitch, panel.quads.len()),
                panel.quads,
            );
        }
    }
}

fn portable_sums(patch: Span<'_, [u8; QUAD]>, panel: Span<'_, Quads>) -> [i32; PANEL] {
    let mut sums = [0i32; PANEL];
    for quad in 0..panel.len() {
        let inputs = patch.get(quad);
        for (sum, weights) in sums.iter_mut().zip(panel.get(quad)) {
            for (input, weight) in inputs.into_iter().zip(weights) {
                *sum = sum.wrapping_add(i32::from(input) * i32::from(weight));
            }
        }
    }
    sums
}
