//! What can go wrong on a microcontroller.

use core::convert::Infallible;

use crate::{DType, Fault, ImageError, Target};

/// Why [`Firmware`](crate::Firmware) did not open or run. `E` is the error of the external flash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum FirmwareError<E = Infallible> {
    /// The image is at fault.
    #[error(transparent)]
    Image(#[from] ImageError),
    /// The image was compiled for another kind of machine.
    #[error("the image is for {0}; compile it with this device's --target")]
    WrongTarget(Target),
    /// The image uses a kernel that the firmware was built without.
    #[error("the image needs a kernel that is not linked; build the firmware with this image")]
    KernelNotLinked,
    /// The buffer is smaller than the image's `ram_bytes`.
    #[error("the model needs {needed} bytes of RAM and was given {found}")]
    #[non_exhaustive]
    TooLittleRam {
        /// The bytes needed.
        needed: usize,
        /// The bytes given.
        found: usize,
    },
    /// The buffer or the image does not start on an 8-byte boundary.
    #[error("the RAM and the image must be aligned to 8 bytes; use `Ram` and `include_model!`")]
    Misaligned,
    /// The image holds its own weights.
    #[error("the image has no weight file; open it without flash, or compile it with --weights")]
    WeightsInImage,
    /// The flash holds something other than the image's weight file.
    #[error("the flash does not hold this image's weight file; write that, or check the address")]
    WrongWeights,
    /// The flash could not be read. Running again takes up where this run stopped.
    #[error("the flash could not be read ({0:?}); check its wiring, and run again")]
    Bus(E),
    /// The model has fewer inputs or outputs.
    #[error("the model has no input or output {0}; they count from 0")]
    NoSuchPort(usize),
    /// An input or output was asked for as the wrong type.
    #[error("the tensor holds {0}; ask for that type")]
    WrongType(DType),
    /// An input has not been filled since the last run consumed it.
    #[error("input {0} is empty, since each run consumes it; fill it first")]
    InputEmpty(usize),
    /// No run has finished since the last input was filled.
    #[error("there is no output yet; run the model to its end first")]
    NotFinished,
    /// A kernel met a bad value.
    #[error("{0}; check the values of the inputs")]
    Fault(Fault),
}

/// The errors of a step, in fewer bytes and with no text: a kernel's callers each have room for one.
#[derive(Debug)]
#[doc(hidden)]
pub enum Stop<E> {
    Malformed,
    Fault(Fault),
    Bus(E),
}

impl<E> From<ImageError> for Stop<E> {
    fn from(_: ImageError) -> Self {
        Self::Malformed
    }
}

impl<E> From<Stop<E>> for FirmwareError<E> {
    fn from(stop: Stop<E>) -> Self {
        match stop {
            Stop::Malformed => Self::Image(ImageError::Malformed("a step is unusable")),
            Stop::Fault(fault) => Self::Fault(fault),
            Stop::Bus(cause) => Self::Bus(cause),
        }
    }
}
