//! What an image takes of a device, worked out without one: the same figures make the bill and
//! size a session.

mod bill;
mod pieces;
mod residence;
mod route;

use tightfit_core::{
    Image, Plan, RunError,
    internal::{Block, DeviceRecord, MAX_INPUTS, Primitive, Section, Step, StepRecord, decode},
};

pub use self::bill::{CpuStep, DeviceBill};
pub(super) use self::{
    pieces::Pieces,
    residence::{Residence, weight_range},
    route::{Action, Route, Side},
};
use super::{
    arena::ALIGNMENT,
    driver::Address,
    launch::{self, Job},
};
use crate::{
    Result,
    bill::{PortBytes, worst_case_table},
    error::error,
};

/// The unit in which every known GPU hands out memory. A budget allows for rounding up to it.
const GRANULE: usize = 2 << 20;

/// Rounds up. What saturates is more than any device has.
fn rounded(bytes: usize, unit: usize) -> usize {
    bytes.checked_next_multiple_of(unit).unwrap_or(usize::MAX)
}

pub(super) fn aligned(bytes: usize) -> usize {
    rounded(bytes, ALIGNMENT)
}

pub(super) fn sum(parts: impl IntoIterator<Item = usize>) -> usize {
    parts.into_iter().fold(0, usize::saturating_add)
}

/// What holds for all runs of an image.
pub(super) struct Layout {
    pub residence: Residence,
    pub has_budget: bool,
    pub scratch_limit: usize,
    /// Present if every dimension is bounded.
    pub largest: Option<Largest>,
}

/// What a session needs at any lengths within the bounds.
pub(super) struct Largest {
    pub ports: PortBytes,
    pub scratch_bytes: usize,
    /// All of its own memory.
    pub bytes: usize,
}

impl Layout {
    /// Fails if the image's budget cannot be met.
    pub(super) fn of(image: &Image<'_>) -> Result<Self> {
        let record = image.list::<DeviceRecord>(Section::Device).iter().next();
        let record = record.ok_or_else(|| {
            let target = image.target();
            error!(
                Options,
                "the model was compiled for {target}; compile it for the cuda target to run it on a GPU"
            )
        })?;
        let narrow = |bytes: u64| usize::try_from(bytes).unwrap_or(usize::MAX);
        let scratch_limit = narrow(record.scratch_limit);
        let mut largest = None;
        let mut residence = Residence::unlimited(image);
        if let Some(table) = worst_case_table(image) {
            let plan = Plan::new(*image, &table);
            let ports = PortBytes::at_most(&plan);
            let own = |scratch| own_bytes(&plan, &ports, &ports, scratch);
            let mut scratch_bytes = most_scratch(&plan).min(scratch_limit);
            if let Some(budget) = record.budget {
                let limit = Some(narrow(budget)).filter(|_| budget != DeviceRecord::LEAST);
                let beside = |scratch| residence.within(limit, &plan, own(scratch)?);
                // Scratch only buys speed, so it is never why a model does not fit.
                residence = beside(scratch_bytes).or_else(|_| {
                    scratch_bytes = 0;
                    beside(0)
                })?;
            }
            let bytes = sum([
                own(scratch_bytes)?,
                residence.window_bytes,
                residence.window_bytes,
            ]);
            largest = Some(Largest {
                ports,
                scratch_bytes,
                bytes,
            });
        }
        Ok(Self {
            residence,
            has_budget: record.budget.is_some(),
            scratch_limit,
            largest,
        })
    }

    pub(super) fn may_have_scratch(&self) -> bool {
        let largest = self.largest.as_ref();
        largest.map_or(self.scratch_limit, |largest| largest.scratch_bytes) > 0
    }

    /// With bounds it is the same at all shapes, so that nothing moves.
    pub(super) fn scratch_bytes(&self, route: &Route) -> usize {
        let largest = self.largest.as_ref().map(|largest| largest.scratch_bytes);
        largest.unwrap_or(route.scratch_bytes.min(self.scratch_limit))
    }
}

