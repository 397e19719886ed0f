//! The error type of this crate, into which an arena's and core's convert.

use std::{fmt, io, path::Path};

use tightfit_core::{ImageError, RunError};

use crate::ArenaError;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, as a message that names the cause and the remedy. The words may change, so a
/// program should go by the [`kind`](Self::kind).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// The inputs whose values would let the model compile.
    pub(crate) deciding: Vec<String>,
    /// Whether a run broke one of its image's conditions.
    pub(crate) broke_condition: bool,
}

/// The broad cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file could not be read or written, or a thread could not be started.
    Io,
    /// A model, image or tensor file is damaged or contradicts itself.
    Invalid,
    /// A valid model uses something that tightfit does not support.
    Unsupported,
    /// An option cannot be honoured for this model.
    Options,
    /// A tensor is missing, or has the wrong name, type, shape or values.
    Input,
    /// The plan does not fit a limit that was set.
    Budget,
    /// The system refused memory.
    OutOfMemory,
    /// There is no usable GPU, or its driver reported a failure.
    Device,
    /// A [`Canceller`](crate::Canceller) stopped the run.
    Cancelled,
    /// A defect in tightfit, such as a plan that its own checker rejects.
    Internal,
}

/// The text of a failure that names its own remedy, to which [`Error::file`] adds none.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Advised(String);

pub(crate) fn advised(kind: io::ErrorKind, cause: impl fmt::Display, remedy: &str) -> io::Error {
    io::Error::new(kind, Advised(format!("{cause}; {remedy}")))
}

impl Error {
    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    #[doc(hidden)]
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self {
            kind,
            message: message.to_string(),
            deciding: Vec::new(),
            broke_condition: false,
        }
    }

    /// Says where it happened.
    #[doc(hidden)]
    #[must_use]
    pub fn within(self, place: impl fmt::Display) -> Self {
        Self {
            message: format!("{place}: {}", self.message),
            ..self
        }
    }

    #[doc(hidden)]
    pub fn file(verb: &str, path: &Path, cause: &io::Error) -> Self {
        let remedy = match cause.kind() {
            _ if cause.get_ref().is_some_and(|inner| inner.is::<Advised>()) => "",
            io::ErrorKind::AlreadyExists | io::ErrorKind::NotADirectory => {
                "; a file is in the place of a folder, so choose another name"
            }
            io::ErrorKind::NotFound => "; check the path",
            io::ErrorKind::PermissionDenied => "; check its permissions",
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "; free some space",
            io::ErrorKind::FileTooLarge => {
                "; raise the limit on a file's size, or use another file system"
            }
            _ => "",
        };
        let kind = match cause.kind() {
            io::ErrorKind::OutOfMemory => ErrorKind::OutOfMemory,
            _ => ErrorKind::Io,
        };
        let path = path.display();
        Self::new(kind, format_args!("cannot {verb} {path}: {cause}{remedy}"))
    }

    #[doc(hidden)]
    pub fn out_of_memory(bytes: usize) -> Self {
        let message = format!("the system refused {bytes} bytes; free some, or use smaller shapes");
        Self::new(ErrorKind::OutOfMemory, message)
    }
}

/// Builds an [`Error`] from a kind and a format string.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format_args!($($message)+))
    };
}

/// Returns an [`Error`] unless a condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        if !$condition {
            return Err($crate::error::error!($kind, $($message)+));
        }
    };
}

pub(crate) use {ensure, error};

impl From<ImageError> for Error {
    fn from(cause: ImageError) -> Self {
        match cause {
            ImageError::TooNew => Self::new(ErrorKind::Unsupported, cause),
            _ => Self::new(ErrorKind::Invalid, cause),
        }
    }
}

impl From<RunError<'_>> for Error {
    fn from(cause: RunError<'_>) -> Self {
        match cause {
            RunError::Image(cause) => cause.into(),
            RunError::OverLimit { .. } => Self::new(ErrorKind::Unsupported, cause),
            RunError::Cancelled => Self::new(ErrorKind::Cancelled, cause),
            RunError::Unsuitable { .. } | RunError::UnsuitableData { .. } => Self {
                broke_condition: true,
                ..Self::new(ErrorKind::Input, cause)
            },
            _ => Self::new(ErrorKind::Input, cause),
        }
    }
}

impl From<ArenaError> for Error {
    fn from(cause: ArenaError) -> Self {
        Self::new(ErrorKind::OutOfMemory, cause)
    }
}
