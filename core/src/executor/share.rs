//! Sharing one call among workers.
#![allow(unsafe_code)]

use core::ops::Range;

use super::{Call, Executor, Kernels, TaskScratch, overlap::is_race_free, spread::spread};
use crate::{
    RunError, Scratch, Tasks, Workers,
    primitive::{Primitive, height},
};

/// A worker is woken only for about this much work: several times the cost of a fork and join.
const CYCLES_PER_WORKER: u64 = 8_000;

impl<K: Kernels> Executor<'_, K> {
    /// Cuts `scratch` into the parts of `layout`, and uses as many workers as get a slot.
    pub(super) fn share<'a>(
        &self,
        step: &'a str,
        primitive: &Primitive,
        call: &Call<'_>,
        layout: Scratch,
        scratch: &mut [u8],
    ) -> Result<(), RunError<'a>> {
        let needs = primitive.rules().scratch();
        let layout = layout.max(needs);
        let needed = layout.bytes(Workers::ONE).ok_or(RunError::TooLarge)?;
        if scratch.len() < needed {
            let (what, found) = ("the scratch", scratch.len());
            return Err(RunError::TooSmall {
                what,
                needed,
                found,
            });
        }
        if needed > 0 && !scratch.as_ptr().addr().is_multiple_of(8) {
            return Err(RunError::Misaligned);
        }
        let (shared, slots) = scratch.split_at_mut(layout.shared());
        let shared = &mut shared[..needs.shared()];
        shared.fill(0);
        let shared = &*shared;

        let work = self.kernels.work(primitive, call);
        let with_slots = slots
            .len()
            .checked_div(layout.per_worker())
            .unwrap_or(usize::MAX);
        let worth_waking = usize::try_from(work.cycles / CYCLES_PER_WORKER).unwrap_or(usize::MAX);
        let workers = self
            .pool
            .workers()
            .min(self.most_workers)
            .get()
            .min(with_slots)
            .min(worth_waking)
            .min(work.units);
        let compute = |units, own: &mut [u8], last_unit| {
            let own = &mut own[..needs.per_worker()];
            self.kernels.compute(
                primitive,
                call,
                units,
                TaskScratch {
                    shared,
                    own,
                    last_unit,
                },
            )
        };
        let result = if workers > 1 && is_race_free(primitive.rules(), call) {
            let tasks = workers
                .saturating_mul(self.tasks_per_worker.get())
                .min(work.units);
            let start = |task: usize| (task as u128 * work.units as u128 / tasks as u128) as usize;
            let task = |numbers: Range<usize>, own: &mut [u8], last: Option<usize>| {
                let last_unit = last.map(|last| start(last + 1) - 1);
                compute(start(numbers.start)..start(numbers.end), own, last_unit)
            };
            let counts = (Workers::new(workers), Tasks::new(tasks));
            // SAFETY: tasks get different units, so by the promise of `Kernels` they write
            // different elements; the shape rule made those different bytes, and `is_race_free`
            // showed that no other task reads them.
            unsafe { spread(self.pool, counts, (slots, layout.per_worker()), true, &task) }
        } else {
            compute(0..work.units, slots, None)
        };
        result.map_err(|fault| RunError::Fault { step, fault })
    }

    /// Checks and runs all rows of one call outside any image, as constant folding does.
    #[doc(hidden)]
    pub fn run_alone<'a>(
        &self,
        name: &'a str,
        primitive: &Primitive,
        mut call: Call<'_>,
        scratch: &mut [u8],
    ) -> Result<(), RunError<'a>> {
        let views = call.inputs.iter().map(|input| input.view);
        primitive.check(name, views, call.output.view, call.scalars)?;
        if call.output.view.elements() == 0 {
            return Ok(());
        }
        let first = call.inputs.first().map(|input| input.view);
        call.rows = 0..height(primitive.rules(), first, call.output.view);
        self.share(name, primitive, &call, Scratch::NONE, scratch)
    }
}
