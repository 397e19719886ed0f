//! The checker: replays an image's schedule and tracks which tensor each byte holds.
//!
//! It reads only the finished image, and shares no logic with the planner. It knows nothing of
//! lifetimes: a plan is right if every read finds what was last written for that tensor.

mod footprint;
mod paths;
mod ranges;
mod replay;
mod rolling;
mod suitable;
mod tenants;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use tightfit_core::{
    Image, Plan, RunError,
    internal::{NumberRecord, Origin},
};

use self::paths::{Path, Stop};
pub(crate) use self::suitable::shorten_to_suit;
use crate::Result;

/// How many shapes an image with symbolic dimensions is replayed at, if it accepts as many.
const SAMPLES: usize = 3;
/// Lengths that models tend to accept, for those that are particular.
const ROUND_LENGTHS: [u64; 6] = [32, 64, 224, 256, 512, 1024];
/// How many entries of the table may be worked out in search of ways through junctions.
const EFFORT: usize = 4_000_000;
/// A measured number is taken at its upper bound only up to here, since a count may be squared.
const MOST_MEASURED: i64 = 1 << 12;

/// In how many of a banded image's dimensions the extremes are tried.
const MOST_EXTREMES: usize = 8;

/// Replays one plan. Where it has junctions, the way keeps as close as it can to the values that the
/// plan has for their symbols.
pub(crate) fn check_plan(plan: &Plan<'_>) -> Result<()> {
    let prefer =
        |record: &NumberRecord<'_>| *plan.values().get(record.symbol as usize).unwrap_or(&0);
    let path = Path::find(plan, &prefer, &mut { EFFORT })?;
    path.map_or(Ok(()), |path| replay::replay(&path))
}

/// Replays an image of fixed shapes once, and any other at shapes that it accepts, until every
/// step has had work to do. False if the candidates ran out before that.
pub(crate) fn check_image(image: &Image<'_>) -> Result<bool> {
    // The greatest lengths if there are any, then uneven ones, the least, and the rest.
    let first = [(None, 0), (Some(5), 2), (Some(1), 0)];
    let rest = ROUND_LENGTHS
        .into_iter()
        .chain(2..32)
        .map(|length| (Some(length), 0));
    let mut idle: BTreeSet<_> =
        (0..image.blocks().flat_map(|block| block.steps()).count()).collect();
    let (mut checked, mut effort) = (Vec::<Vec<i64>>::new(), EFFORT);
    for (sample, (base, spread)) in (0..).zip(first.into_iter().chain(rest)) {
        let lengths = (0..).zip(image.all_symbols()).map(|(index, symbol)| {
            let length = base
                .map(|base: u64| base + spread * (index % 4))
                .or(symbol.high)
                .unwrap_or(2);
            match symbol.origin {
                Origin::Inputs => {
                    length.max(symbol.low).min(symbol.high.unwrap_or(u64::MAX)) as i64
                }
                Origin::Data | Origin::Internal | Origin::Runs => symbol.low as i64,
            }
        });
        let mut lengths: Vec<_> = lengths.collect();
        if base.is_none() {
            shorten_to_suit(image, &mut lengths, |_| false);
        }
        let is_repeat = checked.contains(&lengths) && !image.is_dynamic();
        if is_repeat || (checked.len() >= SAMPLES && idle.is_empty()) || effort == 0 {
            continue;
        }
        let mut table = lengths.clone();
        table.resize(image.table_len(), 0);
        let plan = match image.plan_for_symbols(&mut table) {
            Err(RunError::Unsuitable { .. } | RunError::TooLarge) => continue,
            other => other?,
        };
        let prefer = |record: &NumberRecord<'_>| preferred(record, sample);
        let path = Path::find(&plan, &prefer, &mut effort)?;
        let Some((busy, path)) = path.and_then(|path| Some((busy_steps(&path)?, path))) else {
            continue;
        };
        if checked.len() < SAMPLES || !idle.is_disjoint(&busy) {
            match replay::replay(&path) {
                // A port or the arena can be too large even where no step is.
                Err(cause) if cause == RunError::TooLarge.into() => continue,
                replayed => replayed?,
            }
            idle = &idle - &busy;
            checked.push(lengths);
        }
    }
    check_extremes(image)?;
    Ok(!checked.is_empty() && (idle.is_empty() || image.all_symbols().next().is_none()))
}

