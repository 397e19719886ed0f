//! One step: its operands are decoded, found in memory, checked, and handed to its kernel.
//!
//! Under the kernel there is only the frame that [`PendingStep::run`] is inlined into, with the
//! parameters and the views. The rest is done by functions that must have returned by then.

use core::ops::Range;

use serde::Deserialize;

use super::{Memory, Stop, WeightSource, memory::Place, stream};
use crate::{
    executor::{Call, Input, Output},
    image::{
        operand,
        records::{Band, List, MAX_SCALARS, OperandRecord, Size, Source, StepRecord},
        wire::{Reader, Undecodable},
    },
    primitive::{Cut, MAX_INPUTS, Rules, check_all, height},
    view::View,
};

/// The part of [`Rules`] that a run needs. A `dyn Rules` would link the planner's part too.
pub(super) trait RunningRules {
    fn check(&self, views: &[View], scalars: usize) -> Option<()>;
    fn height(&self, views: &[View]) -> Option<usize>;
    fn cut(&self, weights: &View) -> Option<Cut>;
}

impl<P: Rules> RunningRules for P {
    fn check(&self, views: &[View], scalars: usize) -> Option<()> {
        let (output, inputs) = views.split_last()?;
        check_all(
            self,
            listed(inputs, output).get(..inputs.len())?,
            output,
            scalars,
        )
        .ok()
    }

    fn height(&self, views: &[View]) -> Option<usize> {
        Some(height(self, views.first(), views.last()?))
    }

    fn cut(&self, weights: &View) -> Option<Cut> {
        Rules::cut(self, weights)
    }
}

#[inline(never)]
fn listed<'v>(views: &'v [View], filler: &'v View) -> [&'v View; MAX_INPUTS] {
    let mut listed = [filler; MAX_INPUTS];
    listed
        .iter_mut()
        .zip(views)
        .for_each(|(entry, view)| *entry = view);
    listed
}

/// A step that waits for the kernels to name the type of its parameters.
#[doc(hidden)]
pub struct PendingStep<'s, 'a, W> {
    memory: &'s mut Memory<'a, W>,
    trip: u32,
    primitive: &'a [u8],
    scalars: heapless::Vec<Size, MAX_SCALARS>,
    inputs: List<'a, OperandRecord>,
    outputs: List<'a, OperandRecord>,
    band: Option<Band>,
    /// Whether an earlier trip has shown its operands to be sound. That is much of a short step's time.
    is_checked: bool,
}

impl<'s, 'a, W: WeightSource> PendingStep<'s, 'a, W> {
    pub(super) fn new(memory: &'s mut Memory<'a, W>, trip: u32) -> Self {
        let (inputs, outputs, scalars) = (List::new(&[]), List::new(&[]), heapless::Vec::new());
        Self {
            memory,
            trip,
            primitive: &[],
            scalars,
            inputs,
            outputs,
            band: None,
            is_checked: false,
        }
    }

    /// Becomes the first of `steps`, and says whether that may have rows to do on this trip.
    #[inline(never)]
    pub(super) fn take(&mut self, steps: &mut List<'a, StepRecord<'a>>) -> Option<bool> {
        let record = steps.take_first().ok()?;
        (self.primitive, self.scalars, self.band) = (record.primitive, record.scalars, record.band);
        (self.inputs, self.outputs) = (record.inputs, record.outputs);
        let rows = self
            .band
            .map_or(0..1, |band| band.rows(self.trip as usize, usize::MAX));
        self.is_checked = rows.start > 0 && self.memory.flash.is_none();
        Some(!rows.is_empty())
    }

    pub fn kind(&self) -> Option<u8> {
        self.primitive.first().copied()
    }

