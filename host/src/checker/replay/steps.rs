//! What one step reads and writes.

use std::ops::Range;

use tightfit_core::internal::{Operand, Step};

use super::{Replay, memory::space, races::Access};
use crate::{
    Result,
    checker::{
        footprint::{Footprint, footprint},
        rolling::Rolling,
    },
    error::{ensure, error},
};

impl<'a> Replay<'a> {
    fn read(
        &self,
        operand: &Operand,
        rows: Range<usize>,
        bytes: &Footprint,
        step: &str,
    ) -> Result<()> {
        let address = self.address(operand, step)?;
        let first_lost = |ring| {
            let find = |held: &Rolling| held.first_lost((&operand.view, ring), address, rows);
            match self.rows.get(&operand.source) {
                Some(held) => find(held),
                None => find(&Rolling::default()),
            }
        };
        if let Some(row) = operand.view.ring.and_then(first_lost) {
            let name = self.name(operand.source);
            return Err(error!(
                Invalid,
                "`{step}` reads row {row} of {name}, which is not in its rolling buffer"
            ));
        }
        // Gaps that are not tracked may well be unwritten.
        self.expect(operand.source, &bytes.sure(), &format!("`{step}`"))
    }

    pub(super) fn step(&mut self, step: &Step<'a>, trip: usize, lane: Option<usize>) -> Result<()> {
        let (rules, output, rows, name) = (
            step.primitive.rules(),
            &step.output,
            step.rows(trip),
            step.name,
        );
        if rows.is_empty() || output.view.elements() == 0 {
            return Ok(());
        }
        let target = self.address(output, name)?;
        ensure!(
            space(output.source).is_some(),
            Invalid,
            "`{name}` writes to {}",
            self.name(output.source)
        );
        let written = footprint(&output.view, target, rows.clone());

        let mut reads = Vec::new();
        for (index, input) in step.inputs.iter().enumerate() {
            let address = self.address(input, name)?;
            if space(input.source).is_none() || input.view.elements() == 0 {
                continue;
            }
            let needed = rules.rows_needed(index, [&input.view, &output.view], rows.clone());
            let read = footprint(&input.view, address, needed.clone());
            self.read(input, needed, &read, name)?;
            let same_elements = address == target
                && input.view.dtype.size() == output.view.dtype.size()
                && (&input.view.dims, input.view.ring) == (&output.view.dims, output.view.ring)
                && input.view.steps().eq(output.view.steps());
            let collides = space(input.source) == space(output.source)
                && (input.source != output.source || (read.is_exact && written.is_exact))
                && read.bytes.meets(&written.bytes);
            ensure!(
                !collides || (same_elements && rules.may_overwrite(index)),
                Invalid,
                "`{name}` overwrites {} while it still reads it",
                self.name(input.source)
            );
            reads.push((input.source, false, read));
        }
        if rules.folds_rows() {
            self.fold(step, rows, &written)?;
        } else {
            self.write(output, rows, &written, name)?;
        }
        let mut touched = reads.into_iter().chain([(output.source, true, written)]);
        let Some(lane) = lane else {
            return Ok(());
        };
        touched.try_for_each(|(source, writes, footprint)| {
            self.race(Access {
                lane,
                step: name,
                source,
                writes,
                footprint,
            })
        })
    }

    /// A band that adds to a result must follow the one before, and find what that left.
    fn fold(&mut self, step: &Step<'a>, rows: Range<usize>, written: &Footprint) -> Result<()> {
        let (source, name) = (step.output.source, step.name);
        let done = self.folded.remove(&source).unwrap_or(0);
        ensure!(
            done == rows.start,
            Invalid,
            "`{name}` goes on at row {} after {done} rows",
            rows.start
        );
        match done {
            0 => self.write(&step.output, step.output.view.rows(), written, name)?,
            _ => self.expect(source, &written.bytes, &format!("`{name}`"))?,
        }
        if rows.end < step.inputs[0].view.rows().end {
            self.folded.insert(source, rows.end);
        }
        Ok(())
    }

    fn write(
        &mut self,
        output: &Operand,
        rows: Range<usize>,
        written: &Footprint,
        step: &'a str,
    ) -> Result<()> {
        let source = output.source;
        if let Some(ring) = output.view.ring {
            ensure!(
                rows.len() <= ring.slots as usize,
                Invalid,
                "`{step}` writes more rows than its rolling buffer holds"
            );
            let address = self.address(output, step)?;
            let held = self.rows.entry(source).or_default();
            held.write((&output.view, ring), address, rows);
        } else if self.kept.contains(&source) {
            self.variables.insert(source);
        } else if !written.is_exact {
            self.blurred.insert(source);
        } else if !self.blurred.contains(&source) {
            let again = self
                .held
                .get(&source)
                .is_some_and(|held| held.meets(&written.bytes));
            ensure!(
                !again,
                Invalid,
                "`{step}` writes a part of {} that was already written",
                self.name(source)
            );
        }
        self.store(source, &written.bytes, step);
        Ok(())
    }
}
