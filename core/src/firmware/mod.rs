//! Running an image on a microcontroller.
//!
//! It shares the image, the operands, the shape rules and the kernels with
//! [`Executor`](crate::Executor), and leaves out threads, bound tensors and symbolic shapes. That is
//! what lets it run in a kilobyte of stack, with the code of only the primitives in use.

mod error;
mod flash;
mod memory;
mod open;
mod ram;
mod step;
mod stream;

use core::{marker::PhantomData, ops::Range};

use serde::Deserialize;

use self::memory::{Memory, fetch};
pub use self::{
    error::{FirmwareError, Stop},
    flash::{InImage, SpiFlash, WeightSource},
    ram::{Aligned, Ram, Regions, header_of},
    step::PendingStep,
    stream::WINDOW_ALIGNMENT,
};
use crate::{
    DType, Element, Image, ImageError, Plan, Port, Target,
    error::require,
    image::{
        header::{Header, Section},
        records::{
            Band, FirmwareBlock as Block, List, OUTSIDE, PortRecord, Size, StateRecord, StepRecord,
            copy_weights,
        },
    },
};

/// The kernels that are linked into firmware; `tightfit_kernels::Mcu` implements it. Its items are
/// unstable, so do not implement it elsewhere.
pub trait FirmwareKernels {
    /// `None` if they read every target's packing.
    #[doc(hidden)]
    const TARGET: Option<Target>;
    #[doc(hidden)]
    const LINKED: u64;

    #[doc(hidden)]
    fn run<W: WeightSource>(step: &mut PendingStep<'_, '_, W>) -> Result<(), Stop<W::Error>>;
}

/// How far a run has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Progress {
    /// There are steps left.
    Running,
    /// The outputs are ready.
    Finished,
}

/// A model on a microcontroller, running in one buffer of its image's `ram_bytes`.
///
/// Fill each [input](Self::input_mut), [`run`](Self::run), and read each [output](Self::output).
/// They share their bytes, so a run consumes its inputs, and the next input replaces the outputs.
/// `tightfit_kernels::include_model!` opens one with the right kernels and a checked buffer.
///
/// ```
/// use tightfit_core::{Firmware, FirmwareError, FirmwareKernels};
///
/// fn classify<K: FirmwareKernels>(
///     model: &mut Firmware<'_, K>,
///     features: &[i8],
/// ) -> Result<Option<usize>, FirmwareError> {
///     model.input_mut::<i8>(0)?.copy_from_slice(features);
///     model.run()?;
///     let scores = model.output::<i8>(0)?;
///     Ok((0..scores.len()).max_by_key(|&word| scores[word]))
/// }
/// ```
pub struct Firmware<'a, K, W = InImage> {
    program: &'a [u8],
    memory: Memory<'a, W>,
    /// What is left of the run under way; empty between runs.
    blocks: List<'a, Block<'a>>,
    trip: u16,
    /// Of the block under way.
    trips: u16,
    /// The steps of this trip that finished before an error, and must not run again.
    done: u16,
    /// A bit for each input that has been filled since the last run began.
    filled: u32,
    has_finished: bool,
    needs_reset: bool,
    kernels: PhantomData<K>,
}

const _: () = assert!(Band::MOST_TRIPS <= u16::MAX as u32);

fn section<'a, T: Deserialize<'a>>(
    program: &'a [u8],
    section: Section,
) -> Result<List<'a, T>, ImageError> {
    Header::section(program, section).map(List::new)
}

impl<'a, K: FirmwareKernels> Firmware<'a, K> {
    /// Checks an image, weights included, and takes its RAM from the start of `ram`.
    /// Both must be aligned to 8 bytes.
    pub fn open(image: &'a [u8], ram: &'a mut [u8]) -> Result<Self, FirmwareError> {
        Self::checked(image, &mut [ram], None)
    }

