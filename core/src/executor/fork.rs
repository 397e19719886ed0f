//! Running the lanes of a fork at the same time.
#![allow(unsafe_code)]

use core::ops::Range;

use super::{
    Executor, Kernels, Workspace,
    overlap::{Placed, are_disjoint},
    spread::spread,
    workspace::Memory,
};
use crate::{
    ALIGNMENT, Plan, RunError, Tasks, Workers,
    image::records::{List, StepRecord},
};

type Lanes<'a> = List<'a, List<'a, StepRecord<'a>>>;

/// The most buffers outside the planned arena that lanes running at once can use.
const MAX_BUFFERS: usize = 64;

impl<K: Kernels> Executor<'_, K> {
    /// `None` if nothing was run, because the lanes have to take turns.
    #[inline(never)]
    pub(super) fn run_at_once<'a>(
        &self,
        plan: &Plan<'a>,
        lanes: Lanes<'a>,
        workspace: &mut Workspace<'_, '_>,
    ) -> Option<Result<(), RunError<'a>>> {
        let planned = self.lane_pool.workers().get();
        if planned == 1 {
            return None;
        }
        let (memory, scratch) = workspace.open::<MAX_BUFFERS>(|source| {
            let mut steps = lanes.iter().flat_map(List::iter);
            steps.any(|step| {
                step.inputs
                    .iter()
                    .chain(step.outputs.iter())
                    .any(|o| o.source == source)
            })
        })?;
        let share = scratch.len() / planned / ALIGNMENT * ALIGNMENT;
        if share < plan.scratch_bytes(Workers::ONE).ok()? || !are_independent(plan, lanes, &memory)?
        {
            return None;
        }
        let run_lane = |lane: Range<usize>, own: &mut [u8], _| {
            let mut records = lanes
                .iter()
                .nth(lane.start)
                .into_iter()
                .flat_map(List::iter);
            records
                .try_for_each(|record| self.run_step(plan, &plan.step(&record)?, 0, &memory, own))
        };
        let count = lanes.iter().count();
        let counts = (Workers::new(planned.min(count)), Tasks::new(count));
        // SAFETY: `are_independent` showed that no lane touches a byte that another writes.
        Some(unsafe { spread(self.lane_pool, counts, (scratch, share), false, &run_lane) })
    }
}

/// The checker proves this for the compiler's images, but memory safety cannot rest on a file.
/// `None` if a step is malformed, which running in turn will then report.
fn are_independent<'a>(
    plan: &Plan<'a>,
    lanes: Lanes<'a>,
    memory: &Memory<'_, '_, MAX_BUFFERS>,
) -> Option<bool> {
    let numbered = || {
        let lanes = lanes.iter().enumerate();
        lanes.flat_map(|(lane, steps)| steps.iter().map(move |step| (lane, step)))
    };
    for (lane, record) in numbered() {
        let step = plan.step(&record).ok()?;
        let mut listed = heapless::Vec::new();
        let call = memory.call(plan, &step, 0, &mut listed).ok()?;
        for (_, other) in numbered().filter(|&(other, _)| other != lane) {
            let written = plan.operand(other.outputs.encoded().next()?).ok()?;
            let written = Placed(&written.view, *memory.writable(plan, &written).ok()?);
            let inputs = call
                .inputs
                .iter()
                .map(|input| Placed(input.view, input.bytes));
            let mut touched = inputs.chain([Placed(call.output.view, *call.output.bytes)]);
            if !touched.all(|touched| are_disjoint(touched, written)) {
                return Some(false);
            }
        }
    }
    Some(true)
}
