//! The lengths at which a bill is made.

use std::collections::BTreeMap;

use tightfit_core::{Image, Plan, RunError, internal::Origin};

use super::DimensionUsed;
use crate::{Result, checker::shorten_to_suit, error::error, options::unknown_dimension};

/// Those asked for, and for the rest the longest that are found to suit the model.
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
    let mut dimensions: Vec<_> = dimensions.collect();
    let mut values = of_all_symbols(image, &dimensions);
    shorten_to_suit(image, &mut values, |name| {
        lengths.iter().any(|(asked, _)| *asked == name)
    });
    let given = image.all_symbols().zip(values);
    let given =
        given.filter(|(symbol, _)| symbol.origin == Origin::Inputs && symbol.high.is_some());
    let suitable: BTreeMap<_, _> = given.map(|(symbol, value)| (symbol.name, value)).collect();
    for used in &mut dimensions {
        let shorter = suitable.get(&*used.name).and_then(|&it| it.try_into().ok());
        used.length = shorter.unwrap_or(used.length);
    }
    Ok(dimensions)
}

fn of_all_symbols(image: &Image<'_>, dimensions: &[DimensionUsed]) -> Vec<i64> {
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
    lengths.collect()
}

/// The plan at these lengths. `table` receives its sizes.
pub(super) fn settle<'t>(
    image: &Image<'t>,
    dimensions: &[DimensionUsed],
    table: &'t mut Vec<i64>,
) -> Result<Plan<'t>> {
    *table = of_all_symbols(image, dimensions);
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