    /// Like [`open`](Self::open), with a buffer for each region that the image was compiled for.
    /// An image with regions also runs in one buffer.
    pub fn open_in_regions<const REGIONS: usize>(
        image: &'a [u8],
        mut regions: [&'a mut [u8]; REGIONS],
    ) -> Result<Self, FirmwareError> {
        Self::checked(image, &mut regions, None)
    }
}

impl<'a, K: FirmwareKernels, W: WeightSource> Firmware<'a, K, W> {
    /// The most inputs that a model can have.
    #[doc(hidden)]
    pub const MOST_INPUTS: usize = u32::BITS as usize;

    /// Like [`open`](Firmware::open), for an image whose weight file is in `flash`. It reads the
    /// whole file once, to check it.
    pub fn open_with_flash(
        image: &'a [u8],
        ram: &'a mut [u8],
        flash: W,
    ) -> Result<Self, FirmwareError<W::Error>> {
        Self::checked(image, &mut [ram], Some(flash))
    }

    /// Both [`open_in_regions`](Firmware::open_in_regions) and [`open_with_flash`](Self::open_with_flash).
    pub fn open_in_regions_with_flash<const REGIONS: usize>(
        image: &'a [u8],
        mut regions: [&'a mut [u8]; REGIONS],
        flash: W,
    ) -> Result<Self, FirmwareError<W::Error>> {
        Self::checked(image, &mut regions, Some(flash))
    }

    /// The name, type, shape and quantisation of an input.
    pub fn input_port(&self, index: usize) -> Result<Port<'a>, FirmwareError<W::Error>> {
        self.port(Section::Inputs, index)
    }

    /// The name, type, shape and quantisation of an output.
    pub fn output_port(&self, index: usize) -> Result<Port<'a>, FirmwareError<W::Error>> {
        self.port(Section::Outputs, index)
    }

    /// The elements of an input, all of which are to be written. This gives up any run under way,
    /// and leaves the state as the last finished run did.
    pub fn input_mut<T: Element>(
        &mut self,
        index: usize,
    ) -> Result<&mut [T], FirmwareError<W::Error>> {
        let (region, slot) = self.slot(Section::Inputs, index, T::DTYPE)?;
        require(index < Self::MOST_INPUTS, "it has too many inputs")?;
        (self.blocks, self.has_finished) = (List::new(&[]), false);
        self.filled |= 1 << index;
        let bytes = self.memory.arena[region].get_mut(slot);
        Ok(bytes
            .and_then(|bytes| bytemuck::try_cast_slice_mut(bytes).ok())
            .ok_or(OUTSIDE)?)
    }

    /// The elements of an output of the run that has just finished.
    pub fn output<T: Element>(&self, index: usize) -> Result<&[T], FirmwareError<W::Error>> {
        let (region, slot) = self.slot(Section::Outputs, index, T::DTYPE)?;
        if !self.has_finished {
            return Err(FirmwareError::NotFinished);
        }
        let bytes = self.memory.arena[region].get(slot);
        Ok(bytes
            .and_then(|bytes| bytemuck::try_cast_slice(bytes).ok())
            .ok_or(OUTSIDE)?)
    }

    /// Runs the model, or the rest of a run that is under way.
    #[inline]
    pub fn run(&mut self) -> Result<(), FirmwareError<W::Error>> {
        while self.step()? == Progress::Running {}
        Ok(())
    }

    /// Runs one layer, or one band of rows of the layers that run together, so that a main loop can
    /// do other work in between. After a bus error, the same step is tried again.
    #[inline]
    pub fn step(&mut self) -> Result<Progress, FirmwareError<W::Error>> {
        if self.blocks.is_empty() {
            self.begin()?;
        }
        self.run_trip()?;
        Ok(if self.has_finished {
            Progress::Finished
        } else {
            Progress::Running
        })
    }

    /// Makes a stateful model forget its earlier runs, and gives up any run under way.
    pub fn reset(&mut self) {
        (self.blocks, self.needs_reset) = (List::new(&[]), true);
    }

