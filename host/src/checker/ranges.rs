//! Sets of bytes, as sorted stretches that are solid or repeat a pattern.
//!
//! A band of rows across a large batch is a great many pieces, and one pattern. So the work of
//! each operation follows the axes of the views, and not their lengths. It also follows the set
//! that is added, removed or looked for, and not the one that may have gathered many gaps.

mod change;
mod search;
mod stretch;
#[cfg(test)]
mod tests;
mod tree;

use std::ops::Range;

use self::{stretch::Stretch, tree::Tree};

/// Its stretches do not overlap, and each is at least one period long.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Ranges(Tree);

/// What a set has in some window, on the scale of another set's period.
enum Span<'a> {
    /// One stretch or none, for a period or longer.
    Even(Option<&'a Stretch>),
    /// Any number of stretches, within one period.
    Short,
}

impl Ranges {
    pub(super) fn one(range: Range<usize>) -> Self {
        Self::of(Stretch::solid(range))
    }

    fn of(stretch: Stretch) -> Self {
        let mut set = Self::default();
        set.insert(stretch);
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
            let repeats = Stretch::repeating(unit, stride, 0, 0..stride.saturating_mul(count));
            all = repeats.map(Self::of).unwrap_or_default();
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

    /// A range that holds it all. It is the least such, unless an end of it is a pattern.
    pub(super) fn outline(&self) -> Range<usize> {
        let ends = self.stretches().next().zip(self.last_up_to(usize::MAX));
        ends.map_or(0..0, |(first, last)| first.range.start..last.range.end)
    }

    pub(super) fn shifted(&self, distance: usize) -> Self {
        self.moved(&(0..usize::MAX), &(distance..usize::MAX))
    }

    /// Where these bytes of a buffer at `from` are once it is at `to`, less any that it has lost.
    pub(super) fn moved(&self, from: &Range<usize>, to: &Range<usize>) -> Self {
        let mut moved = Self::default();
        let window = from.start..from.start.saturating_add(to.len());
        moved.insert_moved(self, &window, to.start);
        moved
    }

    fn last_up_to(&self, address: usize) -> Option<&Stretch> {
        self.0.neighbours(address)[0]
    }

    fn stretches(&self) -> impl Iterator<Item = &Stretch> {
        self.around(0..usize::MAX)
    }

    /// The stretches that reach into `window`.
    fn around(&self, mut window: Range<usize>) -> impl Iterator<Item = &Stretch> {
        std::iter::from_fn(move || {
            let [last, next] = self.0.neighbours(window.clone().next()?);
            let found = last.filter(|last| last.range.end > window.start);
            let found = found.or(next.filter(|next| next.range.start < window.end))?;
            window.start = found.range.end;
            Some(found)
        })
    }

    /// How it begins in `rest`, and the window for which that holds.
    fn span(&self, rest: &Range<usize>, period: usize) -> (Span<'_>, Range<usize>) {
        let (here, end) = match self.around(rest.clone()).next() {
            Some(next) if next.range.start > rest.start => (None, next.range.start),
            Some(here) => (Some(here), here.range.end.min(rest.end)),
            None => (None, rest.end),
        };
        if end - rest.start >= period {
            return (Span::Even(here), rest.start..end);
        }
        // It stops at an edge, so that a long stretch after the short ones stays whole.
        let limit = rest.start.saturating_add(period);
        let end = match self.last_up_to(limit).filter(|_| limit < rest.end) {
            Some(last) if last.range.end <= limit => last.range.end,
            Some(last) => last.range.start,
            None => rest.end,
        };
        (Span::Short, rest.start..end)
    }

    /// Inserts what `other` has in `window`, as if that began at `start`.
    fn insert_moved(&mut self, other: &Self, window: &Range<usize>, start: usize) {
        for stretch in other.around(window.clone()) {
            let part = stretch.part(window);
            let start = part.range.start - window.start + start;
            self.insert(part.starting_at(start));
        }
    }

    /// Puts a stretch of any length into a gap, joined to those that it goes on from or into.
    fn insert(&mut self, mut stretch: Stretch) {
        if stretch.range.is_empty() {
            return;
        }
        let [before, after] = self.0.neighbours(stretch.range.start);
        if let Some(before) = before.filter(|before| before.leads_into(&stretch)) {
            stretch.range.start = before.range.start;
            stretch.pattern.clone_from(&before.pattern);
        }
        if let Some(after) = after.filter(|after| stretch.leads_into(after)) {
            stretch.range.end = after.range.end;
            self.0.remove(after.range.start);
        }
        if stretch.range.len() < stretch.period() {
            self.insert_opened(&stretch);
        } else {
            self.0.insert(stretch);
        }
    }

    /// Likewise, with each period written out.
    fn insert_opened(&mut self, stretch: &Stretch) {
        let Some(pattern) = &stretch.pattern else {
            return self.insert(stretch.clone());
        };
        for (start, offsets) in pattern.laps(stretch.range.clone()) {
            self.insert_moved(&pattern.unit, &offsets, start);
        }
    }
}
