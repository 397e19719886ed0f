//! Storing the results of a tile as sums, floats or bytes.

use fearless_simd::prelude::*;
use tightfit_core::{
    DType,
    internal::{Call, IntegerProduct, Narrowing, PANEL, Span, SpanMut, Staging},
};

use super::columns::{Columns, scaled_line};
use crate::{
    quantised::staged::{BUNDLE, LineSums, Place},
    vector::clamp,
    wide::{self, Floats, Integers, Rounder},
};

/// The raw sums of a few lines, and where those go.
type Tile<'a> = (&'a [LineSums], &'a [Place]);

/// Where a unit's results go, from its first column on, and in what form.
#[derive(Clone, Copy)]
pub(super) enum Target<'a, S: Simd> {
    Sums(SpanMut<'a, i32>),
    /// With the residual, and the limits.
    Floats(SpanMut<'a, f32>, Option<Span<'a, f32>>, [Floats<S>; 2]),
    Bytes(SpanMut<'a, u8>, Narrowing, Option<Added<'a>>),
}

/// An [`Addend`](tightfit_core::internal::Addend) with its residual.
#[derive(Clone, Copy)]
pub(super) struct Added<'a> {
    residual: Span<'a, i8>,
    zero: i32,
    factors: [f32; 2],
    sum: Narrowing,
}

impl Added<'_> {
    /// The sum before it is rounded, from the product's rounded `steps` and the residual's bytes.
    #[inline(always)]
    fn total<S: Simd>(&self, steps: Floats<S>, other: [i8; PANEL]) -> Floats<S> {
        let other = Integers::load_array(steps.simd, wide::widen(other)) - self.zero;
        steps * self.factors[0] + other.to_float::<Floats<S>>() * self.factors[1]
    }
}

impl<'a, S: Simd> Target<'a, S> {
    #[inline(always)]
    pub(super) fn new(simd: S, params: &IntegerProduct, call: &Call<'a>, first: usize) -> Self {
        let (output, epilogue) = (call.output, &params.epilogue);
        let residual = epilogue
            .residual_input()
            .map(|input| call.inputs[input].bytes);
        match (params.requantisation, output.view.dtype) {
            (Some(requantisation), _) => {
                let added = match (requantisation.addend, residual) {
                    (Some(addend), Some(residual)) => Some(Added {
                        residual: residual.cast().skip(first),
                        zero: addend.zero.into(),
                        factors: addend.factors,
                        sum: addend.narrowing,
                    }),
                    _ => None,
                };
                Self::Bytes(output.bytes.skip(first), requantisation.narrowing, added)
            }
            (None, DType::F32) => Self::Floats(
                output.bytes.cast().skip(first),
                residual.map(|residual| residual.cast().skip(first)),
                [
                    Floats::splat(simd, epilogue.low),
                    Floats::splat(simd, epilogue.high),
                ],
            ),
            (None, _) => Self::Sums(output.bytes.cast().skip(first)),
        }
    }

    /// Stores the first `width` columns of a tile.
    #[inline(always)]
    pub(super) fn store(self, simd: S, all: &[Columns<S>; BUNDLE], tile: Tile<'_>, width: usize) {
        if let (Self::Bytes(output, own, added), Staging::COLUMNS) = (self, width) {
            return store_lines(simd, all, tile, output, (own, added));
        }
        for (part, columns) in all.iter().enumerate().take(width.div_ceil(PANEL)) {
            wide::up_to(
                width - part * PANEL,
                #[inline(always)]
                |count| self.store_part(simd, *columns, tile, [part, count]),
            );
        }
    }

    #[inline(always)]
    fn store_part(
        self,
        simd: S,
        columns: Columns<S>,
        (lines, places): Tile<'_>,
        [part, count]: [usize; 2],
    ) {
        let first = part * PANEL;
        let lines = lines.iter().map(|line| line[part]).zip(places);
        let to = |place: &Place| place.output as usize + first;
        let from = |place: &Place| place.residual as usize + first;
        match self {
            Self::Sums(output) => {
                for (sums, place) in lines {
                    wide::store(
                        output,
                        to(place),
                        count,
                        columns.exact(sums, place).to_array(),
                    );
                }
            }
            Self::Floats(output, residual, [low, high]) => {
                for (sums, place) in lines {
                    let mut results = columns.scaled(sums, place);
                    if let Some(residual) = residual {
                        results +=
                            Floats::load_array(simd, wide::load(residual, from(place), count));
                    }
                    wide::store(
                        output,
                        to(place),
                        count,
                        clamp(results, low, high).to_array(),
                    );
                }
            }
            Self::Bytes(output, own, None) => {
                let own = Rounder::of(simd, own);
                for (sums, place) in lines {
                    wide::store(
                        output,
                        to(place),
                        count,
                        own.bytes(columns.scaled(sums, place)),
                    );
                }
            }
            Self::Bytes(output, own, Some(added)) => {
                let (own, sum) = (Rounder::of(simd, own), Rounder::of(simd, added.sum));
                for (sums, place) in lines {
                    let other = wide::load(added.residual, from(place), count);
                    let total = added.total(own.steps(columns.scaled(sums, place)), other);
                    wide::store(output, to(place), count, sum.bytes(total));
                }
            }
        }
    }
}

