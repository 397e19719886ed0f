//! Adding and removing bytes. Two patterns are combined over one common period.

use std::ops::Range;

use super::{Ranges, Span, Stretch};

impl Ranges {
    pub(in crate::checker) fn add(&mut self, other: &Self) {
        self.mark_all(other, true);
    }

    pub(in crate::checker) fn remove(&mut self, other: &Self) {
        self.mark_all(other, false);
    }

    fn mark_all(&mut self, other: &Self, is_held: bool) {
        for bytes in other.stretches() {
            self.mark(bytes, is_held);
        }
    }

    fn mark(&mut self, bytes: &Stretch, is_held: bool) {
        let mut rest = bytes.range.clone();
        if bytes.pattern.is_none() {
            while self.take_first(&rest).is_some() {}
            if is_held {
                self.insert(bytes.clone());
            }
            return;
        }
        while !rest.is_empty() {
            let (span, window) = self.span(&rest, bytes.period());
            rest.start = window.end;
            match span {
                Span::Even(None) if is_held => self.insert(bytes.part(&window)),
                Span::Even(None) => {}
                Span::Even(Some(old)) if is_held && old.pattern.is_none() => {}
                Span::Even(Some(_)) => self.mark_within_one(&bytes.part(&window), is_held),
                Span::Short => self.mark_all(&bytes.opened(&window), is_held),
            }
        }
    }

    /// For a pattern that lies within one stretch.
    fn mark_within_one(&mut self, bytes: &Stretch, is_held: bool) {
        let window = &bytes.range;
        let Some(old) = self.take_first(window) else {
            return;
        };
        let Some(period) = old.common_period(bytes, window) else {
            if old.period() > bytes.period() {
                self.insert_opened(&old);
                return self.mark(bytes, is_held);
            }
            self.insert(old);
            return self.mark_all(&bytes.opened(window), is_held);
        };
        let range = 0..period;
        // A unit may be long, so it is the new bytes that are turned to match it.
        let (mut unit, phase) = match old.pattern {
            Some(old) if old.period == period => (old.unit, old.phase),
            pattern => (Self::of(Stretch { range, pattern }), 0),
        };
        let turned = Stretch {
            range: 0..period,
            pattern: bytes.pattern_from(window.start + period - phase),
        };
        unit.mark(&turned, is_held);
        if let Some(new) = Stretch::repeating(unit, period, phase, window.clone()) {
            self.insert(new);
        }
    }

    /// Cuts out what the first stretch that reaches into `window` has there.
    fn take_first(&mut self, window: &Range<usize>) -> Option<Stretch> {
        let start = self.around(window.clone()).next()?.range.start;
        let whole = self.0.remove(start)?;
        let taken = whole.part(window);
        self.insert(whole.part(&(start..taken.range.start)));
        self.insert(whole.part(&(taken.range.end..usize::MAX)));
        Some(taken)
    }
}
