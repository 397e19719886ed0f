//! What junctions do to the bytes that a replay tracks.

use std::ops::Range;

use tightfit_core::{
    Plan,
    internal::{Assignment, Source},
};

use super::{Replay, memory::space};
use crate::{Result, checker::ranges::Ranges, error::ensure};

const JUNCTION: &str = "a junction";

impl<'a> Replay<'a> {
    /// `plan` has the sizes that it leaves. Only what it lists as kept survives it, so a step that
    /// reads what an earlier trip left in any other tensor is caught.
    pub(super) fn assignment(
        &mut self,
        assignment: &Assignment<'a>,
        plan: &Plan<'_>,
    ) -> Result<()> {
        if assignment.numbers.is_empty() {
            return Ok(());
        }
        for operand in assignment.operands() {
            let start = self.plan().size(operand.offset)? * size_of::<i64>();
            let (base, end) = (self.base(operand.source)?, start + size_of::<i64>());
            let name = self.name(operand.source);
            ensure!(
                end <= base.len(),
                Invalid,
                "{JUNCTION} reaches past the end of {name}"
            );
            if space(operand.source).is_some() {
                let element = Ranges::one(base.start + start..base.start + end);
                self.expect(operand.source, &element, JUNCTION)?;
            }
        }
        let kept: Vec<_> = assignment.kept().map(Source::Arena).collect();
        let before = self.places(&kept)?;
        self.table.copy_from_slice(plan.values());
        let after = self.places(&kept)?;
        let is_in_order =
            |places: &[Range<usize>]| places.windows(2).all(|pair| pair[0].end <= pair[1].start);
        let stays = before
            .iter()
            .zip(&after)
            .all(|(old, new)| old.start == new.start);
        ensure!(
            stays || assignment.moves,
            Invalid,
            "{JUNCTION} gives tensors new offsets, and does not move them"
        );
        let (old, new): (Vec<_>, Vec<_>) = (before.iter().cloned().zip(after.iter().cloned()))
            .filter(|(old, new)| !old.is_empty() && !new.is_empty())
            .unzip();
        ensure!(
            stays || (is_in_order(&old) && is_in_order(&new)),
            Invalid,
            "{JUNCTION} moves tensors past each other"
        );

        let moved = kept
            .iter()
            .zip(before)
            .zip(after)
            .map(|((source, old), new)| {
                let held = self.held.get(source).map(|held| held.moved(&old, &new));
                (*source, held.unwrap_or_default())
            });
        let moved: Vec<_> = moved.collect();
        self.forget_arena();
        for (source, bytes) in &moved {
            self.store(*source, bytes, JUNCTION);
        }
        self.kept = kept.into_iter().collect();
        Ok(())
    }

    /// The trips that are not replayed would have filled the rest of what the loop stacks.
    pub(super) fn leave_loop(&mut self) -> Result<()> {
        let stacks: Vec<_> = self.kept.intersection(&self.variables).copied().collect();
        for (&source, place) in stacks.iter().zip(self.places(&stacks)?) {
            self.store(source, &Ranges::one(place), "a later trip");
        }
        Ok(())
    }

    fn places(&self, sources: &[Source]) -> Result<Vec<Range<usize>>> {
        sources.iter().map(|&source| self.base(source)).collect()
    }

    fn forget_arena(&mut self) {
        self.held
            .retain(|source, _| !matches!(source, Source::Arena(_)));
        self.tenants = Default::default();
        self.rows.clear();
    }
}
