//! Unions, differences and intersections. Two patterns are combined over one common period.

use std::ops::Range;

use super::{Ranges, Stretch};

/// Whether a byte is in the result, given whether it is in each of the two sets.
type Rule = fn(bool, bool) -> bool;

const EITHER: Rule = |first, second| first || second;
const BOTH: Rule = |first, second| first && second;
const ONLY_FIRST: Rule = |first, second| first && !second;

impl Ranges {
    pub(in crate::checker) fn add(&mut self, other: &Self) {
        self.change(other, EITHER);
    }

    pub(in crate::checker) fn remove(&mut self, other: &Self) {
        self.change(other, ONLY_FIRST);
    }

    pub(in crate::checker) fn without(&self, other: &Self) -> Self {
        let mut left = Self::default();
        left.push_combined([self, other], self.outline(), ONLY_FIRST);
        left
    }

    pub(in crate::checker) fn meets(&self, other: &Self) -> bool {
        let (own, others, mut shared) = (self.outline(), other.outline(), Self::default());
        let window = own.start.max(others.start)..own.end.min(others.end);
        shared.push_combined([self, other], window, BOTH);
        !shared.is_empty()
    }

    /// Works out anew only the stretches that `other` reaches, and the two that they might join.
    fn change(&mut self, other: &Self, rule: Rule) {
        let (mut window, mut changed) = (other.outline(), Self::default());
        let reached = self.around(&window);
        let near = reached.start.saturating_sub(1)..self.0.len().min(reached.end + 1);
        for Stretch { range, .. } in &self.0[near.clone()] {
            window = window.start.min(range.start)..window.end.max(range.end);
        }
        changed.push_combined([self, other], window, rule);
        self.0.splice(near, changed.0);
    }

    /// Appends the result within `window`.
    fn push_combined(&mut self, sets: [&Self; 2], window: Range<usize>, rule: Rule) {
        let mut rests = sets.map(|set| &set.0[set.around(&window)]);
        let mut start = window.start;
        while start < window.end {
            // Up to the next edge, each set has one stretch or none.
            let mut end = window.end;
            let present = rests.each_mut().map(|rest| {
                if rest.first().is_some_and(|next| next.range.end <= start) {
                    *rest = &rest[1..];
                }
                let next = rest.first()?;
                let has_begun = next.range.start <= start;
                end = end.min(if has_begun {
                    next.range.end
                } else {
                    next.range.start
                });
                has_begun.then_some(next)
            });
            match present {
                [Some(first), Some(second)] => self.push_pair([first, second], start..end, rule),
                [Some(only), None] if rule(true, false) => self.push(only.part(&(start..end))),
                [None, Some(only)] if rule(false, true) => self.push(only.part(&(start..end))),
                _ => {}
            }
            start = end;
        }
    }

    /// Likewise for two stretches that both cover the window.
    fn push_pair(&mut self, pair: [&Stretch; 2], window: Range<usize>, rule: Rule) {
        // The result where they lack a byte, if they can, and where they have it.
        let outcomes = match pair.map(|stretch| stretch.pattern.is_some()) {
            [false, false] => Some([rule(true, true); 2]),
            [true, false] => Some([rule(false, true), rule(true, true)]),
            [false, true] => Some([rule(true, false), rule(true, true)]),
            [true, true] => None,
        };
        let coarser = usize::from(pair[1].period() > pair[0].period());
        match outcomes {
            Some([false, false]) => return,
            Some([true, true]) => return self.push(Stretch::solid(window)),
            Some([false, true]) => return self.push(pair[coarser].part(&window)),
            Some([true, false]) | None => {}
        }
        let period = common_multiple(pair[0].period(), pair[1].period());
        let period = period.filter(|&period| period < window.len());
        let sample = window.start..period.map_or(window.end, |period| window.start + period);
        let mut sets = pair.map(|stretch| Self(vec![stretch.clone()]));
        sets[coarser] = pair[coarser].opened(sample.clone());
        let Some(period) = period else {
            return self.push_combined(sets.each_ref(), sample, rule);
        };
        let mut unit = Self::default();
        unit.push_combined(sets.each_ref(), sample.clone(), rule);
        self.push_repeats(unit.moved(&sample, &(0..period)), period, window);
    }
}

fn common_multiple(first: usize, second: usize) -> Option<usize> {
    let (mut divisor, mut rest) = (first, second);
    while rest > 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    (first / divisor).checked_mul(second)
}
