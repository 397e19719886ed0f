//! What can go wrong when an image is opened or run.

use crate::DType;

/// Why bytes could not be opened as an [`Image`](crate::Image).
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum ImageError {
    /// The bytes do not begin as an image does.
    #[error("not a tightfit image; make one with `tightfit compile`")]
    NotAnImage,
    /// The image ends early.
    #[error("the image is cut off at {found} of {needed} bytes; copy or compile it again")]
    #[non_exhaustive]
    CutOff {
        /// The bytes present.
        found: u64,
        /// The bytes that the header promises.
        needed: u64,
    },
    /// The checksum does not match.
    #[error("the image is damaged (its checksum does not match); copy or compile it again")]
    Damaged,
    /// The image has a later format, or needs a target, feature or kernel that this release lacks.
    #[error("the image was compiled by a newer tightfit; upgrade, or compile it with this one")]
    TooNew,
    /// The weights are in a file of their own, which was not supplied.
    #[error("the image keeps its weights in a separate file; open it together with them")]
    WeightsElsewhere,
    /// The checksum matches, but no compiler would have written this.
    #[error("the image is malformed ({0}); compile it again")]
    Malformed(&'static str),
}

/// A kernel met a value that it cannot work with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Fault {
    /// An index points outside its axis.
    #[error("index {index} is outside an axis of length {length}")]
    IndexOutOfRange {
        /// The index, as given.
        index: i64,
        /// The length of the axis.
        length: usize,
    },
    /// An integer was divided by zero.
    #[error("an integer was divided by zero")]
    DivisionByZero,
    /// A step's weights or scratch are not as this processor's kernel needs them.
    #[error("a step is not laid out for this processor's kernels; compile the model again")]
    UnsuitableLayout,
}

/// Why a run did not start or did not finish. Names are borrowed from the image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum RunError<'a> {
    /// An input or output has no storage.
    #[error("`{name}` is not bound; give it memory before running")]
    #[non_exhaustive]
    Unbound {
        /// The input or output.
        name: &'a str,
    },
    /// An output was bound to memory that may only be read.
    #[error("output `{name}` is bound to read-only memory; bind it to a mutable buffer")]
    #[non_exhaustive]
    ReadOnly {
        /// The output.
        name: &'a str,
    },
    /// A tensor has the wrong element type.
    #[error("`{name}` has type {found}; the model takes {expected}, so give it that type")]
    #[non_exhaustive]
    WrongType {
        /// The input or output.
        name: &'a str,
        /// The type given.
        found: DType,
        /// The type in the model.
        expected: DType,
    },
    /// A tensor has the wrong number of axes.
    #[error("`{name}` has {found} axes; the model takes {expected}")]
    #[non_exhaustive]
    WrongRank {
        /// The input or output.
        name: &'a str,
        /// The axes given.
        found: usize,
        /// The axes in the model.
        expected: usize,
    },
    /// An axis has the wrong length.
    #[error("axis {axis} of `{name}` has length {found}; the model takes {expected}")]
    #[non_exhaustive]
    WrongLength {
        /// The input or output.
        name: &'a str,
        /// The axis, from 0.
        axis: usize,
        /// The length given.
        found: usize,
        /// The length that the model, or an earlier input, fixes.
        expected: usize,
    },
    /// A symbolic dimension lies outside the bounds that it was compiled for.
    #[error("dimension `{name}` is {found}, outside its bounds {low}..{high}; compile wider ones")]
    #[non_exhaustive]
    OutOfBounds {
        /// The symbol.
        name: &'a str,
        /// Its value.
        found: usize,
        /// The least value allowed.
        low: u64,
        /// The greatest value allowed.
        high: u64,
    },
    /// The input shapes break an assumption that the model makes.
    #[error("the input shapes do not suit the model: {requirement}")]
    #[non_exhaustive]
    Unsuitable {
        /// What must hold, and where.
        requirement: &'a str,
    },
    /// The sizes that a run has found break an assumption that the model makes.
    #[error("the inputs lead to sizes that do not suit the model: {requirement}")]
    #[non_exhaustive]
    UnsuitableData {
        /// What must hold, and where.
        requirement: &'a str,
    },
    /// A run has computed a length below zero.
    #[error("`{name}` is a length, and came to {found}; check the values of the inputs")]
    #[non_exhaustive]
    NegativeLength {
        /// The symbol.
        name: &'a str,
        /// Its value.
        found: i64,
    },
    /// The image branches, loops or has sizes that depend on data, so no one plan describes its run.
    #[error("the model has control flow or sizes that depend on data; run it in a session")]
    NeedsSession,
    /// Another thread asked for the run to stop.
    #[error("the run was cancelled")]
    Cancelled,
    /// An operand of a product, convolution or pool spans 2³² elements or more.
    #[error("`{step}` works on a tensor of 2^32 elements or more; use smaller shapes")]
    #[non_exhaustive]
    OverLimit {
        /// The step.
        step: &'a str,
    },
    /// A size exceeds the address space.
    #[error("a tensor is too large for this machine; use smaller inputs")]
    TooLarge,
    /// A buffer is too small.
    #[error("{what} needs {needed} bytes and was given {found}")]
    #[non_exhaustive]
    TooSmall {
        /// The buffer.
        what: &'a str,
        /// The bytes needed.
        needed: usize,
        /// The bytes given.
        found: usize,
    },
    /// Scratch memory does not start on an 8-byte boundary.
    #[error("scratch memory must be aligned to 8 bytes")]
    Misaligned,
    /// A kernel met a bad value.
    #[error("at `{step}`, {fault}; check the values of the inputs")]
    Fault {
        /// The step that was running.
        step: &'a str,
        /// What it met.
        fault: Fault,
    },
    /// The image is at fault.
    #[error(transparent)]
    Image(#[from] ImageError),
}

/// Turns a broken rule of the format into an error.
pub(crate) fn require(holds: bool, rule: &'static str) -> Result<(), ImageError> {
    if holds {
        Ok(())
    } else {
        Err(ImageError::Malformed(rule))
    }
}
