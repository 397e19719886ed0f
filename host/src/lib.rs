//! An inference runtime that knows every byte before it runs.
//!
//! A [`Model`] is compiled from ONNX or TFLite, or opened from a compiled `.fit` image, and is
//! shared freely among threads. Its [`Bill`] says what a run will need. A [`Session`] runs it on
//! [`Tensor`]s, and after the first run allocates nothing.
//!
//! ```
//! use tightfit::{Model, Tensor};
//!
//! # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/..")).unwrap();
//! let model = Model::open("examples/digits/model.onnx")?;
//! let mut session = model.session().build()?;
//!
//! let pixels = [0.0f32; 64];
//! let image = Tensor::borrowed(&[1, 1, 8, 8], &pixels)?;
//! let outputs = session.run(&[("image", &image)])?;
//! assert_eq!(outputs.get("probabilities")?.as_slice::<f32>()?.len(), 10);
//! # Ok::<(), tightfit::Error>(())
//! ```
//!
//! The memory layer also serves programs with kernels of their own: [`Arena`], [`Scratch`] with
//! [`Pool`], [`Tensor`] and [`WeightFile`]. [`cuda`] has the same for GPUs.
//!
//! Only what these pages show stays compatible. Hidden items serve tightfit's own crates, and any
//! release may change them; `docs/library.md` has the whole promise.

mod arena;
mod bill;
mod checker;
mod compiler;
pub mod cuda;
mod error;
mod files;
mod headroom;
mod model;
mod options;
mod placement;
mod pool;
mod session;
mod sync;
mod tensor;
mod weight_file;

pub use arena::{Allocation, Arena, ArenaError, ArenaStatistics};
pub use bill::{Bill, DimensionUsed, LiveTensor, Peak};
pub use error::{Error, ErrorKind, Result};
pub use model::Model;
pub use options::{Budget, CompileOptions, OptLevel, Placement};
pub use pool::ThreadPool;
pub use session::{Canceller, Outputs, Session, SessionBuilder};
pub use tensor::Tensor;
pub use tightfit_core::{
    DType, Dimension, Element, Pool, Port, Quantisation, Scratch, Serial, Symbol, Target, Tasks,
    Workers,
};
pub use weight_file::WeightFile;

/// What the `tightfit` program and the tests need besides. Unstable: any release may change it.
#[doc(hidden)]
pub mod internal {
    pub use crate::{
        bill::{ArenaMap, live_bytes_by_step, printable},
        compiler::{
            Banding, Offer, effort,
            onnx::{operator_names, operator_table},
            tflite::operator_names as tflite_operator_names,
        },
        files::write_atomically,
        model::{is_image, protect},
        options::cores,
        placement::{Arrangement, Buffer, Goal, MOST_BYTES, place},
    };

    pub mod launch {
        pub use crate::cuda::launch::*;
    }
}

/// Compiles the code in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../docs/library.md")]
struct Manual;

#[cfg(doctest)]
#[doc = include_str!("../../docs/cuda.md")]
struct CudaManual;
