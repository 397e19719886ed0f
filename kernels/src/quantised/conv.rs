//! Quantised convolution, in any packing and without scratch. A unit is one output pixel.

use core::ops::Range;

use fearless_simd::Simd;
use tightfit_core::{
    Fault,
    internal::{Call, QuantisedConv, Span, TaskScratch, Work},
};

use super::{
    panel::{Panel, Sums},
    staged,
    taps::{self, Taps},
};
use crate::kernel::Kernel;

/// The packing that suits a processor without vectors: each input feeds four sums in registers.
const SCALAR_PACKING: (u8, u8) = (4, 1);

impl Kernel for QuantisedConv {
    const MOST_INPUTS: usize = 2;
    const TAKES_AVX512: bool = true;

    fn work(&self, call: &Call<'_>) -> Work {
        match staged::conv::product(self, call) {
            Some(product) => product.work(),
            None => taps::work(call, self.patch()),
        }
    }

    fn compute<S: Simd>(
        &self,
        simd: S,
        call: &Call<'_>,
        units: Range<usize>,
        scratch: TaskScratch<'_>,
    ) -> Result<(), Fault> {
        if let Some(product) = staged::conv::product(self, call) {
            return staged::conv::compute(simd, self, &product, units, scratch);
        }
        let taps = Taps::new(&self.window, self.transposed, call);
        for pixel in taps::pixels(call, units) {
            for panel in Panel::all(&self.panels, call) {
                let (mut sums, mut done) = (Sums::default(), 0);
                taps.for_each(pixel, |channels| {
                    add_tap(self, &panel, done, channels, &mut sums);
                    done += self.depth as usize;
                });
                panel.finish(&sums, call, call.output.view.offset(&pixel));
            }
        }
        Ok(())
    }

    #[cfg(cortex)]
    #[inline(always)]
    fn compute_tuned(&self, call: &Call<'_>, scratch: &mut [u8]) -> Option<Result<(), Fault>> {
        Some(super::cortex::convolve(self, call, scratch))
    }
}

/// Reads weights byte by byte: without unaligned loads, a word would be built and taken apart again.
#[inline(always)]
fn add_to_four(sums: &mut Sums, mut weights: Span<'_, i8>, inputs: impl Iterator<Item = i8>) {
    let mut four = [sums[0], sums[1], sums[2], sums[3]];
    for x in inputs {
        let own = weights.slice(0, 4);
        for (column, sum) in four.iter_mut().enumerate() {
            *sum = sum.wrapping_add(i32::from(x) * i32::from(own.get(column)));
        }
        weights = weights.skip(4);
    }
    sums[..4].copy_from_slice(&four);
}

/// Adds the products of one tap, whose weights start at number `done`.
fn add_tap(
    conv: &QuantisedConv,
    panel: &Panel<'_>,
    done: usize,
    channels: Option<Span<'_, i8>>,
    sums: &mut Sums,
) {
    let (panels, depth) = (&conv.panels, conv.depth as usize);
    if (panels.columns, panels.run) == SCALAR_PACKING {
        let weights = panel.weights.slice(4 * done, 4 * depth);
        return match channels {
            Some(channels) => add_to_four(
                sums,
                weights,
                (0..channels.len()).map(|at| channels.get(at)),
            ),
            None => add_to_four(sums, weights, (0..depth).map(|_| panels.input_zero)),
        };
    }
    for channel in 0..depth {
        let x = i32::from(channels.map_or(panels.input_zero, |channels| channels.get(channel)));
        let place = panel.place(done + channel);
        for (column, sum) in sums[..panel.count].iter_mut().enumerate() {
            let weight = panel.weights.get(place + column * usize::from(panels.run));
            *sum = sum.wrapping_add(x * i32::from(weight));
        }
    }
}
