//! One stretch of bytes, solid or patterned.

use std::ops::Range;

use super::Ranges;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Stretch {
    pub range: Range<usize>,
    /// `None` if it is solid.
    pub pattern: Option<Pattern>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Pattern {
    /// The bytes of one period, counted from 0. It has some, and lacks some.
    pub unit: Ranges,
    pub period: usize,
    /// How far into a period the stretch starts.
    pub phase: usize,
}

impl Pattern {
    /// As it is `distance` bytes later.
    pub(super) fn advanced(mut self, distance: usize) -> Self {
        self.phase = (self.phase + distance % self.period) % self.period;
        self
    }

    /// Cuts a stretch's range where the periods end. Gives each part's start, and its place in the unit.
    pub(super) fn laps(
        &self,
        mut rest: Range<usize>,
    ) -> impl Iterator<Item = (usize, Range<usize>)> {
        let mut phase = self.phase;
        std::iter::from_fn(move || {
            let start = rest.clone().next()?;
            let offsets = phase..phase + rest.len().min(self.period - phase);
            (rest.start, phase) = (start + offsets.len(), 0);
            Some((start, offsets))
        })
    }
}

impl Stretch {
    pub(super) fn solid(range: Range<usize>) -> Self {
        Self {
            range,
            pattern: None,
        }
    }

    /// Copies of `unit` all over `range`; `None` if that is nothing.
    pub(super) fn repeating(
        unit: Ranges,
        period: usize,
        phase: usize,
        range: Range<usize>,
    ) -> Option<Self> {
        let first = unit.stretches().next()?;
        let pattern = if first.range == (0..period) && period.is_multiple_of(first.period()) {
            first.pattern_from(phase)
        } else {
            Some(Pattern {
                unit,
                period,
                phase,
            })
        };
        Some(Self { range, pattern })
    }

    pub(super) fn period(&self) -> usize {
        self.pattern.as_ref().map_or(1, |pattern| pattern.period)
    }

    /// After how many bytes both repeat, if they do so within `window`.
    pub(super) fn common_period(&self, other: &Self, window: &Range<usize>) -> Option<usize> {
        let (mut divisor, mut rest) = (self.period(), other.period());
        while rest > 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        let period = (self.period() / divisor).checked_mul(other.period());
        period.filter(|&period| period < window.len())
    }

    /// Its pattern, for a stretch that starts at `address`.
    pub(super) fn pattern_from(&self, address: usize) -> Option<Pattern> {
        Some(self.pattern.clone()?.advanced(address - self.range.start))
    }

    pub(super) fn leads_into(&self, next: &Self) -> bool {
        self.range.end == next.range.start && self.pattern_from(self.range.end) == next.pattern
    }

    /// What it has in `window`, which may be less than a period.
    pub(super) fn part(&self, window: &Range<usize>) -> Self {
        let range = self.range.start.max(window.start)..self.range.end.min(window.end);
        Self {
            pattern: self.pattern_from(range.start),
            range,
        }
    }

    pub(super) fn starting_at(self, start: usize) -> Self {
        let range = start..start + self.range.len();
        Self { range, ..self }
    }

    /// What it has in `window`, with each period written out.
    pub(super) fn opened(&self, window: &Range<usize>) -> Ranges {
        let mut opened = Ranges::default();
        opened.insert_opened(&self.part(window));
        opened
    }
}
