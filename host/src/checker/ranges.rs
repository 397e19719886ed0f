//! Sets of bytes, as sorted stretches that are solid or repeat a pattern.
//!
//! A band of rows across a large batch is a great many pieces, and one pattern. So the work of
//! each operation follows the axes of the views, and not their lengths.

mod combine;
#[cfg(test)]
mod tests;

use std::{ops::Range, rc::Rc};

/// Sorted stretches that do not overlap. Each holds at least one byte.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Ranges(Vec<Stretch>);

#[derive(Clone, Debug, PartialEq)]
struct Stretch {
    range: Range<usize>,
    /// `None` if it is solid. Otherwise `range` is at least one period long.
    pattern: Option<Pattern>,
}

#[derive(Clone, Debug, PartialEq)]
struct Pattern {
    /// The bytes of one period, counted from 0. It has some, and lacks some.
    unit: Rc<Ranges>,
    period: usize,
    /// How far into a period the stretch starts.
    phase: usize,
}

impl Ranges {
    pub(super) fn one(range: Range<usize>) -> Self {
        let mut set = Self::default();
        set.push(Stretch::solid(range));
        set
    }

    /// `count` copies of it, each `stride` after the last. It must lie in `0..extent`.
    pub(super) fn repeated(&self, extent: usize, stride: usize, count: usize) -> Self {
        if count == 1 {
            return self.clone();
        }
        let mut all = Self::default();
        if extent <= stride {
            let unit = self.moved(&(0..extent), &(0..stride));
            all.push_repeats(unit, stride, 0..stride.saturating_mul(count));
        } else if count > 0 {
            let half = self.repeated(extent, stride, count / 2);
            all = half.shifted(count / 2 * stride);
            all.add(&half);
            if count % 2 == 1 {
                all.add(&self.shifted((count - 1) * stride));
            }
        }
        all
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn first(&self) -> Option<usize> {
        let stretch = self.0.first()?;
        let start = stretch.range.start;
        match &stretch.pattern {
            Some(pattern) => stretch.opened(start..start + pattern.period).first(),
            None => Some(start),
        }
    }

    /// A range that holds it all. It is the least such, unless an end of it is a pattern.
    pub(super) fn outline(&self) -> Range<usize> {
        let ends = self.0.first().zip(self.0.last());
        ends.map_or(0..0, |(first, last)| first.range.start..last.range.end)
    }

    pub(super) fn shifted(&self, distance: usize) -> Self {
        self.moved(&(0..usize::MAX), &(distance..usize::MAX))
    }

    /// Where these bytes of a buffer at `from` are once it is at `to`, less any that it has lost.
    pub(super) fn moved(&self, from: &Range<usize>, to: &Range<usize>) -> Self {
        let mut moved = Self::default();
        moved.push_moved(
            self,
            from.start..from.start.saturating_add(to.len()),
            to.start,
        );
        moved
    }

    /// The positions of the stretches that reach into `range`.
    fn around(&self, range: &Range<usize>) -> Range<usize> {
        let first = (self.0).partition_point(|stretch| stretch.range.end <= range.start);
        first..first + self.0[first..].partition_point(|stretch| stretch.range.start < range.end)
    }

    /// Appends what `other` has in `window`, as if that began at `start`.
    fn push_moved(&mut self, other: &Self, window: Range<usize>, start: usize) {
        let shift = |address: usize| address - window.start + start;
        for stretch in &other.0[other.around(&window)] {
            let part = stretch.part(&window);
            let range = shift(part.range.start)..shift(part.range.end);
            self.push(Stretch { range, ..part });
        }
    }

    /// Fills `range`, which is a period or longer, with copies of `unit`.
    fn push_repeats(&mut self, unit: Self, period: usize, range: Range<usize>) {
        let pattern = match &unit.0[..] {
            [] => return,
            [only] if only.range == (0..period) && period.is_multiple_of(only.period()) => {
                only.pattern.clone()
            }
            _ => Some(Pattern {
                unit: Rc::new(unit),
                period,
                phase: 0,
            }),
        };
        self.push(Stretch { range, pattern });
    }

    /// Appends a stretch of any length, as part of the last if it goes on from that.
    fn push(&mut self, stretch: Stretch) {
        match self.0.last_mut() {
            _ if stretch.range.is_empty() => {}
            Some(last) if last.leads_into(&stretch) => last.range.end = stretch.range.end,
            _ if stretch.range.len() < stretch.period() => {
                let parts = stretch.opened(stretch.range.clone());
                parts.0.into_iter().for_each(|part| self.push(part));
            }
            _ => self.0.push(stretch),
        }
    }
}

impl Stretch {
    fn solid(range: Range<usize>) -> Self {
        Self {
            range,
            pattern: None,
        }
    }

    fn period(&self) -> usize {
        self.pattern.as_ref().map_or(1, |pattern| pattern.period)
    }

    /// Its pattern, for a stretch that starts at `address`.
    fn pattern_from(&self, address: usize) -> Option<Pattern> {
        let pattern = self.pattern.clone()?;
        let phase =
            (pattern.phase + (address - self.range.start) % pattern.period) % pattern.period;
        Some(Pattern { phase, ..pattern })
    }

    fn leads_into(&self, next: &Self) -> bool {
        self.range.end == next.range.start && self.pattern_from(self.range.end) == next.pattern
    }

    /// What it has in `window`. That may be less than a period, so it has to be pushed.
    fn part(&self, window: &Range<usize>) -> Self {
        let range = self.range.start.max(window.start)..self.range.end.min(window.end);
        Self {
            pattern: self.pattern_from(range.start),
            range,
        }
    }

    /// What it has in `window`, which lies inside it, with each period written out.
    fn opened(&self, mut window: Range<usize>) -> Ranges {
        let Some(mut pattern) = self.pattern_from(window.start) else {
            return Ranges::one(window);
        };
        let mut opened = Ranges::default();
        while !window.is_empty() {
            let length = window.len().min(pattern.period - pattern.phase);
            let part = pattern.phase..pattern.phase + length;
            opened.push_moved(&pattern.unit, part, window.start);
            (window.start, pattern.phase) = (window.start + length, 0);
        }
        opened
    }
}