    /// Runs a step that has at most `INPUTS`, and so one more of `OPERANDS`.
    #[inline(always)]
    pub fn run<P: Rules + Deserialize<'a>, const INPUTS: usize, const OPERANDS: usize>(
        &mut self,
        compute: impl Fn(&P, &Call<'_>, &mut [u8]) -> Result<(), Stop<W::Error>>,
    ) -> Result<(), Stop<W::Error>> {
        let mut reader = Reader::new(self.primitive.get(1..).unwrap_or_default());
        let (Ok(parameters), false) = (&parameters::<P>(&mut reader), reader.has_failed) else {
            return Err(Stop::Malformed);
        };
        let mut views = [View::EMPTY; OPERANDS];
        loop {
            let mut places = [const {
                Place {
                    region: None,
                    bytes: 0..0,
                }
            }; OPERANDS];
            let count = self
                .locate(&mut views, &mut places)
                .ok_or(Stop::Malformed)?;
            let (views, places) = (&mut views[..count], &mut places[..count]);
            let rows = self.rows(parameters, views).ok_or(Stop::Malformed)?;
            if rows.is_empty() {
                return Ok(());
            }
            let Memory {
                flash,
                window,
                panels_done,
                ..
            } = &mut *self.memory;
            if let Some(flash) = flash {
                *panels_done = stream::fetch_piece(
                    parameters,
                    (views, places),
                    (flash, window),
                    *panels_done,
                )?;
                self.rows(parameters, views).ok_or(Stop::Malformed)?;
            }
            let scalars = self.scalars(parameters.scalars());
            let scalars = if parameters.scalars() == 0 {
                &[]
            } else {
                &scalars[..parameters.scalars()]
            };
            let mut inputs = heapless::Vec::<Input<'_>, INPUTS>::new();
            let (view, others) = views.split_last().ok_or(Stop::Malformed)?;
            let mut lent = self.memory.lend(others, places, &mut inputs);
            let (bytes, scratch) = lent.as_mut().ok_or(Stop::Malformed)?;
            let call = Call {
                scalars,
                inputs: &inputs,
                output: Output {
                    view,
                    bytes: *bytes,
                },
                rows,
            };
            compute(parameters, &call, scratch)?;
            drop(inputs);
            if self.memory.flash.is_none() || self.memory.panels_done == 0 {
                return Ok(());
            }
        }
    }

    /// Inlined, so that it vanishes for the primitives that have none.
    #[inline(always)]
    fn scalars(&self, count: usize) -> [i64; MAX_SCALARS] {
        core::array::from_fn(|index| {
            let size = self.scalars.get(index).filter(|_| index < count);
            size.and_then(|size| size.as_literal()).unwrap_or(0).into()
        })
    }

    /// Checks the operands, and gives the rows of this trip.
    #[inline(never)]
    fn rows(&self, rules: &dyn RunningRules, views: &[View]) -> Option<Range<usize>> {
        if !self.is_checked {
            let output = views.last()?;
            #[expect(clippy::manual_contains, reason = "that is tuned for long slices")]
            if output.dims.iter().any(|&length| length == 0) {
                return Some(0..0);
            }
            if output.overlaps_itself() {
                return None;
            }
            rules.check(
                views,
                self.scalars
                    .iter()
                    .map_while(|size| size.as_literal())
                    .count(),
            )?;
        }
        let height = rules.height(views)?;
        Some(
            self.band
                .map_or(0..height, |band| band.rows(self.trip as usize, height)),
        )
    }

    /// Decodes each operand, the output last, and returns their number.
    #[inline(never)]
    fn locate(&self, views: &mut [View], places: &mut [Place]) -> Option<usize> {
        let (mut inputs, mut outputs) = (self.inputs, self.outputs);
        for (count, (view, place)) in (1..).zip(views.iter_mut().zip(places)) {
            let is_output = inputs.is_empty();
            let record = if is_output { &mut outputs } else { &mut inputs }.take_encoded()?;
            *place = self.place(record, view)?;
            if is_output {
                return outputs.is_empty().then_some(count);
            }
        }
        None
    }

    fn place(&self, record: &[u8], view: &mut View) -> Option<Place> {
        let (source, offset) = operand::read(record, &[], view).ok()?;
        let (region, start) = match source {
            Source::Arena(id) => self
                .memory
                .find(id)
                .map(|(region, place)| (Some(region as u8), place.start))?,
            Source::Weights(start) => (None, start.try_into().ok()?),
            Source::Input(_) | Source::Output(_) => return None,
        };
        if self.is_checked {
            let start = start + offset.as_literal()? as usize * view.dtype.size();
            return Some(Place {
                region,
                bytes: start..self.memory.len(region),
            });
        }
        // Later trips would not notice an empty view, so a loop has none.
        let bytes = operand::measure(view, offset, &[])
            .ok()
            .filter(|bytes| self.band.is_none() || !bytes.is_empty())?;
        let end = start.checked_add(bytes.end)?;
        Some(Place {
            region,
            bytes: start + bytes.start..end,
        })
    }
}

/// Its caller asks whether the reader failed, so that the result can be built where it will stay.
#[inline(never)]
fn parameters<'a, P: Deserialize<'a>>(reader: &mut Reader<'a>) -> Result<P, Undecodable> {
    P::deserialize(reader)
}
