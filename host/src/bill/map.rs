//! The arena over time: where each buffer lies, when, and which steps use it.

use std::{collections::BTreeMap, ops::Range};

use serde::Serialize;
use tightfit_core::{
    Plan,
    internal::{
        Band, Block, Operand, Primitive, ROW_AXIS, Section, Source, TensorId, View, decode,
    },
};

use super::{Bill, Timeline, timeline::Live};
use crate::{Model, Result};

/// What `plan --html` draws. Steps and blocks are numbered from 0.
#[derive(Debug, Default, Serialize)]
pub struct ArenaMap {
    steps: Vec<Step>,
    blocks: Vec<Stage>,
    /// By tensor id. Those without bytes are left out.
    buffers: BTreeMap<TensorId, Buffer>,
}

#[derive(Debug, Serialize)]
struct Step {
    name: String,
    kind: &'static str,
    lane: usize,
    rows_per_trip: Option<f64>,
}

/// A block of the schedule.
#[derive(Debug, Serialize)]
struct Stage {
    steps: Range<usize>,
    /// `None` for a fork.
    trips: Option<usize>,
    live_bytes: usize,
}

#[derive(Debug, Default, Serialize)]
struct Buffer {
    name: String,
    offset: usize,
    bytes: usize,
    blocks: Range<usize>,
    role: Option<Role>,
    contents: Option<Contents>,
    writers: Vec<usize>,
    readers: Vec<usize>,
    /// The buffers that had some of its bytes earlier in the block in which it begins.
    overwrites: Vec<TensorId>,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
enum Role {
    Input,
    Output,
    State,
}

/// An image keeps no shapes for activations, so this is the fullest view that any step has of one.
#[derive(Debug, Serialize)]
struct Contents {
    dtype: String,
    shape: Vec<usize>,
    bytes: usize,
    rolling: Option<Rolling>,
}

#[derive(Debug, Serialize)]
struct Rolling {
    slots: u32,
    rows: usize,
}

impl ArenaMap {
    /// The map of `model` at the lengths that `bill` is for.
    pub fn of(model: &Model, bill: &Bill) -> Result<Self> {
        let (image, mut table) = (model.image(), Vec::new());
        let plan = super::lengths::settle(&image, &bill.dimensions, &mut table)?;
        let mut map = Self::default();
        let timeline = Timeline::of(&image);
        map.add_buffers(&plan, &timeline)?;
        for block in image.blocks() {
            map.add_block(&plan, &block)?;
        }
        map.add_roles(&plan);
        timeline.sweep(&plan, |time, bytes, live| {
            if let Some(block) = map.blocks.get_mut(time) {
                block.live_bytes = bytes;
            }
            for &id in &timeline.born[time] {
                map.find_overwritten(id, live);
            }
        })?;
        Ok(map)
    }

    fn add_buffers(&mut self, plan: &Plan<'_>, timeline: &Timeline) -> Result<()> {
        let names: Vec<&str> = plan.image().list(Section::TensorNames).iter().collect();
        for (time, (born, dying)) in timeline.born.iter().zip(&timeline.dying).enumerate() {
            for &id in born {
                let place = plan.tensor(id)?;
                let buffer = Buffer {
                    name: names.get(id.index()).copied().unwrap_or("").to_owned(),
                    offset: place.start,
                    bytes: place.len(),
                    blocks: time..time,
                    ..Buffer::default()
                };
                self.buffers
                    .extend((!place.is_empty()).then_some((id, buffer)));
            }
            for id in dying {
                if let Some(buffer) = self.buffers.get_mut(id) {
                    buffer.blocks.end = time + 1;
                }
            }
        }
        Ok(())
    }