/// Bytes, a whole line at a time: four vectors are narrowed together in far fewer instructions.
/// Inlined, it would leave its constants on the stack.
#[inline(never)]
fn store_lines<S: Simd>(
    simd: S,
    all: &[Columns<S>; BUNDLE],
    (lines, places): Tile<'_>,
    output: SpanMut<'_, u8>,
    (own, added): (Narrowing, Option<Added<'_>>),
) {
    simd.vectorize(
        #[inline(always)]
        move || {
            let all = *all;
            let Some(added) = added else {
                for (line, place) in lines.iter().zip(places) {
                    let bytes = rounded_line(simd, scaled_line(&all, line, place), own);
                    output.set_array(place.output as usize, bytes);
                }
                return;
            };
            let own = Rounder::of(simd, own);
            for (line, place) in lines.iter().zip(places) {
                let others = added
                    .residual
                    .slice(place.residual as usize, Staging::COLUMNS);
                let mut totals = scaled_line(&all, line, place);
                for (part, total) in totals.iter_mut().enumerate() {
                    *total = added.total(own.steps(*total), others.array(part * PANEL));
                }
                output.set_array(place.output as usize, rounded_line(simd, totals, added.sum));
            }
        },
    );
}

/// As [`Rounder::bytes`].
#[inline(always)]
fn rounded_line<S: Simd>(
    simd: S,
    line: [Floats<S>; BUNDLE],
    narrowing: Narrowing,
) -> [u8; Staging::COLUMNS] {
    #[cfg(target_arch = "x86_64")]
    if let Some(bytes) = crate::quantised::x86::rounded_line(simd, line, narrowing) {
        return bytes;
    }
    let (rounder, mut bytes) = (Rounder::of(simd, narrowing), [[0; PANEL]; BUNDLE]);
    for part in 0..BUNDLE {
        bytes[part] = rounder.bytes(line[part]);
    }
    bytemuck::cast(bytes)
}

#[cfg(test)]
mod tests {
    use fearless_simd::{Fallback, Level, dispatch};

    use super::*;

    fn assert_rounds_like_scalars<S: Simd>(simd: S) {
        let edges = [f32::NAN, f32::INFINITY, f32::MAX, 3e9, 65_536.0, 32_767.5];
        let quarters = (0..1146).map(|quarter| quarter as f32 / 4.0);
        let numbers = edges.into_iter().chain(quarters).flat_map(|x| [x, -x]);
        let numbers: Vec<f32> = numbers.collect();
        for [zero, low, high] in [[-128, -128, 127], [127, -128, 127], [-7, -7, 90], [3, 5, 5]] {
            for line in numbers.as_chunks::<{ Staging::COLUMNS }>().0 {
                let parts: [[f32; PANEL]; BUNDLE] = bytemuck::cast(*line);
                let parts = parts.map(|part| Floats::load_array(simd, part));
                let expected = line.map(|x| match x.is_nan() {
                    true => low as u8,
                    false => (x.round_ties_even() as i64)
                        .saturating_add(zero.into())
                        .clamp(low.into(), high.into()) as u8,
                });
                assert_eq!(
                    rounded_line(simd, parts, Narrowing { zero, low, high }),
                    expected
                );
            }
        }
    }

    #[test]
    fn a_line_is_rounded_alike_on_each_instruction_set() {
        let level = Level::try_detect().unwrap_or(Level::baseline());
        assert_rounds_like_scalars(Fallback::new());
        dispatch!(level, simd => assert_rounds_like_scalars(simd));
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = level.as_avx2() {
            assert_rounds_like_scalars(avx2);
        }
    }
}
