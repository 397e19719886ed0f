//! The executor: walks a plan's blocks and hands each step to the kernels.

#[allow(missing_docs, reason = "only reachable through `internal`")]
mod call;
mod claims;
#[allow(missing_docs, reason = "only reachable through `internal`")]
mod course;
mod fork;
mod overlap;
mod share;
mod spread;
mod workspace;

use self::workspace::Memory;
pub use self::{
    call::{Call, Input, Kernels, Output, TaskScratch, Work},
    course::Course,
    workspace::{SeparateTensors, Workspace},
};
use crate::{
    ImageError, Plan, Pool, RunError, Serial, Tasks, Workers,
    image::records::{Block, List, StepRecord},
    plan::Step,
    primitive::MAX_INPUTS,
};

/// Told when each step starts and ends, on the thread that runs it.
#[doc(hidden)]
pub trait Observer: Sync {
    fn started(&self, step: &Step<'_>, call: &Call<'_>);
    fn finished(&self, step: &Step<'_>);
}

/// Asked, before each block and each trip of one, whether the run should stop.
#[doc(hidden)]
pub trait Interrupt: Sync {
    fn is_due(&self) -> bool;
}

/// Runs plans. It owns no memory and no threads.
///
/// The front page of `tightfit-kernels` shows a whole run.
pub struct Executor<'e, K> {
    kernels: &'e K,
    pool: &'e dyn Pool,
    lane_pool: &'e dyn Pool,
    most_workers: Workers,
    tasks_per_worker: Tasks,
    observer: Option<&'e dyn Observer>,
    interrupt: Option<&'e dyn Interrupt>,
}

impl<'e, K: Kernels> Executor<'e, K> {
    /// An executor that works on the calling thread alone.
    pub fn new(kernels: &'e K) -> Self {
        Self {
            kernels,
            pool: &Serial,
            lane_pool: &Serial,
            most_workers: Workers::new(usize::MAX),
            // Enough to even out a worker that is interrupted, and few enough to keep tiles long.
            tasks_per_worker: Tasks::new(8),
            observer: None,
            interrupt: None,
        }
    }

    /// Shares each step among the threads of `pool`, as many as the scratch has slots for.
    #[must_use]
    pub fn pool(self, pool: &'e dyn Pool) -> Self {
        Self { pool, ..self }
    }

    /// Uses no more than `most_workers` of the pool's threads, even where there is scratch to spare.
    #[must_use]
    pub fn workers(self, most_workers: Workers) -> Self {
        Self {
            most_workers,
            ..self
        }
    }

    /// Runs independent branches at once on the threads of `lane_pool`, if the image has any.
    /// The scratch is then divided evenly among that pool's workers.
    #[must_use]
    pub fn lane_pool(self, lane_pool: &'e dyn Pool) -> Self {
        Self { lane_pool, ..self }
    }

    /// How finely a step is cut. It changes neither the memory needed nor the result.
    #[must_use]
    pub fn tasks_per_worker(self, tasks_per_worker: Tasks) -> Self {
        Self {
            tasks_per_worker,
            ..self
        }
    }

    /// Runs every step. Nothing is written unless all tensors are bound and large enough.
    pub fn run<'a>(
        &self,
        plan: &Plan<'a>,
        workspace: &mut Workspace<'_, '_>,
    ) -> Result<(), RunError<'a>> {
        if plan.image().is_dynamic() {
            return Err(RunError::NeedsSession);
        }
        workspace.check(plan)?;
        let mut blocks = plan.image().blocks();
        blocks.try_for_each(|block| self.run_block(plan, &block, workspace))
    }

    #[doc(hidden)]
    #[must_use]
    pub fn observer(self, observer: Option<&'e dyn Observer>) -> Self {
        Self { observer, ..self }
    }

    #[doc(hidden)]
    #[must_use]
    pub fn interrupt(self, interrupt: &'e dyn Interrupt) -> Self {
        Self {
            interrupt: Some(interrupt),
            ..self
        }
    }

    /// A junction has no steps, and is left to the caller's [`Course`].
    #[doc(hidden)]
    pub fn run_block<'a>(
        &self,
        plan: &Plan<'a>,
        block: &Block<'a>,
        workspace: &mut Workspace<'_, '_>,
    ) -> Result<(), RunError<'a>> {
        self.poll()?;
        match *block {
            Block::Junction(_) => Ok(()),
            Block::Loop { trips, steps } => (0..plan.size(trips)?).try_for_each(|trip| {
                self.poll()?;
                self.run_in_order(plan, steps, trip, workspace)
            }),
            Block::Fork { lanes } => match self.run_at_once(plan, lanes, workspace) {
                Some(result) => result,
                None => lanes
                    .iter()
                    .try_for_each(|lane| self.run_in_order(plan, lane, 0, workspace)),
            },
        }
    }

    #[doc(hidden)]
    pub fn poll(&self) -> Result<(), RunError<'static>> {
        match self.interrupt.is_some_and(Interrupt::is_due) {
            true => Err(RunError::Cancelled),
            false => Ok(()),
        }
    }

    fn run_in_order<'a>(
        &self,
        plan: &Plan<'a>,
        steps: List<'a, StepRecord<'a>>,
        trip: usize,
        workspace: &mut Workspace<'_, '_>,
    ) -> Result<(), RunError<'a>> {
        for record in steps.iter() {
            let step = plan.step(&record)?;
            let operands = || step.inputs.iter().chain([&step.output]);
            let opened = workspace.open::<{ MAX_INPUTS + 1 }>(|source| {
                operands().any(|operand| operand.source == source)
            });
            let (memory, scratch) =
                opened.ok_or(ImageError::Malformed("a buffer is listed twice"))?;
            self.run_step(plan, &step, trip, &memory, scratch)?;
        }
        Ok(())
    }

    fn run_step<'a, const N: usize>(
        &self,
        plan: &Plan<'a>,
        step: &Step<'a>,
        trip: usize,
        memory: &Memory<'_, '_, N>,
        scratch: &mut [u8],
    ) -> Result<(), RunError<'a>> {
        let mut inputs = heapless::Vec::new();
        let call = memory.call(plan, step, trip, &mut inputs)?;
        if call.rows.is_empty() || call.output.view.elements() == 0 {
            return Ok(());
        }
        self.observer
            .inspect(|observer| observer.started(step, &call));
        let result = self.share(
            step.name,
            &step.primitive,
            &call,
            plan.image().scratch(),
            scratch,
        );
        self.observer.inspect(|observer| observer.finished(step));
        result
    }
}
