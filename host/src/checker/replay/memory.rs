//! Where each buffer lies, and which of its bytes hold its own values.

use std::ops::Range;

use tightfit_core::internal::{Operand, Source, TensorId};

use super::Replay;
use crate::{
    Result,
    checker::ranges::Ranges,
    error::{ensure, error},
};

/// Writable memory: the arena, or the buffer of one output.
type Space = Option<u32>;

pub(super) fn space(source: Source) -> Option<Space> {
    match source {
        Source::Arena(_) => Some(None),
        Source::Output(index) => Some(Some(index)),
        Source::Weights(_) | Source::Input(_) => None,
    }
}

impl<'a> Replay<'a> {
    pub(super) fn name(&self, source: Source) -> String {
        match source {
            Source::Arena(TensorId(id)) => {
                format!("`{}`", self.names.get(id as usize).unwrap_or(&"?"))
            }
            Source::Weights(_) => "the weights".to_owned(),
            Source::Input(index) => format!("input {index}"),
            Source::Output(index) => format!("output {index}"),
        }
    }

    /// The addresses of a whole buffer within its space.
    pub(super) fn base(&self, source: Source) -> Result<Range<usize>> {
        let place = match source {
            Source::Arena(id) => {
                let (place, arena) = (self.plan().tensor(id)?, self.plan().arena_bytes()?);
                let spans = |&border: &usize| place.start < border && border < place.end;
                (place.end <= arena && !self.borders.iter().any(spans)).then_some(place)
            }
            Source::Weights(start) => usize::try_from(start)
                .ok()
                .map(|start| start..self.image.weights().len()),
            Source::Input(index) => self.input_bytes.get(index as usize).map(|&bytes| 0..bytes),
            Source::Output(index) => self.output_bytes.get(index as usize).map(|&bytes| 0..bytes),
        };
        place.ok_or_else(|| {
            error!(
                Invalid,
                "{} lies outside the memory of the run",
                self.name(source)
            )
        })
    }

    pub(super) fn address(&self, operand: &Operand, step: &str) -> Result<usize> {
        let base = self.base(operand.source)?;
        let name = || self.name(operand.source);
        ensure!(
            operand.bytes.end <= base.len(),
            Invalid,
            "`{step}` reaches past the end of {}",
            name()
        );
        Ok(base.start + operand.bytes.start)
    }

    pub(super) fn expect(&self, source: Source, bytes: &Ranges, reader: &str) -> Result<()> {
        ensure!(
            !self.folded.contains_key(&source),
            Invalid,
            "{reader} reads {} before it has all its rows",
            self.name(source)
        );
        let nothing = Ranges::default();
        let held = self.held.get(&source).unwrap_or(&nothing);
        let Some(address) = held.first_lacking(bytes) else {
            return Ok(());
        };
        let name = self.name(source);
        Err(match self.overwritten_by.get(&source) {
            Some(culprit) => error!(
                Invalid,
                "{reader} reads {name} at byte {address}, which `{culprit}` overwrote"
            ),
            None => error!(
                Invalid,
                "{reader} reads {name} at byte {address}, which nothing has written"
            ),
        })
    }

    pub(super) fn store(&mut self, source: Source, bytes: &Ranges, step: &'a str) {
        let own = self.held.entry(source).or_default();
        let before = own.outline();
        own.add(bytes);
        let after = own.outline();
        // Each output has a buffer to itself.
        let Source::Arena(id) = source else { return };
        self.tenants.shift(id, &before, &after);
        for other in self.tenants.meeting(&bytes.outline()) {
            let held = self.held.entry(Source::Arena(other)).or_default();
            if other != id && held.meets(bytes) {
                let before = held.outline();
                held.remove(bytes);
                self.tenants.shift(other, &before, &held.outline());
                if held.is_empty() {
                    self.held.remove(&Source::Arena(other));
                }
                self.overwritten_by.insert(Source::Arena(other), step);
            }
        }
    }
}