/// Refuses an image of fixed shapes that every run would find to be over a limit.
pub(crate) fn refuse_hopeless(image: &Image<'_>) -> Result<()> {
    let mut table = vec![0; image.table_len()];
    let is_fixed = image.all_symbols().next().is_none() && !image.is_dynamic();
    let Some(plan) = image.plan_for_symbols(&mut table).ok().filter(|_| is_fixed) else {
        return Ok(());
    };
    let mut steps = image.blocks().flat_map(|block| block.steps());
    steps.try_for_each(|(_, record)| match plan.step(&record) {
        Err(refusal @ RunError::OverLimit { .. }) => Err(refusal.into()),
        _ => Ok(()),
    })
}

/// Bands are laid out for each size's own bound, and a size may shrink as another grows. So each
/// dimension is also taken at its greatest with the rest short, and the other way round.
fn check_extremes(image: &Image<'_>) -> Result<()> {
    let mut steps = image.blocks().flat_map(|block| block.steps());
    if image.symbols().next().is_none() || steps.all(|(_, step)| step.band.is_none()) {
        return Ok(());
    }
    let given = image.all_symbols().enumerate();
    let given = given.filter(|(_, symbol)| symbol.origin == Origin::Inputs);
    let mut tried = BTreeSet::new();
    for (odd, is_high) in given
        .take(MOST_EXTREMES)
        .flat_map(|(odd, _)| [(odd, true), (odd, false)])
    {
        // The least length may leave nothing to do, or not suit the model.
        for short in [0, 1, 2, 4, 8, 16, 32] {
            let lengths = image.all_symbols().enumerate().map(|(index, symbol)| {
                let length = match symbol.origin {
                    Origin::Inputs if (index == odd) == is_high => symbol.high.unwrap_or(short),
                    Origin::Inputs => short.min(symbol.high.unwrap_or(short)),
                    _ => 0,
                };
                length.max(symbol.low) as i64
            });
            let mut table: Vec<_> = lengths.collect();
            table.resize(image.table_len(), 0);
            let is_new = tried.insert(table.clone());
            let Ok(plan) = image.plan_for_symbols(&mut table) else {
                continue;
            };
            if is_new {
                check_plan(&plan)?;
            }
            if short > 0 {
                break;
            }
        }
    }
    Ok(())
}

/// First the greatest numbers, which also take each first branch; then those that take the others;
/// and then a scattering of small ones.
fn preferred(record: &NumberRecord<'_>, sample: u64) -> i64 {
    let scattered = (sample << 32 | u64::from(record.symbol)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let scattered =
        ((scattered ^ scattered >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 40) as i64;
    match (sample, record.bounds[1]) {
        (0, high @ ..=MOST_MEASURED) => high,
        (1, 1) => 0,
        (0 | 1, _) => 3,
        (_, 1) => scattered % 2,
        _ => scattered % 6,
    }
}

/// The steps whose output is not empty; `None` if a run at these shapes would be refused anyway.
fn busy_steps(path: &Path<'_>) -> Option<BTreeSet<usize>> {
    let mut busy = BTreeSet::new();
    let walked = path.walk(|stop, plan| {
        let Stop::Steps(block) = stop else {
            return Ok(());
        };
        for (_, record) in block.steps() {
            match plan.step(&record) {
                Err(refusal @ (RunError::TooLarge | RunError::OverLimit { .. })) => {
                    return Err(refusal);
                }
                Ok(step) if step.output.view.elements() == 0 => {}
                _ => drop(busy.insert(record.number as usize)),
            }
        }
        Ok(())
    });
    walked.ok()?;
    Some(busy)
}