/// Refuses an image that no GPU could run within its budget.
pub(crate) fn check(image: &Image<'_>) -> Result<()> {
    Layout::of(image).map(drop)
}

/// The least budget that an image can meet. Every dimension must be bounded.
pub(crate) fn least_budget(image: &Image<'_>) -> Result<usize> {
    let table = worst_case_table(image).ok_or(RunError::TooLarge)?;
    let plan = Plan::new(*image, &table);
    let ports = PortBytes::at_most(&plan);
    let own = own_bytes(&plan, &ports, &ports, 0)?;
    Ok(Residence::unlimited(image)
        .within(None, &plan, own)?
        .total(own))
}

/// A session's memory but for its windows, with its inputs and outputs in the host's memory. What
/// is carried has the `most` room from the start.
fn own_bytes(
    plan: &Plan<'_>,
    ports: &PortBytes,
    most: &PortBytes,
    scratch_bytes: usize,
) -> Result<usize> {
    let (image, carried) = (plan.image(), plan.image().carried());
    let sizes = |is_carried| if is_carried { most } else { ports };
    let mut parts = vec![launch::FAULT_BYTES, scratch_bytes, plan.arena_bytes()?];
    for (input, _) in image.external_inputs() {
        parts.push(sizes(carried.clone().any(|it| it.input as usize == input)).port(input)?);
    }
    for output in 0..image.outputs().count() {
        parts.push(sizes(carried.clone().any(|it| it.output as usize == output)).output(output)?);
    }
    Ok(sum(parts.into_iter().map(aligned)))
}

/// The bounds need not be lengths that the model accepts, and every step also runs with less.
fn most_scratch(plan: &Plan<'_>) -> usize {
    let blocks = plan.image().blocks().filter(has_kernels);
    let steps = blocks.flat_map(|block| block.steps());
    let steps = steps.filter_map(|(_, record)| plan.step(&record).ok());
    steps.map(|step| scratch_of(&step)).max().unwrap_or(0)
}

fn scratch_of(step: &Step<'_>) -> usize {
    // The first trip of a loop may have no rows yet, and no trip has more than all of them.
    let whole = Step {
        band: None,
        ..step.clone()
    };
    with_job(&whole, 0, &[0; MAX_INPUTS + 1], |job| job.scratch_bytes())
}

/// Whether the device can run all of a block.
fn has_kernels(block: &Block<'_>) -> bool {
    let has_kernel = |record: StepRecord<'_>| {
        let operands = record.inputs.iter().chain(record.outputs.iter());
        decode::<Primitive>(record.primitive)
            .is_ok_and(|primitive| launch::has_kernel(&primitive, operands.map(|it| it.dtype)))
    };
    matches!(block, Block::Loop { .. }) && block.steps().all(|(_, record)| has_kernel(record))
}

pub(super) fn trips(plan: &Plan<'_>, block: &Block<'_>) -> Result<usize, RunError<'static>> {
    match *block {
        Block::Loop { trips, .. } => plan.size(trips),
        _ => Ok(1),
    }
}

/// `addresses` are those of the inputs' first elements, and then of the output's.
pub(super) fn with_job<T>(
    step: &Step<'_>,
    trip: usize,
    addresses: &[Address],
    act: impl FnOnce(&Job<'_>) -> T,
) -> T {
    let operands = step.inputs.iter().chain([&step.output]).zip(addresses);
    let operands: heapless::Vec<_, { MAX_INPUTS + 1 }> = operands
        .map(|(operand, &address)| launch::Operand {
            view: &operand.view,
            address,
        })
        .collect();
    act(&Job {
        primitive: &step.primitive,
        scalars: &step.scalars,
        inputs: &operands[..step.inputs.len()],
        output: operands[step.inputs.len()],
        rows: step.rows(trip),
        number: step.number as u32,
    })
}
