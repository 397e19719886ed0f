//! Sets of bytes against plain lists of them, and how short they stay.

use std::collections::BTreeSet;

use super::{Ranges, Stretch};

impl Ranges {
    /// Asks of each address on its own.
    pub(in crate::checker) fn listed(&self) -> BTreeSet<usize> {
        self.outline().filter(|&byte| self.has(byte)).collect()
    }

    fn has(&self, byte: usize) -> bool {
        let stretch = self.last_up_to(byte).filter(|it| it.range.contains(&byte));
        stretch.is_some_and(|stretch| {
            stretch.pattern.as_ref().is_none_or(|pattern| {
                (pattern.unit).has((byte - stretch.range.start + pattern.phase) % pattern.period)
            })
        })
    }

    /// With those inside patterns. The work of an operation follows this.
    pub(in crate::checker) fn size(&self) -> usize {
        let inner = |stretch: &Stretch| stretch.pattern.as_ref().map_or(0, |it| it.unit.size());
        self.stretches().map(|stretch| 1 + inner(stretch)).sum()
    }
}

/// Up to three axes, whose copies may overlap.
fn random_set(random: &mut fastrand::Rng) -> (Ranges, BTreeSet<usize>) {
    let mut extent = random.usize(1..4);
    let (mut set, mut bytes) = (Ranges::one(0..extent), BTreeSet::from_iter(0..extent));
    for _ in 0..random.usize(0..4) {
        let stride = match random.u8(..4) {
            0 => random.usize(..=extent),
            1 => extent + random.usize(..4),
            _ => extent.next_power_of_two(),
        };
        let count = random.usize(1..6);
        set = set.repeated(extent, stride, count);
        let copies = (0..count).flat_map(|copy| bytes.iter().map(move |byte| byte + copy * stride));
        (bytes, extent) = (copies.collect(), extent + (count - 1) * stride);
    }
    let start = random.usize(..12);
    let bytes = bytes.iter().map(|byte| byte + start);
    (set.shifted(start), bytes.collect())
}

#[test]
fn operations_agree_with_lists_of_bytes() {
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..400 {
        let (mut set, mut bytes) = random_set(&mut random);
        for _ in 0..8 {
            let (other, others) = random_set(&mut random);
            assert_eq!(set.meets(&other), !bytes.is_disjoint(&others));
            assert_eq!(
                set.first_lacking(&other),
                others.difference(&bytes).next().copied()
            );
            match random.u8(..7) {
                0..3 => (_, bytes) = (set.add(&other), &bytes | &others),
                3..6 => (_, bytes) = (set.remove(&other), &bytes - &others),
                _ => {
                    let [from, to, length] = [9, 9, 200].map(|most| random.usize(..most));
                    set = set.moved(&(from..usize::MAX), &(to..to + length));
                    let kept = bytes.range(from..from + length);
                    bytes = kept.map(|byte| byte - from + to).collect();
                }
            }
            assert_eq!(set.listed(), bytes);
            assert_eq!(
                Ranges::default().first_lacking(&set),
                bytes.first().copied()
            );
            assert_eq!(set.first_lacking(&set), None);
            assert_eq!(set.is_empty(), bytes.is_empty());
        }
    }
}

/// Each column is ten thousand pieces, and the gaps grow to thousands. To rebuild those for
/// each write would take many minutes.
#[test]
fn scattered_columns_cost_no_more_for_the_gaps_between_them() {
    const COLUMNS: usize = 20_000;
    const ROWS: usize = 10_000;
    let mut order = Vec::from_iter(0..COLUMNS);
    fastrand::Rng::with_seed(1).shuffle(&mut order);
    let (mut filled, mut left) = (Ranges::default(), Ranges::one(0..COLUMNS * ROWS));
    let band = Ranges::one(0..1).repeated(1, COLUMNS, ROWS / 2);
    for start in order
        .into_iter()
        .flat_map(|it| [it, it + COLUMNS * ROWS / 2])
    {
        let band = band.shifted(start);
        assert!(!filled.meets(&band) && left.first_lacking(&band).is_none());
        filled.add(&band);
        left.remove(&band);
    }
    assert_eq!(filled, Ranges::one(0..COLUMNS * ROWS));
    assert!(left.is_empty());
}

#[test]
fn bands_join_again_however_many_gaps_their_rows_have() {
    const COLUMNS: usize = 1000;
    const ROWS: usize = 4096;
    let column = |rows| Ranges::one(0..1).repeated(1, COLUMNS, rows);
    let mut set = Ranges::default();
    for start in (0..COLUMNS).step_by(4) {
        set.add(&column(ROWS).shifted(start));
    }
    let before = set.size();
    for row in (0..ROWS).step_by(2) {
        set.add(&column(2).shifted(row * COLUMNS + 2));
        assert!(set.size() < 3 * before, "{} at row {row}", set.size());
    }
}

#[test]
fn long_units_agree_with_lists_of_bytes() {
    const COLUMNS: usize = 400;
    let mut random = fastrand::Rng::with_seed(2);
    let (mut set, mut bytes) = (Ranges::default(), BTreeSet::new());
    for round in 0..1500 {
        let (stride, width) = (COLUMNS * random.usize(1..3), random.usize(1..3));
        let (start, count) = match random.u8(..8) {
            0 => (random.usize(..12 * COLUMNS), random.usize(1..8)),
            _ => (random.usize(..COLUMNS), 24 * COLUMNS / stride),
        };
        let other = Ranges::one(0..width)
            .repeated(width, stride, count)
            .shifted(start);
        let starts = (0..count).map(|copy| start + copy * stride);
        let others: BTreeSet<_> = starts.flat_map(|start| start..start + width).collect();
        assert_eq!(set.meets(&other), !bytes.is_disjoint(&others));
        assert_eq!(
            set.first_lacking(&other),
            others.difference(&bytes).next().copied()
        );
        if random.bool() {
            set.add(&other);
            bytes.extend(others);
        } else {
            set.remove(&other);
            others.iter().for_each(|byte| _ = bytes.remove(byte));
        }
        if round % 100 == 99 {
            assert_eq!(set.listed(), bytes);
        }
    }
}
