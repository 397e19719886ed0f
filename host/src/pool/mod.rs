//! A fork-join thread pool that allocates nothing per fork and uses no CPU when idle.

mod gate;
#[cfg(all(test, loom))]
mod loom_tests;
mod spin;
mod state;
#[cfg(all(test, not(loom)))]
mod tests;

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::{fmt, io};

use tightfit_core::{Pool, Workers};

use crate::sync::thread::{self, JoinHandle};
use crate::{Error, Result, error::error, headroom};
use gate::Gate;
use spin::Spin;
use state::MAX_HELPERS;

/// Kernels keep their buffers in planned scratch, so a thread needs little stack. Unoptimised, as
/// in a dependent's debug build, each inlined call keeps a frame of its own.
const STACK_BYTES: usize = if cfg!(debug_assertions) {
    32 << 20
} else {
    256 << 10
};

/// Threads that help the caller of [`Pool::fork`] with its job.
///
/// - The caller always runs the job. Other threads join in only until the caller's own call
///   returns, so a job should take tasks from a shared counter until none are left.
/// - A fork made while another is in flight, from another thread or from inside a job, runs on
///   its caller alone.
/// - A panic in a job resumes on the caller once every call has ended. The pool stays usable.
/// - Threads spin for about 100 µs after a job and then sleep. They have 256 KiB of stack, and
///   are joined when the pool is dropped.
///
/// ```
/// use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
/// use tightfit::{Pool, ThreadPool, Workers};
///
/// let pool = ThreadPool::new(Workers::new(4))?;
/// let (next, sum) = (AtomicUsize::new(0), AtomicUsize::new(0));
/// pool.fork(pool.workers(), &|_worker| {
///     while let task @ ..100 = next.fetch_add(1, Relaxed) {
///         sum.fetch_add(task, Relaxed);
///     }
/// });
/// assert_eq!(sum.into_inner(), 4950);
/// # Ok::<(), tightfit::Error>(())
/// ```
pub struct ThreadPool {
    gate: Arc<Gate>,
    helpers: Vec<JoinHandle<()>>,
}

impl ThreadPool {
    /// Starts `workers - 1` threads; whoever forks is the remaining worker.
    ///
    /// # Errors
    ///
    /// When the system cannot start that many threads. Those already started are joined.
    pub fn new(workers: Workers) -> Result<Self> {
        let helpers = workers.get() - 1;
        if helpers > MAX_HELPERS {
            let limit = format!("a pool holds at most {}", MAX_HELPERS + 1);
            let cause = io::Error::new(io::ErrorKind::InvalidInput, limit);
            return Err(cannot_start(workers, &cause));
        }
        let mut pool = Self {
            gate: Arc::new(Gate::new(helpers, Spin::suited_to(workers))),
            helpers: Vec::with_capacity(helpers),
        };
        for rank in 0..helpers {
            // A thread that gets its stack, and then no memory to start with, aborts the process.
            headroom::require(STACK_BYTES, "run one more").map_err(|cause| {
                cause.within(format_args!("cannot start {} threads", workers.get()))
            })?;
            let gate = Arc::clone(&pool.gate);
            let helper = thread::Builder::new()
                .name(format!("tightfit-{}", rank + 1))
                .stack_size(STACK_BYTES)
                .spawn(move || gate.serve(rank))
                .map_err(|cause| cannot_start(workers, &cause))?;
            pool.helpers.push(helper);
        }
        // A thread allocates as it starts, and that must not spill into the first run.
        pool.gate.wait_until_empty();
        Ok(pool)
    }

    /// Makes no system call for a helper that is still spinning.
    fn wake(&self, helpers: usize) {
        for helper in &self.helpers[..helpers] {
            helper.thread().unpark();
        }
    }
}

fn cannot_start(workers: Workers, cause: &io::Error) -> Error {
    let count = workers.get();
    error!(Io, "cannot start {count} threads: {cause}; ask for fewer")
}

impl Pool for ThreadPool {
    fn workers(&self) -> Workers {
        Workers::new(self.helpers.len() + 1)
    }

    fn fork(&self, workers: Workers, job: &(dyn Fn(usize) + Sync)) {
        match self.helpers.len().min(workers.get() - 1) {
            0 => job(0),
            helpers => self.gate.share(job, helpers, || self.wake(helpers)),
        }
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        self.gate.stop();
        self.wake(self.helpers.len());
        for helper in self.helpers.drain(..) {
            // A job's panic has already reached the caller that forked it.
            let _ = helper.join();
        }
    }
}

// A job's panic leaves the pool as it was before the fork.
impl UnwindSafe for ThreadPool {}
impl RefUnwindSafe for ThreadPool {}

impl fmt::Debug for ThreadPool {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("ThreadPool")
            .field("workers", &self.workers().get())
            .finish_non_exhaustive()
    }
}