    /// The plan that it runs, to look at or to log.
    pub fn plan(&self) -> Result<Plan<'a>, FirmwareError<W::Error>> {
        let image = Image::reopen(
            Header::read(self.program)?,
            self.program,
            self.memory.weights,
        );
        Ok(Plan::new(image, &[]))
    }

    #[inline(never)]
    fn run_trip(&mut self) -> Result<(), Stop<W::Error>> {
        let mut steps = self.rest_of_trip().ok_or(Stop::Malformed)?;
        let mut step = PendingStep::new(&mut self.memory, self.trip.into());
        while !steps.is_empty() {
            if step.take(&mut steps).ok_or(Stop::Malformed)? {
                K::run(&mut step)?;
            }
            self.done = self.done.saturating_add(1);
        }
        drop(step);
        self.next_trip();
        Ok(())
    }

    /// The steps that are left, of the block under way. Notes its trips as well.
    #[inline(never)]
    fn rest_of_trip(&mut self) -> Option<List<'a, StepRecord<'a>>> {
        let mut blocks = self.blocks;
        let Ok(Block::Loop { trips, mut steps }) = blocks.take_first() else {
            return self.blocks.is_empty().then_some(List::new(&[]));
        };
        let trips = trips.as_literal()?;
        self.trips = (trips <= Band::MOST_TRIPS).then_some(trips as u16)?;
        steps.skip(self.done.into());
        Some(steps)
    }

    #[inline(never)]
    fn next_trip(&mut self) {
        (self.trip, self.done) = (self.trip + 1, 0);
        if self.trip >= self.trips {
            self.blocks.take_encoded();
            (self.trip, self.has_finished) = (0, self.blocks.is_empty());
        }
    }

    #[inline(never)]
    fn begin(&mut self) -> Result<(), FirmwareError<W::Error>> {
        let inputs = section::<PortRecord>(self.program, Section::Inputs)?
            .encoded()
            .count();
        let first_empty = self.filled.trailing_ones() as usize;
        if first_empty < inputs {
            return Err(FirmwareError::InputEmpty(first_empty));
        }
        let mut states = section::<StateRecord>(self.program, Section::States)?;
        while self.needs_reset && !states.is_empty() {
            let state = states.take_first()?;
            let (region, place) = self.memory.find(state.current).ok_or(OUTSIDE)?;
            let Memory {
                weights,
                flash,
                arena,
                ..
            } = &mut self.memory;
            state.fill(&mut arena[region][place], |start, pattern| match flash {
                Some(flash) => fetch(flash, start as usize, pattern),
                None => Ok(copy_weights(weights, start, pattern)?),
            })?;
        }
        (self.blocks, self.trip, self.done) = (section(self.program, Section::Blocks)?, 0, 0);
        self.memory.panels_done = 0;
        (self.filled, self.has_finished, self.needs_reset) = (0, false, false);
        Ok(())
    }

    fn port(&self, ports: Section, index: usize) -> Result<Port<'a>, FirmwareError<W::Error>> {
        let record = section(self.program, ports)?.iter().nth(index);
        let record = record.ok_or(FirmwareError::NoSuchPort(index))?;
        Ok(Port {
            record,
            symbols: List::new(&[]),
        })
    }

    /// The region of an input or output, and its bytes there.
    #[inline(never)]
    fn slot(
        &self,
        ports: Section,
        index: usize,
        dtype: DType,
    ) -> Result<(usize, Range<usize>), FirmwareError<W::Error>> {
        let record = self.port(ports, index)?.record;
        let is_raw = dtype == DType::U8 && matches!(record.dtype, DType::Bool | DType::F16);
        if record.dtype != dtype && !is_raw {
            return Err(FirmwareError::WrongType(record.dtype));
        }
        let multiply = |bytes: usize, size: &Size| bytes.checked_mul(size.as_literal()? as usize);
        let bytes = record.dims.iter().try_fold(record.dtype.size(), multiply);
        let (region, place) = record
            .slot
            .and_then(|id| self.memory.find(id))
            .ok_or(OUTSIDE)?;
        let bytes = bytes.filter(|&bytes| bytes <= place.len()).ok_or(OUTSIDE)?;
        Ok((region, place.start..place.start + bytes))
    }
}

impl<K, W> core::fmt::Debug for Firmware<'_, K, W> {
    fn fmt(&self, formatter: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        formatter.debug_struct("Firmware").finish_non_exhaustive()
    }
}
