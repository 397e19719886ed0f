//! The memory bill: what a run of an image will need, worked out without running it.

mod coverage;
mod lengths;
mod map;
mod text;
mod timeline;
mod worst_case;

use tightfit_core::{
    Image, Plan, RunError, Workers,
    internal::{Header, Primitive, Section, decode},
};

pub use self::{map::ArenaMap, text::printable};
pub(crate) use self::{
    timeline::Timeline,
    worst_case::{PortBytes, worst_case_table},
};
use crate::{Result, Session, Target, checker::check_plan, cuda::DeviceBill};

/// The memory that one run needs. It displays as a table for people.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bill {
    /// All writable memory: the inputs, outputs, arena, scratch, table and window below.
    pub ram_bytes: usize,
    /// The inputs in the caller's memory. Those with a slot count in the arena instead, and a
    /// carried one that grows in place counts in its output.
    pub input_bytes: usize,
    /// The outputs in the caller's memory. Unless lengths were asked for, this is enough at all
    /// lengths within the bounds, and so are the inputs.
    pub output_bytes: usize,
    /// The planned arena, which holds every activation.
    pub arena_bytes: usize,
    /// The most bytes alive in the arena at once, which no placement could go below.
    pub lower_bound_bytes: usize,
    /// The kernels' working memory, for all workers and lanes.
    pub scratch_bytes: usize,
    /// The executor's table of symbolic sizes.
    pub table_bytes: usize,
    /// The window through which a microcontroller reads weights in external flash.
    pub window_bytes: usize,
    /// The part of the arena that lasts from one run to the next.
    pub state_bytes: usize,
    /// The part of `ram_bytes` in each region; empty unless regions were asked for.
    pub region_bytes: Vec<usize>,
    /// The packed weights. They are read-only, and mapped in place from an image.
    pub weight_bytes: usize,
    /// The threads within a step that the scratch covers.
    pub workers: Workers,
    /// The branches running at once that the scratch covers.
    pub lanes: Workers,
    /// How many steps the schedule has.
    pub steps: usize,
    /// The length that each symbolic dimension was taken to have.
    pub dimensions: Vec<DimensionUsed>,
    /// Where the lower bound is reached; `None` if the arena is empty.
    pub peak: Option<Peak>,
    /// What a GPU needs, if the model was compiled for one. The figures above are the host's, for
    /// running all of it on the CPU.
    pub device: Option<DeviceBill>,
}

/// A symbolic dimension in a [`Bill`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DimensionUsed {
    /// Its name in the model.
    pub name: String,
    /// The length asked for, or else its upper bound, or else 1. Where an upper bound does not
    /// suit the model, it is a shorter length that does.
    pub length: usize,
    /// Whether it was taken as 1 for want of either.
    pub is_assumed: bool,
}

/// The step at which the most memory is alive.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Peak {
    /// Its position in the schedule, from 0.
    pub step: usize,
    /// The name of the model's node that it came from.
    pub name: String,
    /// What it does, such as `conv`.
    pub kind: &'static str,
    /// Largest first.
    pub tensors: Vec<LiveTensor>,
}

/// A tensor that is alive at the [`Peak`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LiveTensor {
    /// The name of the model's node that makes it.
    pub name: String,
    /// Its size in the arena.
    pub bytes: usize,
}

impl Bill {
    pub(crate) fn of(
        image: &Image<'_>,
        lengths: &[(&str, usize)],
        workers: Workers,
    ) -> Result<Self> {
        let dimensions = lengths::taken(image, lengths)?;
        let mut table = Vec::new();
        let plan = lengths::settle(image, &dimensions, &mut table)?;
        check_plan(&plan)?;
        let (lower_bound_bytes, peak) = find_peak(&plan)?;
        let steps = image.blocks().map(|block| block.steps().count()).sum();
        // The lengths that suit the model may be short of the bounds, and others longer.
        let worst_case = (lengths.is_empty().then(|| worst_case_table(image))).flatten();
        let largest = (worst_case.as_ref()).map_or(plan, |table| Plan::new(*image, table));
        let ports = match lengths {
            [] => PortBytes::at_most(&largest),
            _ => PortBytes::at(&plan),
        };
        let device = (image.target() == Target::Cuda).then(|| DeviceBill::of(&plan, &ports));
        Ok(Self {
            device: device.transpose()?,
            lower_bound_bytes,
            peak,
            steps,
            dimensions,
            ..Self::totals(&largest, &ports, workers)?
        })
    }

