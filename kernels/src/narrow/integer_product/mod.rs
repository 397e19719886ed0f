//! Finishing the sums of an integer product: zero points, scales, and the epilogue or rounding.

mod columns;
mod target;

use core::ops::Range;

use fearless_simd::prelude::*;
use tightfit_core::{
    Fault,
    internal::{Call, IntegerProduct, TaskScratch, Work},
};

use self::{columns::Columns, target::Target};
use crate::{
    epilogue::Finisher,
    kernel::Kernel,
    quantised::staged::{BUNDLE, Format, Product},
};

fn product<'a>(params: &'a IntegerProduct, call: &'a Call<'a>) -> Product<'a> {
    Product {
        call,
        window: params.window.as_ref(),
        transposed: params.transposed,
        staging: params.staging(call.inputs[0].view.line_length()),
        block: params.block.into(),
        residual: params.epilogue.residual_input(),
        format: Format::Summarised {
            totals: params.asymmetric,
        },
    }
}

impl Kernel for IntegerProduct {
    const MOST_INPUTS: usize = 6;
    const TAKES_AVX512: bool = true;

    fn work(&self, call: &Call<'_>) -> Work {
        product(self, call).work()
    }

    fn compute<S: Simd>(
        &self,
        simd: S,
        call: &Call<'_>,
        units: Range<usize>,
        scratch: TaskScratch<'_>,
    ) -> Result<(), Fault> {
        let (registers, staging) = scratch.own.split_at_mut(self.epilogue.scratch_bytes());
        let (product, finisher) = (
            product(self, call),
            Finisher::new(&self.epilogue, call, registers),
        );
        let zero = call.inputs[self.zero_input()].bytes.get(0) ^ product.flip();
        let staging = (staging, scratch.last_unit);
        product.run(simd, zero, units, staging, &|mut unit| {
            let (starts, width, parts) = (unit.starts(), unit.columns.len(), unit.parts());
            simd.vectorize(
                #[inline(always)]
                || {
                    let mut all = [Columns::new(simd, self, &product, zero, &unit, 0); BUNDLE];
                    for (part, columns) in all[..parts].iter_mut().enumerate().skip(1) {
                        *columns = Columns::new(simd, self, &product, zero, &unit, part);
                    }
                    let target = Target::new(simd, self, call, unit.columns.start);
                    while let Some(tile) = unit.next_tile(simd) {
                        target.store(simd, &all, tile, width);
                    }
                },
            );
            finisher.activate(simd, starts, width)
        })
    }
}
