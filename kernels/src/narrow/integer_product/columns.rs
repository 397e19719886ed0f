//! From raw sums to exact ones, and on to floats.

use fearless_simd::prelude::*;
use tightfit_core::internal::{IntegerProduct, PANEL, QUAD, Summary};

use crate::{
    quantised::staged::{BUNDLE, LineSums, Place, Product, Unit},
    wide::{self, Floats, Integers},
};

/// One panel of a unit, with what its columns have in common.
#[derive(Clone, Copy)]
pub(super) struct Columns<S: Simd> {
    /// The bias, and all that the data's zero point adds.
    offsets: Integers<S>,
    zeros: Integers<S>,
    is_asymmetric: bool,
    scales: Floats<S>,
    /// The epilogue's bias, which follows the scales.
    shifts: Floats<S>,
    is_shifted: bool,
}

impl<S: Simd> Columns<S> {
    #[inline(always)]
    pub(super) fn new(
        simd: S,
        params: &IntegerProduct,
        product: &Product<'_>,
        zero: u8,
        unit: &Unit<'_>,
        part: usize,
    ) -> Self {
        let (call, patch) = (product.call, product.staging.patch);
        let first = unit.columns.start + part * PANEL;
        let count = unit.columns.end - first;
        let tail = unit.panels[part].skip(patch.div_ceil(QUAD) * QUAD * PANEL);
        let summary: Summary = tail.cast().get(0);
        let zeros = Integers::load_array(simd, summary.zeros);
        let centred = Integers::load_array(simd, summary.sums) - zeros * patch as i32;
        let scales = call.inputs[params.zero_input() + 1];
        let scales = (scales.bytes.cast(), scales.view.line_stride());
        let shifts = match params.epilogue.bias_input() {
            Some(bias) => wide::load(call.inputs[bias].bytes.cast(), first, count),
            None => [0.0; PANEL],
        };
        Self {
            offsets: Integers::load_array(simd, summary.biases) - centred * i32::from(zero),
            zeros,
            is_asymmetric: params.asymmetric,
            is_shifted: params.epilogue.bias,
            scales: Floats::load_array(simd, wide::load_strided(scales, first, count)),
            shifts: Floats::load_array(simd, shifts),
        }
    }

    #[inline(always)]
    pub(super) fn exact(&self, sums: [i32; PANEL], place: &Place) -> Integers<S> {
        let sums = Integers::load_array(self.offsets.simd, sums) + self.offsets;
        match self.is_asymmetric {
            true => sums - self.zeros * place.total as i32,
            false => sums,
        }
    }

    #[inline(always)]
    pub(super) fn scaled(&self, sums: [i32; PANEL], place: &Place) -> Floats<S> {
        self.exact(sums, place).to_float::<Floats<S>>() * self.scales + self.shifts
    }
}

/// The scaled sums of a whole line of a bundle.
#[inline(always)]
pub(super) fn scaled_line<S: Simd>(
    all: &[Columns<S>; BUNDLE],
    line: &LineSums,
    place: &Place,
) -> [Floats<S>; BUNDLE] {
    let simd = all[0].offsets.simd;
    let mut sums = [all[0].offsets; BUNDLE];
    for part in 0..BUNDLE {
        sums[part] = Integers::load_array(simd, line[part]) + all[part].offsets;
    }
    if all[0].is_asymmetric {
        for part in 0..BUNDLE {
            sums[part] -= all[part].zeros * place.total as i32;
        }
    }
    let mut scaled = [all[0].scales; BUNDLE];
    for part in 0..BUNDLE {
        scaled[part] = sums[part].to_float::<Floats<S>>() * all[part].scales;
    }
    if all[0].is_shifted {
        for part in 0..BUNDLE {
            scaled[part] += all[part].shifts;
        }
    }
    scaled
}