    /// The figures that need no walk through the schedule.
    fn totals(
        plan: &Plan<'_>,
        ports: &PortBytes,
        workers: Workers,
    ) -> Result<Self, RunError<'static>> {
        let image = plan.image();
        let add = |sum: usize, bytes: usize| sum.checked_add(bytes).ok_or(RunError::TooLarge);
        let lanes = Workers::new(image.header().lanes.into());
        let scratch_bytes = plan
            .scratch_bytes(workers)?
            .checked_mul(lanes.get())
            .ok_or(RunError::TooLarge)?;
        let input_bytes = (image.external_inputs())
            .try_fold(0, |sum, (input, _)| add(sum, ports.port(input)?))?;
        let output_bytes = (image.outputs().enumerate())
            .filter(|(_, port)| !port.is_in_arena())
            .try_fold(0, |sum, (output, _)| add(sum, ports.output(output)?))?;
        let (arena_bytes, table_bytes) =
            (plan.arena_bytes()?, image.table_len() * size_of::<i64>());
        let regions = Header::section(image.program(), Section::Regions)?.len() / size_of::<u32>();
        let window_bytes = image
            .firmware()
            .map_or(0, |record| record.window_bytes as usize);
        Ok(Self {
            region_bytes: image
                .header()
                .region_bytes(image.program())
                .into_iter()
                .take(regions)
                .collect(),
            window_bytes,
            state_bytes: image
                .states()
                .try_fold(0, |sum, state| add(sum, state.bytes as usize))?,
            ram_bytes: [
                window_bytes,
                output_bytes,
                arena_bytes,
                scratch_bytes,
                table_bytes,
            ]
            .into_iter()
            .try_fold(input_bytes, add)?,
            input_bytes,
            output_bytes,
            arena_bytes,
            lower_bound_bytes: 0,
            scratch_bytes,
            table_bytes,
            weight_bytes: image.weights().len(),
            workers,
            lanes,
            steps: 0,
            dimensions: Vec::new(),
            peak: None,
            device: None,
        })
    }
}

pub(crate) fn worst_case_ram(image: &Image<'_>) -> Option<u64> {
    let table = worst_case_table(image)?;
    let plan = Plan::new(*image, &table);
    let bill = Bill::totals(&plan, &PortBytes::at_most(&plan), image.workers());
    Some(bill.ok()?.ram_bytes as u64)
}

fn find_peak(plan: &Plan<'_>) -> Result<(usize, Option<Peak>)> {
    let (timeline, mut most, mut when) = (Timeline::of(plan.image()), 0, None);
    timeline.sweep(plan, |time, bytes, _| {
        if bytes > most {
            (most, when) = (bytes, Some(time));
        }
    })?;
    // A junction has no step, and what is alive there is alive at the next one too.
    let mut onwards = plan.image().blocks().skip(when.unwrap_or(usize::MAX));
    let Some((_, record)) = onwards.find_map(|block| block.steps().next()) else {
        return Ok((most, None));
    };
    let names: Vec<&str> = plan.image().list(Section::TensorNames).iter().collect();
    let mut tensors = Vec::new();
    timeline.sweep(plan, |time, _, live| {
        if Some(time) != when {
            return;
        }
        let mut alive: Vec<_> = live.iter().collect();
        alive.dedup_by_key(|(_, place)| *place);
        tensors.extend(alive.into_iter().map(|((_, id), place)| {
            LiveTensor {
                name: names
                    .get(id.index())
                    .copied()
                    .unwrap_or_default()
                    .to_owned(),
                bytes: place.len(),
            }
        }));
    })?;
    tensors.sort_by_key(|tensor| std::cmp::Reverse(tensor.bytes));
    let primitive: Primitive = decode(record.primitive)?;
    Ok((
        most,
        Some(Peak {
            step: record.number as usize,
            name: record.name.to_owned(),
            kind: primitive.rules().name(),
            tensors,
        }),
    ))
}

/// The bytes that the plan has alive during each step, at the shapes of the session's last run.
pub fn live_bytes_by_step(session: &Session) -> Result<Vec<usize>> {
    let plan = session.last_plan();
    let (mut blocks, mut by_step) = (plan.image().blocks(), Vec::new());
    Timeline::of(plan.image()).sweep(&plan, |_, bytes, _| {
        by_step.extend(
            blocks
                .next()
                .iter()
                .flat_map(|block| block.steps())
                .map(|_| bytes),
        );
    })?;
    Ok(by_step)
}
