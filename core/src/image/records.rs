//! The records in an image's sections. The compiler writes these very types.
//!
//! They are in postcard's wire format, which stores an enum as the position of its variant, so
//! new variants go at the end. Fields are never added: see docs/image-format.md.

mod list;
mod schedule;
mod size;

use serde::{Deserialize, Serialize};

pub use self::{list::*, schedule::*, size::*};
use crate::{DType, ImageError, Quantisation};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PortRecord<'a> {
    pub name: &'a str,
    pub dtype: DType,
    pub dims: Sizes,
    /// The arena tensor that holds it; `None` if it is in the caller's memory.
    pub slot: Option<TensorId>,
    pub quantisation: Option<Quantisation>,
}

/// A tensor in the arena. One that overwrites another in place has an id of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TensorId(pub u32);

impl TensorId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Two little-endian words, not postcard, so that a step finds its tensors without searching.
#[derive(Clone, Copy, Debug)]
pub struct TensorRecord {
    pub offset: Size,
    pub bytes: Size,
}

impl TensorRecord {
    pub const BYTES: usize = 8;

    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        (u64::from(self.bytes.0) << 32 | u64::from(self.offset.0)).to_le_bytes()
    }

    pub fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        let words = u64::from_le_bytes(bytes);
        Self {
            offset: Size(words as u32),
            bytes: Size((words >> 32) as u32),
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct WeightFileRecord<'a> {
    /// Relative to the image's folder, with `/` between its parts.
    pub path: &'a str,
    /// Must equal the digest in the weight file's header.
    pub digest: [u8; 16],
}

/// A tensor that lasts from one run to the next.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct StateRecord {
    /// What a run reads, and what it leaves in the same place.
    pub current: TensorId,
    pub next: TensorId,
    pub bytes: u32,
    /// Where the weights hold its first value, as a pattern of `period` bytes that repeats.
    pub initial: u32,
    pub period: u32,
}

impl StateRecord {
    /// Writes the first value over `slot`. `fetch` reads the weights from an offset on.
    pub(crate) fn fill<E: From<ImageError>>(
        &self,
        slot: &mut [u8],
        fetch: impl FnOnce(u32, &mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let period = self.period as usize;
        let state = slot
            .get_mut(..self.bytes as usize)
            .filter(|state| period <= state.len());
        let state = state.ok_or(ImageError::Malformed("a state does not fit its slot"))?;
        fetch(self.initial, &mut state[..period])?;
        (period..state.len()).for_each(|at| state[at] = state[at - period]);
        Ok(())
    }
}

pub(crate) fn copy_weights(weights: &[u8], start: u32, into: &mut [u8]) -> Result<(), ImageError> {
    let found = weights
        .get(start as usize..)
        .and_then(|rest| rest.get(..into.len()));
    into.copy_from_slice(found.ok_or(OUTSIDE)?);
    Ok(())
}

pub(crate) const OUTSIDE: ImageError = ImageError::Malformed("an operand lies outside its buffer");

/// An output that becomes an input of the next run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CarryRecord {
    pub output: u32,
    pub input: u32,
    /// Set if the output only appends to the input, along this axis. The axis is then stored
    /// outermost, so the input is the first bytes of the output and has no buffer of its own.
    pub growing_axis: Option<u8>,
}

/// What an image for a microcontroller adds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct FirmwareRecord {
    /// The RAM through which weights in external flash pass; 0 if they are read in place.
    pub window_bytes: u32,
    /// Flash wears and updates break off, so here the weights have a checksum too.
    pub weights_checksum: u32,
}

/// What an image for a GPU adds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct DeviceRecord {
    /// The most of the device's memory that the weights and one session may take.
    pub budget: Option<u64>,
    /// The most scratch that a kernel or cuBLAS may be given.
    pub scratch_limit: u64,
}

impl DeviceRecord {
    /// The budget that stands for the least that works.
    pub const LEAST: u64 = 0;
}

/// An input or output outside the arena for which its size at the upper bounds is no guide.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RoomRecord {
    /// Counted from the first input to the last output.
    pub port: u32,
    /// Enough at all lengths within the bounds.
    pub bytes: u64,
}

/// What a host's sessions do unless they are told otherwise.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SettingsRecord {
    /// 0 at the planned offsets, 1 in the run-time arena, 2 on the system's heap.
    pub placement: u8,
    /// The compiler found no shapes at which to check some step, so the first run must.
    pub needs_check: bool,
}
