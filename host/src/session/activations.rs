//! Where a run's activations come from: the planned arena, or an allocation for each.

use std::ops::{DerefMut, Range};

use tightfit_core::{
    Image, ImageError, LazyTensor, Plan, Workspace,
    internal::{Assignment, Block, Course, Junction, SeparateTensors, TensorId},
};

use super::engine::Engine;
use crate::{Allocation, Arena, Placement, Result, bill::Timeline, tensor::AlignedBytes};

pub(super) struct Activations {
    arena: Arena,
    pub placement: Placement,
    /// The planned arena. It is kept between runs only while it holds inputs, outputs or state.
    planned: Option<Allocation>,
    /// The most that a run has needed of it. With junctions, later runs take that from the start.
    largest: usize,
    /// The addresses that huge pages were last asked for, which the next run usually gets again.
    advised: Range<usize>,
    pub needs_reset: bool,
    timeline: Timeline,
    pooled: Separate<Allocation>,
    heap: Separate<AlignedBytes>,
}

/// The tensors that are alive.
#[derive(Debug)]
struct Separate<T>(Vec<(TensorId, T)>);

impl<T: DerefMut<Target = [u8]> + std::fmt::Debug> SeparateTensors for Separate<T> {
    fn lend<'s>(&'s mut self, borrower: &mut dyn FnMut(TensorId, &'s mut [u8])) {
        self.0
            .iter_mut()
            .for_each(|(id, memory)| borrower(*id, memory));
    }
}

/// Everything that a run needs but its activations.
pub(super) struct Run<'r, 't> {
    pub engine: &'r Engine,
    pub image: Image<'r>,
    /// Settled for the inputs. Junctions change it.
    pub table: &'r mut [i64],
    pub inputs: &'r [LazyTensor<'t>],
    pub outputs: &'r mut [LazyTensor<'t>],
}

impl Activations {
    /// Empty ones for another image, from the same arena.
    pub(super) fn renewed(&self, timeline: impl FnOnce() -> Timeline) -> Self {
        Self::new(self.arena.clone(), self.placement, timeline)
    }

    pub(super) fn new(
        arena: Arena,
        placement: Placement,
        timeline: impl FnOnce() -> Timeline,
    ) -> Self {
        let timeline = if placement == Placement::Planned {
            Timeline::default()
        } else {
            timeline()
        };
        Self {
            arena,
            placement,
            planned: None,
            largest: 0,
            advised: 0..0,
            needs_reset: true,
            timeline,
            pooled: Separate(Vec::new()),
            heap: Separate(Vec::new()),
        }
    }

    /// The planned arena, taken now if it is not held already.
    pub(super) fn planned(&mut self, plan: &Plan<'_>) -> Result<&mut [u8]> {
        let image = plan.image();
        let held = match self.planned.take() {
            Some(held) => held,
            None => {
                let seen = self.largest * usize::from(image.is_dynamic());
                let fresh = self.arena.allocate(plan.arena_bytes()?.max(seen))?;
                // With symbols, a run may touch only the start of each slot.
                let is_fixed = !image.is_dynamic() && image.symbols().next().is_none();
                let addresses = fresh.as_ptr().addr()..fresh.as_ptr().addr() + fresh.len();
                if is_fixed && addresses != self.advised {
                    self.advised = addresses;
                    fresh.prefer_huge_pages();
                }
                fresh
            }
        };
        Ok(self.planned.insert(held))
    }

    pub(super) fn held(&self) -> &[u8] {
        self.planned.as_deref().unwrap_or_default()
    }

    /// What the run left in a slot, until [`end_run`](Self::end_run).
    pub(super) fn result(&self, id: TensorId, place: &Range<usize>) -> Result<&[u8]> {
        let found = match self.placement {
            Placement::Planned => self.held().get(place.clone()),
            Placement::Arena => self.pooled.get(id).get(..place.len()),
            Placement::Heap => self.heap.get(id).get(..place.len()),
        };
        Ok(found.ok_or(ImageError::Malformed("a slot lies outside the arena"))?)
    }

    pub(super) fn end_run(&mut self) {
        self.pooled.0.clear();
        self.heap.0.clear();
    }

    pub(super) fn run(&mut self, run: Run<'_, '_>) -> Result<()> {
        let (arena, plan) = (self.arena.clone(), Plan::new(run.image, run.table));
        let scratch_bytes = run.engine.scratch_bytes(&plan)?;
        let timeline = &self.timeline;
        match self.placement {
            Placement::Planned => {
                let held = self.planned(&plan)?.len();
                self.grow(plan.arena_bytes()?, held, 0)?;
                if self.needs_reset {
                    plan.reset(self.planned(&plan)?)?;
                    self.needs_reset = false;
                }
                let mut planned = Planned {
                    activations: self,
                    has_grown: false,
                };
                run.follow(&mut planned, &mut arena.allocate(scratch_bytes)?)
            }
            Placement::Arena => {
                let allocate = |bytes| Ok(arena.allocate(bytes)?);
                self.pooled.run(run, timeline, scratch_bytes, &allocate)
            }
            Placement::Heap => (self.heap).run(run, timeline, scratch_bytes, &AlignedBytes::zeroed),
        }
    }

    /// Makes the planned arena hold `bytes`, and `spare` more if it can, keeping its first `used`.
    /// Says whether it had to grow.
    fn grow(&mut self, bytes: usize, used: usize, spare: usize) -> Result<bool> {
        if bytes <= self.held().len() {
            self.largest = self.largest.max(bytes);
            return Ok(false);
        }
        let ample = self.arena.allocate(bytes.saturating_add(spare));
        let mut larger = ample.or_else(|_| self.arena.allocate(bytes))?;
        larger[..used].copy_from_slice(&self.held()[..used]);
        (self.planned, self.largest) = (Some(larger), bytes);
        // So that memory follows the largest size, and not the sum of those on the way there.
        self.arena.shrink();
        Ok(true)
    }

