//! Sets of bytes against plain lists of them, and how short they stay.

use std::collections::BTreeSet;

use super::Ranges;

impl Ranges {
    /// Asks of each address on its own.
    pub(in crate::checker) fn listed(&self) -> BTreeSet<usize> {
        self.outline().filter(|&byte| self.has(byte)).collect()
    }

    fn has(&self, byte: usize) -> bool {
        let stretch = self.0.iter().find(|stretch| stretch.range.contains(&byte));
        stretch.is_some_and(|stretch| {
            stretch.pattern.as_ref().is_none_or(|pattern| {
                (pattern.unit).has((byte - stretch.range.start + pattern.phase) % pattern.period)
            })
        })
    }

    /// With those inside patterns. The work of an operation follows this.
    pub(in crate::checker) fn stretches(&self) -> usize {
        let patterns = self.0.iter().flat_map(|stretch| &stretch.pattern);
        self.0.len()
            + patterns
                .map(|pattern| pattern.unit.stretches())
                .sum::<usize>()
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
            assert_eq!(other.without(&set).listed(), &others - &bytes);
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
            assert_eq!(set.first(), bytes.first().copied());
            assert_eq!(set.is_empty(), bytes.is_empty());
        }
    }
}
