//! The bytes that some rows of a view cover.

use std::ops::Range;

use tightfit_core::internal::{ROW_AXIS, Ring, View};

use super::ranges::Ranges;

/// Beyond this many separate pieces, the gaps of a view are no longer tracked. Patterns whose
/// periods have nothing in common could otherwise take any amount of memory to combine.
const MOST_PIECES: usize = 1 << 21;

pub(super) struct Footprint {
    pub bytes: Ranges,
    /// False if `bytes` also includes the gaps between the elements.
    pub is_exact: bool,
}

impl Footprint {
    /// The bytes that surely belong to elements: all, or else the first and the last.
    pub(super) fn sure(&self) -> Ranges {
        if self.is_exact {
            return self.bytes.clone();
        }
        let Range { start, end } = self.bytes.outline();
        let mut ends = Ranges::one(start..start + 1);
        ends.add(&Ranges::one(end - 1..end));
        ends
    }
}

/// `start` is the address of the view's first element.
pub(super) fn footprint(view: &View, start: usize, rows: Range<usize>) -> Footprint {
    let Some(ring) = view.ring.filter(|_| view.has_rows()) else {
        return of_stored_rows(view, start, rows, MOST_PIECES);
    };
    let rows = rows.start..rows.start + rows.len().min(ring.slots.into());
    let with_at_most = |pieces| {
        let mut all = Footprint {
            bytes: Ranges::default(),
            is_exact: true,
        };
        for (_, slots) in laps(ring, rows.clone()) {
            let lap = of_stored_rows(view, start, slots, pieces);
            all.bytes.add(&lap.bytes);
            all.is_exact &= lap.is_exact;
        }
        all
    };
    // If one lap is an outline then both must be, for the ends of the whole to be elements.
    let whole = Some(with_at_most(MOST_PIECES)).filter(|whole| whole.is_exact);
    whole.unwrap_or_else(|| with_at_most(0))
}

/// Cuts `rows` where they wrap around the ring, and gives each part's first row and its slots.
pub(super) fn laps(
    ring: Ring,
    mut rows: Range<usize>,
) -> impl Iterator<Item = (usize, Range<usize>)> {
    std::iter::from_fn(move || {
        let row = rows.clone().next()?;
        let slot = ring.slot(row);
        let count = rows.len().min(usize::from(ring.slots) - slot);
        rows.start += count;
        Some((row, slot..slot + count))
    })
}

/// The bytes that one slot of a rolling buffer would have, if it were the first.
pub(super) fn of_first_slot(view: &View, start: usize) -> Footprint {
    of_stored_rows(view, start, 0..1, MOST_PIECES)
}

fn of_stored_rows(view: &View, start: usize, rows: Range<usize>, most_pieces: usize) -> Footprint {
    let (size, mut start) = (view.dtype.size(), start);
    let mut axes: Vec<_> = view
        .dims
        .iter()
        .zip(&view.strides)
        .map(|(&count, &stride)| (stride.saturating_mul(size), count))
        .collect();
    if view.has_rows() {
        start += rows.start * axes[ROW_AXIS].0;
        axes[ROW_AXIS].1 = rows.len();
    }
    let is_empty = axes.iter().any(|&(_, count)| count == 0);
    axes.retain(|&(_, count)| count > 1 && !is_empty);
    axes.sort_unstable();
    let (mut extent, mut pieces) = (if is_empty { 0 } else { size }, 1usize);
    // `None` while it is solid, and once it has too many pieces.
    let mut pattern = None;
    for (stride, count) in axes {
        if pieces > 1 || stride > extent {
            pieces = pieces.saturating_mul(count);
            let inner = pattern.unwrap_or_else(|| Ranges::one(0..extent));
            pattern = (pieces <= most_pieces).then(|| inner.repeated(extent, stride, count));
        }
        extent += stride * (count - 1);
    }
    Footprint {
        is_exact: pieces == 1 || pattern.is_some(),
        bytes: pattern.map_or_else(
            || Ranges::one(start..start + extent),
            |pattern| pattern.shifted(start),
        ),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use tightfit_core::DType;

    use super::*;

    fn floats(dims: &[usize], strides: &[usize]) -> View {
        View {
            strides: strides.iter().copied().collect(),
            ..View::dense(DType::F32, dims)
        }
    }

    #[test]
    fn it_has_the_bytes_of_each_element_and_no_others() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..1000 {
            let dims = [3, 7, 4, 4].map(|most| random.usize(1..=most));
            let mut view = floats(&dims, &[60, 20, 8, 3].map(|most| random.usize(..=most)));
            view.ring = random.bool().then(|| Ring {
                slots: random.u16(1..5),
                origin: random.u16(..5),
            });
            let first = random.usize(..dims[1]);
            let rows = first..random.usize(first..=dims[1]);
            let mut bytes = BTreeSet::new();
            for mut number in 0..view.elements() {
                let index = dims.map(|length| (number % length, number /= length).0);
                if rows.contains(&index[1]) {
                    let start = 12 + 4 * view.offset(&index);
                    bytes.extend(start..start + 4);
                }
            }
            let found = footprint(&view, 12, rows);
            assert!(found.is_exact);
            assert_eq!(found.bytes.listed(), bytes, "{view:?}");
        }
    }

    #[test]
    fn filling_a_concatenation_in_bands_keeps_the_sets_short_whatever_the_lengths() {
        const STRIDES: [usize; 4] = [300 * 50 * 9, 50 * 9, 9, 1];
        let (part, bytes) = (floats(&[1000, 300, 50, 3], &STRIDES), 4000 * STRIDES[0]);
        let (mut filled, mut overwritten) = (Ranges::default(), Ranges::one(0..bytes));
        for (channel, row) in [0, 6, 3]
            .into_iter()
            .flat_map(|it| (0..300).map(move |row| (it, row)))
        {
            let band = footprint(&part, 4 * channel, row..row + 1);
            assert!(band.is_exact && !filled.meets(&band.bytes));
            filled.add(&band.bytes);
            overwritten.remove(&band.bytes);
            let stretches = filled.size().max(overwritten.size());
            assert!(
                stretches < 60,
                "{stretches} at row {row} of channel {channel}"
            );
        }
        assert_eq!(filled, Ranges::one(0..bytes));
        assert!(overwritten.is_empty());
    }
}