    /// Gives the planned arena back, for another session to use.
    pub(super) fn release(&mut self) {
        self.planned = None;
    }
}

/// One way to hold a run's activations.
trait Memory {
    /// Makes sure of the tensors that the block at `time` touches.
    fn prepare(&mut self, plan: &Plan<'_>, time: usize, block: &Block<'_>) -> Result<()>;

    fn workspace<'w, 't>(
        &'w mut self,
        scratch: &'w mut [u8],
        ports: (&'w [LazyTensor<'t>], &'w mut [LazyTensor<'t>]),
    ) -> Workspace<'w, 't>;

    /// Gives tensors the sizes that `assignment` has left in `plan`. The arena had `before` bytes.
    fn resize(&mut self, plan: &Plan<'_>, assignment: &Assignment<'_>, before: usize)
    -> Result<()>;
}

impl Run<'_, '_> {
    /// Runs each block that the image's course comes to.
    fn follow(self, memory: &mut impl Memory, scratch: &mut [u8]) -> Result<()> {
        let (image, table, executor) = (self.image, self.table, self.engine.executor());
        let mut workspace = memory.workspace(scratch, (self.inputs, self.outputs));
        workspace.check(&Plan::new(image, table))?;
        let mut course = Course::new(&image);
        while let Some((time, block)) = course.next() {
            let plan = Plan::new(image, table);
            memory.prepare(&plan, time, &block)?;
            let mut workspace = memory.workspace(scratch, (self.inputs, self.outputs));
            executor.run_block(&plan, &block, &mut workspace)?;
            match &block {
                Block::Junction(Junction::Assign(assignment)) => {
                    let before = plan.arena_bytes()?;
                    assignment.settle(&image, table, |plan, _, it| workspace.number(plan, it))?;
                    memory.resize(&Plan::new(image, table), assignment, before)?;
                }
                Block::Junction(jump) => course.follow(jump, table)?,
                _ => {}
            }
        }
        Ok(())
    }
}

struct Planned<'a> {
    activations: &'a mut Activations,
    has_grown: bool,
}

impl Memory for Planned<'_> {
    fn prepare(&mut self, _: &Plan<'_>, _: usize, _: &Block<'_>) -> Result<()> {
        Ok(())
    }

    fn workspace<'w, 't>(
        &'w mut self,
        scratch: &'w mut [u8],
        (inputs, outputs): (&'w [LazyTensor<'t>], &'w mut [LazyTensor<'t>]),
    ) -> Workspace<'w, 't> {
        let arena = self.activations.planned.as_deref_mut();
        Workspace::new(arena.unwrap_or_default(), scratch, inputs, outputs)
    }

    fn resize(
        &mut self,
        plan: &Plan<'_>,
        assignment: &Assignment<'_>,
        before: usize,
    ) -> Result<()> {
        // What grows twice in a run may well grow on every trip of a loop.
        let bytes = plan.arena_bytes()?;
        let spare = bytes / 2 * usize::from(self.has_grown);
        self.has_grown |= self.activations.grow(bytes, before, spare)?;
        Ok(assignment.relocate(plan, self.activations.planned(plan)?)?)
    }
}

struct OneByOne<'a, T> {
    tensors: &'a mut Separate<T>,
    timeline: &'a Timeline,
    allocate: &'a dyn Fn(usize) -> Result<T>,
}

impl<T: DerefMut<Target = [u8]> + std::fmt::Debug> Separate<T> {
    fn get(&self, id: TensorId) -> &[u8] {
        let found = self.0.iter().find(|(held, _)| *held == id);
        found.map_or(&[], |(_, memory)| memory)
    }

    fn run(
        &mut self,
        run: Run<'_, '_>,
        timeline: &Timeline,
        scratch_bytes: usize,
        allocate: &dyn Fn(usize) -> Result<T>,
    ) -> Result<()> {
        let mut memory = OneByOne {
            tensors: self,
            timeline,
            allocate,
        };
        run.follow(&mut memory, &mut allocate(scratch_bytes)?)
    }
}

impl<T: DerefMut<Target = [u8]> + std::fmt::Debug> Memory for OneByOne<'_, T> {
    fn prepare(&mut self, plan: &Plan<'_>, time: usize, block: &Block<'_>) -> Result<()> {
        let (tensors, lifetimes) = (&mut self.tensors.0, &self.timeline.lifetimes);
        tensors.retain(|(id, _)| (lifetimes[id][0]..=lifetimes[id][1]).contains(&time));
        for id in block.tensors() {
            if tensors.iter().all(|(held, _)| *held != id) {
                tensors.push((id, (self.allocate)(plan.tensor(id)?.len())?));
            }
        }
        Ok(())
    }

    fn workspace<'w, 't>(
        &'w mut self,
        scratch: &'w mut [u8],
        (inputs, outputs): (&'w [LazyTensor<'t>], &'w mut [LazyTensor<'t>]),
    ) -> Workspace<'w, 't> {
        Workspace::separate(self.tensors, scratch, inputs, outputs)
    }

    fn resize(&mut self, plan: &Plan<'_>, _: &Assignment<'_>, _: usize) -> Result<()> {
        for (id, memory) in &mut self.tensors.0 {
            let bytes = plan.tensor(*id)?.len();
            if bytes > memory.len() {
                let mut larger = (self.allocate)(bytes)?;
                larger[..memory.len()].copy_from_slice(memory);
                *memory = larger;
            }
        }
        Ok(())
    }
}