    fn add_block(&mut self, plan: &Plan<'_>, block: &Block<'_>) -> Result<()> {
        let first = self.steps.len();
        for (lane, record) in block.steps() {
            let (primitive, number) = (decode::<Primitive>(record.primitive)?, self.steps.len());
            for (operands, writes) in [(record.outputs, true), (record.inputs, false)] {
                for operand in operands.iter() {
                    self.add_user(operand.source, number, writes);
                }
            }
            match plan.step(&record) {
                Ok(step) => [&step.output]
                    .into_iter()
                    .chain(&step.inputs)
                    .for_each(|it| self.see_through(it)),
                // No one run need have all the sizes that a bill takes, nor take every branch.
                Err(_) if plan.image().is_dynamic() => {}
                Err(cause) => return Err(cause.into()),
            }
            let rows = |band: Band| f64::from(band.advance) / f64::from(Band::ROW);
            self.steps.push(Step {
                name: record.name.to_owned(),
                kind: primitive.rules().name(),
                lane,
                rows_per_trip: record.band.map(rows),
            });
        }
        let trips = match *block {
            Block::Loop { trips, .. } => Some(plan.size(trips)?),
            Block::Fork { .. } => None,
            Block::Junction(_) => Some(1),
        };
        self.blocks.push(Stage {
            steps: first..self.steps.len(),
            trips,
            live_bytes: 0,
        });
        Ok(())
    }

    fn buffer(&mut self, source: Source) -> Option<&mut Buffer> {
        match source {
            Source::Arena(id) => self.buffers.get_mut(&id),
            _ => None,
        }
    }

    fn add_user(&mut self, source: Source, step: usize, writes: bool) {
        match self.buffer(source) {
            Some(buffer) if writes => buffer.writers.push(step),
            Some(buffer) if buffer.readers.last() != Some(&step) => buffer.readers.push(step),
            _ => {}
        }
    }

    /// The buffer that `operand` is a view of learns from it what it holds.
    fn see_through(&mut self, operand: &Operand) {
        let Some(buffer) = self.buffer(operand.source) else {
            return;
        };
        let fullness = |it: &Option<Contents>| it.as_ref().map(|it| (it.bytes, it.long_axes()));
        let contents = Contents::of(&operand.view);
        if fullness(&contents) > fullness(&buffer.contents) {
            buffer.contents = contents;
        }
    }

    fn add_roles(&mut self, plan: &Plan<'_>) {
        let image = plan.image();
        let inputs = image.inputs().map(|port| (Role::Input, port));
        for (role, port) in inputs.chain(image.outputs().map(|port| (Role::Output, port))) {
            if let Some(buffer) = port.slot().and_then(|id| self.buffers.get_mut(&id)) {
                buffer.role = Some(role);
                let measured = plan.shape(&port).ok().zip(plan.bytes(&port).ok());
                buffer.contents = measured.map(|(shape, bytes)| Contents {
                    dtype: port.dtype().to_string(),
                    shape: shape.to_vec(),
                    bytes,
                    rolling: None,
                });
            }
        }
        for id in image.states().flat_map(|state| [state.current, state.next]) {
            if let Some(buffer) = self.buffers.get_mut(&id) {
                buffer.role = Some(Role::State);
            }
        }
    }

    /// Of the buffers that follow each other in one place, only the last is overwritten by `id`.
    fn find_overwritten(&mut self, id: TensorId, live: &Live) {
        let Some(buffer) = self.buffers.get(&id) else {
            return;
        };
        let written = |id: &TensorId| self.buffers[id].writers.first().copied();
        let (start, end) = (buffer.offset, buffer.offset + buffer.bytes);
        let mut last_in_place = BTreeMap::new();
        for ((_, other), place) in live {
            if place.start < end && start < place.end && written(other) < written(&id) {
                let last = last_in_place
                    .entry((place.start, place.end))
                    .or_insert(*other);
                *last = std::cmp::max_by_key(*last, *other, written);
            }
        }
        if let Some(buffer) = self.buffers.get_mut(&id) {
            buffer.overwrites = last_in_place.into_values().collect();
        }
    }
}

impl Contents {
    /// `None` for a broadcast, whose shape is not the tensor's.
    fn of(view: &View) -> Option<Self> {
        let mut axes = view.dims.iter().zip(&view.strides);
        if axes.any(|(&length, &stride)| length > 1 && stride == 0) {
            return None;
        }
        Some(Self {
            dtype: view.dtype.to_string(),
            shape: view.dims.to_vec(),
            bytes: view.dtype.bytes_for(&view.dims)?,
            rolling: view.ring.map(|ring| Rolling {
                slots: ring.slots.into(),
                rows: view.dims[ROW_AXIS],
            }),
        })
    }

    /// Element-wise steps see a tensor with its axes merged, which says less about it.
    fn long_axes(&self) -> usize {
        self.shape.iter().filter(|&&length| length > 1).count()
    }
}
