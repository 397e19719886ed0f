//! The lengths at which a bill is made.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use tightfit_core::{Image, Plan, RunError, Symbol, internal::Origin};

use super::DimensionUsed;
use crate::{Result, error::error, options::unknown_dimension};

/// How many of the upper bounds are tried as a limit on all the lengths.
const MOST_CAPS: usize = 8;

/// Those asked for, and the upper bounds of the rest.
pub(super) fn taken(image: &Image<'_>, lengths: &[(&str, usize)]) -> Result<Vec<DimensionUsed>> {
    if let Some((name, _)) = lengths
        .iter()
        .find(|(name, _)| image.symbols().all(|symbol| symbol.name != *name))
    {
        return Err(unknown_dimension(
            name,
            &image
                .symbols()
                .map(|symbol| symbol.name)
                .collect::<Vec<_>>(),
        ));
    }
    let dimensions = image.symbols().map(|symbol| {
        let asked = lengths
            .iter()
            .rev()
            .find(|(name, _)| *name == symbol.name)
            .map(|&(_, length)| length);
        let length = asked.or(symbol
            .high
            .map(|high| high.try_into().unwrap_or(usize::MAX)));
        DimensionUsed {
            name: symbol.name.to_owned(),
            length: length.unwrap_or(symbol.low.max(1) as usize),
            is_assumed: length.is_none(),
        }
    });
    Ok(dimensions.collect())
}

/// Where the upper bounds do not suit the model, looks below them for long lengths that do. Models
/// mostly want multiples of something, or one length to be no more than another.
pub(super) fn shorten_to_suit(image: &Image<'_>, dimensions: &mut [DimensionUsed]) {
    let suits = |dimensions: &[DimensionUsed]| settle(image, dimensions, &mut Vec::new()).is_ok();
    if suits(dimensions) {
        return;
    }
    let bounds: Vec<_> = dimensions.iter().map(|used| used.length).collect();
    let shortened = |cap: usize, unit: usize| -> Vec<_> {
        let length = |(&bound, symbol): (&usize, Symbol<'_>)| {
            let least = symbol.low.try_into().unwrap_or(usize::MAX);
            let capped = bound.min(cap).max(least);
            match capped / unit * unit {
                _ if symbol.depends_on_data => bound,
                rounded if rounded >= least.max(1) => rounded,
                _ => capped,
            }
        };
        bounds.iter().zip(image.symbols()).map(length).collect()
    };
    let caps = BTreeSet::from_iter(&bounds)
        .into_iter()
        .rev()
        .take(MOST_CAPS);
    let units = || (1..=64).chain([128, 256, 512]);
    let mut choices: Vec<_> = (caps.chain([&1]))
        .flat_map(|&cap| units().map(move |unit| shortened(cap, unit)))
        .collect();
    choices.sort_by_cached_key(|lengths| {
        Reverse(lengths.iter().copied().fold(0, usize::saturating_add))
    });
    choices.dedup();
    // If none suits, the error should name the bounds.
    for lengths in choices.iter().chain([&bounds]) {
        for (used, &length) in dimensions.iter_mut().zip(lengths) {
            used.length = length;
        }
        if suits(dimensions) {
            return;
        }
    }
}

/// The plan at these lengths. `table` receives its sizes.
pub(super) fn settle<'t>(
    image: &Image<'t>,
    dimensions: &[DimensionUsed],
    table: &'t mut Vec<i64>,
) -> Result<Plan<'t>> {
    let named = dimensions
        .iter()
        .rev()
        .map(|used| (&*used.name, used.length));
    let by_name: BTreeMap<_, _> = named.collect();
    let lengths = image.all_symbols().map(|symbol| {
        let length = by_name.get(symbol.name).map(|&length| length as u64);
        let length = match symbol.origin {
            Origin::Inputs | Origin::Data => length.unwrap_or(symbol.low),
            Origin::Runs => 0,
            Origin::Internal => (length.or(symbol.high).unwrap_or(0))
                .max(symbol.low)
                .min(symbol.high.unwrap_or(u64::MAX)),
        };
        i64::try_from(length).unwrap_or(i64::MAX)
    });
    *table = lengths.collect();
    table.resize(image.table_len(), 0);
    image.plan_for_symbols(table).map_err(|cause| {
        if matches!(cause, RunError::OutOfBounds { .. }) {
            return error!(Input, "{cause}");
        }
        let used: Vec<_> = dimensions
            .iter()
            .map(|used| format!("{}={}", used.name, used.length))
            .collect();
        error!(
            Input,
            "with {}, {cause}. Give lengths that suit it",
            used.join(", ")
        )
    })
}
