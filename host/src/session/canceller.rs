//! Stopping a run from another thread.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use tightfit_core::internal::Interrupt;

/// Stops one run of a [`Session`](crate::Session): the next to begin after the handle was
/// [made](crate::Session::canceller).
///
/// That run fails with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled) once the step under way
/// has finished, or at once if it had not begun. Like any run that fails, it changes no state,
/// though an input's slot in the arena must be filled again. A handle that is used too late does
/// nothing, so a watchdog cannot harm a later run.
///
/// On a GPU, work that has been queued is not stopped: a run ends before its next stretch of
/// launches, streamed layer or step on the CPU.
///
/// ```
/// use tightfit::{DType, ErrorKind, Model, Tensor};
///
/// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/..")).unwrap();
/// let mut session = Model::open("examples/digits/model.onnx")?.session().build()?;
/// let image = Tensor::zeros(DType::F32, &[1, 1, 8, 8])?;
///
/// let canceller = session.canceller();
/// std::thread::spawn(move || canceller.cancel()).join().unwrap();
/// let error = session.run(&[("image", &image)]).unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::Cancelled);
/// assert!(session.run(&[("image", &image)]).is_ok());
/// # Ok::<(), tightfit::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Canceller {
    runs: Arc<Runs>,
    run: u64,
}

impl Canceller {
    /// Asks for the run to stop, and returns without waiting.
    pub fn cancel(&self) {
        self.runs.cancelled.fetch_max(self.run + 1, Relaxed);
    }
}

/// Counts of a session's runs. They guard no other memory.
#[derive(Debug, Default)]
pub(super) struct Runs {
    finished: AtomicU64,
    /// One more than the number of the latest run to be cancelled.
    cancelled: AtomicU64,
}

impl Runs {
    pub(super) fn canceller(self: &Arc<Self>) -> Canceller {
        Canceller {
            runs: self.clone(),
            run: self.finished.load(Relaxed),
        }
    }

    pub(super) fn finish_one(&self) {
        self.finished.fetch_add(1, Relaxed);
    }
}

impl Interrupt for Runs {
    fn is_due(&self) -> bool {
        self.cancelled.load(Relaxed) > self.finished.load(Relaxed)
    }
}
