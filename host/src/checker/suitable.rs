//! Long lengths that an image accepts, for when it does not accept its upper bounds.

use std::cmp::Reverse;

use tightfit_core::{Image, internal::Origin};

/// How many entries of the table may be worked out in the search.
const EFFORT: usize = 20_000_000;
/// How many of the longest dimensions are tried alone, and as a limit on the rest.
const LONGEST: usize = 8;
/// The most that is taken off a length to reach a whole number of frames or blocks.
const MOST_LESS: i64 = 512;

/// What models tend to want.
#[derive(Clone, Copy)]
enum Way {
    /// Multiples of `unit`, none longer than `cap`.
    Rounded { cap: i64, unit: i64 },
    /// `by` less, for one symbol or for all.
    Less { by: i64, only: Option<usize> },
}

impl Way {
    fn length(self, symbol: usize, [low, high]: [i64; 2]) -> i64 {
        let shorter = match self {
            Self::Rounded { cap, unit } => match high.min(cap) {
                capped if capped / unit * unit < low.max(1) => capped,
                capped => capped / unit * unit,
            },
            Self::Less { by, only } if only.is_none_or(|only| only == symbol) => high - by,
            Self::Less { .. } => high,
        };
        shorter.max(low).max(1).min(high)
    }
}

/// `lengths` has one for each symbol. If they do not suit the image, this shortens those that are
/// bounded and not `is_settled`, or else leaves them all as they are.
pub(crate) fn shorten_to_suit(
    image: &Image<'_>,
    lengths: &mut [i64],
    is_settled: impl Fn(&str) -> bool,
) {
    let mut free: Vec<_> = (image.all_symbols().zip(&*lengths).enumerate())
        .filter(|(_, (symbol, _))| symbol.origin == Origin::Inputs && symbol.high.is_some())
        .filter(|(_, (symbol, _))| !is_settled(symbol.name))
        .map(|(index, (symbol, &length))| (index, [symbol.low as i64, length]))
        .filter(|(_, [low, high])| (0..*high).contains(low))
        .collect();
    let mut table = lengths.to_vec();
    table.resize(image.table_len(), 0);
    if free.is_empty() || image.plan_for_symbols(&mut table).is_ok() {
        return;
    }
    free.sort_by_key(|&(_, [_, high])| Reverse(high));
    let longest = || free.iter().take(LONGEST);
    let caps = longest().map(|&(_, [_, high])| high).chain([1]);
    let units = || (1..=64).chain([128, 256, 512]);
    let rounded = caps.flat_map(|cap| units().map(move |unit| Way::Rounded { cap, unit }));
    let which = longest().map(|&(index, _)| Some(index)).chain([None]);
    let less = which.flat_map(|only| (1..=MOST_LESS).map(move |by| Way::Less { by, only }));
    let mut ways: Vec<_> = rounded.chain(less).collect();
    ways.sort_by_cached_key(|way| {
        let each = longest().map(|&(index, range)| way.length(index, range));
        Reverse(each.fold(0, i64::saturating_add))
    });
    for way in ways.into_iter().take(EFFORT / table.len()) {
        for &(index, range) in &free {
            table[index] = way.length(index, range);
        }
        if image.plan_for_symbols(&mut table).is_ok() {
            return lengths.copy_from_slice(&table[..lengths.len()]);
        }
    }
}
