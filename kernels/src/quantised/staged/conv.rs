//! A fixed-point convolution whose weights are packed for a host.

use core::ops::Range;

use fearless_simd::prelude::*;
use tightfit_core::{
    DType, Fault,
    internal::{Call, PANEL, QUAD, QuantisedConv, Staging, TaskScratch},
};

use super::{BUNDLE, Format, Product, Unit};
use crate::{
    quantised::vectors::lanes::Finish,
    wide::{self, Integers},
};

/// `None` in firmware, and for any other packing.
#[inline(always)]
pub(in crate::quantised) fn product<'a>(
    conv: &'a QuantisedConv,
    call: &'a Call<'a>,
) -> Option<Product<'a>> {
    let packing = [conv.panels.columns, conv.panels.run].map(usize::from);
    if cfg!(target_os = "none") || packing != [PANEL, QUAD] {
        return None;
    }
    let staging = Staging {
        patch: conv.patch(),
    };
    let lines = conv.staging_bytes as usize / staging.line_bytes();
    (lines > 1).then(|| Product {
        call,
        window: Some(&conv.window),
        transposed: conv.transposed,
        staging,
        block: lines - 1,
        residual: None,
        format: Format::Headed(conv.panels.head_bytes()),
    })
}

pub(in crate::quantised) fn compute<S: Simd>(
    simd: S,
    conv: &QuantisedConv,
    product: &Product<'_>,
    units: Range<usize>,
    scratch: TaskScratch<'_>,
) -> Result<(), Fault> {
    let zero = conv.panels.input_zero as u8 ^ product.flip();
    product.run(
        simd,
        zero,
        units,
        (scratch.own, scratch.last_unit),
        &|unit| {
            simd.vectorize(
                #[inline(always)]
                || finish(simd, conv, product.call, unit),
            );
            Ok(())
        },
    )
}

#[inline(always)]
fn finish<S: Simd>(simd: S, conv: &QuantisedConv, call: &Call<'_>, mut unit: Unit<'_>) {
    let mut finishes = [Finish::new(simd, &conv.panels, unit.panels[0].cast()); BUNDLE];
    for (finish, panel) in finishes.iter_mut().zip(unit.panels).skip(1) {
        *finish = Finish::new(simd, &conv.panels, panel.cast());
    }
    let (excess, columns, output) = (unit.excess(simd), unit.columns.clone(), call.output);
    let is_narrow = output.view.dtype == DType::I8;
    while let Some((lines, places)) = unit.next_tile(simd) {
        for (part, first) in columns.clone().step_by(PANEL).enumerate() {
            let (excess, count) = (
                Integers::load_array(simd, excess[part]),
                columns.end - first,
            );
            for (line, place) in lines.iter().zip(places) {
                let results = finishes[part]
                    .apply(Integers::load_array(simd, line[part]) - excess)
                    .to_array();
                let start = place.output as usize + first;
                if is_narrow {
                    wide::store(output.bytes, start, count, wide::low_bytes(results));
                } else {
                    wide::store(
                        output.bytes.cast(),
                        start,
                        count,
                        results.map(|result| result as i16),
                    );
                }
            }
        }
    }
}
