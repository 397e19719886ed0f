//! Looking for the bytes of one set in another.

use super::{Ranges, Span, Stretch};

impl Ranges {
    pub(in crate::checker) fn meets(&self, other: &Self) -> bool {
        self.find_among(other, true).is_some()
    }

    /// The first byte of `other` that it does not have.
    pub(in crate::checker) fn first_lacking(&self, other: &Self) -> Option<usize> {
        self.find_among(other, false)
    }

    fn find_among(&self, other: &Self, is_held: bool) -> Option<usize> {
        other
            .stretches()
            .find_map(|bytes| self.find(bytes, is_held))
    }

    /// The first of `bytes` that it has, or else the first that it lacks.
    fn find(&self, bytes: &Stretch, is_held: bool) -> Option<usize> {
        let mut rest = bytes.range.clone();
        while !rest.is_empty() {
            let (span, mut window) = self.span(&rest, bytes.period());
            rest.start = window.end;
            let found = match span {
                Span::Even(Some(
                    own @ Stretch {
                        pattern: Some(_), ..
                    },
                )) => {
                    if let Some(period) = own.common_period(bytes, &window) {
                        window.end = window.start + period;
                    }
                    match bytes.period() > own.period() {
                        true => self.find_among(&bytes.opened(&window), is_held),
                        false => own.part(&window).find_in_unit(bytes, is_held),
                    }
                }
                Span::Even(own) if own.is_some() == is_held => bytes.part(&window).first(),
                Span::Even(_) => None,
                Span::Short => self.find_among(&bytes.opened(&window), is_held),
            };
            if found.is_some() {
                return found;
            }
        }
        None
    }
}

impl Stretch {
    /// A unit may be long, so it is `bytes` that are moved to it.
    fn find_in_unit(&self, bytes: &Self, is_held: bool) -> Option<usize> {
        let pattern = self.pattern.as_ref()?;
        pattern
            .laps(self.range.clone())
            .find_map(|(start, offsets)| {
                let part = bytes.part(&(start..start + offsets.len()));
                let offset = (pattern.unit).find(&part.starting_at(offsets.start), is_held)?;
                Some(start + (offset - offsets.start))
            })
    }

    fn first(&self) -> Option<usize> {
        match self.pattern {
            Some(_) => self.find_in_unit(&Self::solid(self.range.clone()), true),
            None => Some(self.range.start),
        }
    }
}
