//! Who does the work: workers, tasks, and the trait through which threads are lent.

use core::num::NonZeroUsize;

/// How many threads can really run at once. Only this count ever enters a memory size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Workers(NonZeroUsize);

impl Workers {
    /// The calling thread alone.
    pub const ONE: Self = Self(NonZeroUsize::MIN);

    /// `count` workers; the caller is always one, so 0 means 1.
    pub const fn new(count: usize) -> Self {
        match NonZeroUsize::new(count) {
            Some(count) => Self(count),
            None => Self::ONE,
        }
    }

    /// The count, at least 1.
    pub const fn get(self) -> usize {
        self.0.get()
    }
}

/// How many pieces work is cut into. It affects load balance, and never a size or a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tasks(NonZeroUsize);

impl Tasks {
    /// The work in one piece.
    pub const ONE: Self = Self(NonZeroUsize::MIN);

    /// `count` tasks; 0 means 1.
    pub const fn new(count: usize) -> Self {
        match NonZeroUsize::new(count) {
            Some(count) => Self(count),
            None => Self::ONE,
        }
    }

    /// The count, at least 1.
    pub const fn get(self) -> usize {
        self.0.get()
    }
}

/// Threads lent to the executor.
///
/// The trait is safe to implement because the executor trusts nothing about it: each call of a
/// job claims its own scratch slot and then takes tasks until none are left. Surplus calls return
/// at once, and whatever the pool leaves undone is finished by the caller.
///
/// ```
/// use tightfit_core::{Pool, Workers};
///
/// /// Starts new threads for each job, where a real pool would keep them.
/// struct Scoped(Workers);
///
/// impl Pool for Scoped {
///     fn workers(&self) -> Workers {
///         self.0
///     }
///
///     fn fork(&self, workers: Workers, job: &(dyn Fn(usize) + Sync)) {
///         std::thread::scope(|scope| {
///             for number in 1..workers.get() {
///                 scope.spawn(move || job(number));
///             }
///             job(0);
///         });
///     }
/// }
/// ```
pub trait Pool: Sync {
    /// How many calls of a job can run at once, the calling thread included.
    fn workers(&self) -> Workers;

    /// Calls `job` on up to `workers` threads at once, and returns when those calls have.
    ///
    /// Each call gets a number. It is only a hint: a thread that always gets the same one, below
    /// `workers`, keeps working on the data that is in its cache.
    fn fork(&self, workers: Workers, job: &(dyn Fn(usize) + Sync));
}

/// The pool of a single-threaded system: everything runs on the caller.
#[derive(Clone, Copy, Debug, Default)]
pub struct Serial;

impl Pool for Serial {
    fn workers(&self) -> Workers {
        Workers::ONE
    }

    fn fork(&self, _workers: Workers, job: &(dyn Fn(usize) + Sync)) {
        job(0);
    }
}
