//! Spreading numbered tasks over a pool's threads, each with a scratch slot of its own.
#![allow(unsafe_code)]

use core::{
    cell::Cell,
    ops::Range,
    slice,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use super::claims::{Slots, TaskQueue};
use crate::{Pool, Tasks, Workers};

/// Lets workers reach what is not `Sync`. The caller of [`spread`] answers for it.
struct Shared<T>(T);

// SAFETY: used only in `spread`, whose contract and comments cover each thing shared.
unsafe impl<T> Sync for Shared<T> {}

impl<T> Shared<T> {
    fn get(&self) -> &T {
        &self.0
    }
}

/// Gives `task` each number below `tasks` once, several at a time if it `merges` them, and stops
/// early after an error. `scratch` is cut into `workers` slots of `slot_bytes`, however many
/// threads the pool sends. With its slot, `task` is told the last number that had it.
///
/// # Safety
///
/// Calls of `task` with different numbers must be free of data races with each other.
pub(super) unsafe fn spread<E: Send>(
    pool: &dyn Pool,
    (workers, tasks): (Workers, Tasks),
    (scratch, slot_bytes): (&mut [u8], usize),
    merges: bool,
    task: &impl Fn(Range<usize>, &mut [u8], Option<usize>) -> Result<(), E>,
) -> Result<(), E> {
    assert!(slot_bytes <= scratch.len() / workers.get());
    let (free_slots, queue) = (Slots::new(workers), TaskQueue::new(workers, tasks));
    let (failed, error) = (AtomicBool::new(false), Shared(Cell::new(None)));
    let (task, slots) = (Shared(task), Shared(scratch.as_mut_ptr()));
    let job = |rank: usize| {
        let Some(slot) = free_slots.claim(rank) else {
            return;
        };
        // SAFETY: the slot lies inside `scratch`, and its number is handed out only once.
        let own =
            unsafe { slice::from_raw_parts_mut(slots.get().add(slot * slot_bytes), slot_bytes) };
        let mut last = None;
        for numbers in queue
            .claims(slot, merges)
            .take_while(|_| !failed.load(Relaxed))
        {
            let before = last.replace(numbers.end - 1);
            // Only the first failure reaches the cell.
            if let Err(cause) = task.get()(numbers, own, before)
                && !failed.swap(true, Relaxed)
            {
                error.get().set(Some(cause));
            }
        }
    };
    // The job is only borrowed, so no call of it can outlive `fork`.
    pool.fork(workers, &job);
    if free_slots.are_untouched() {
        job(0);
    }
    error.0.take().map_or(Ok(()), Err)
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, sync::Mutex, thread};

    use super::*;

    /// Sends this many threads, oddly numbered, whatever it is asked for.
    struct Unruly(usize);

    impl Pool for Unruly {
        fn workers(&self) -> Workers {
            Workers::new(self.0)
        }

        fn fork(&self, _workers: Workers, job: &(dyn Fn(usize) + Sync)) {
            thread::scope(|scope| (0..self.0).for_each(|n| drop(scope.spawn(move || job(n * n)))));
        }
    }

    #[test]
    fn each_task_runs_once_in_a_planned_slot_whatever_the_pool_does() {
        for threads in [0, 1, 3, 16] {
            let mut scratch = [0u8; 24];
            let base = scratch.as_ptr().addr();
            let seen = Mutex::new(Vec::new());
            let task = |numbers: Range<usize>, own: &mut [u8], last: Option<usize>| {
                let slot = own.as_ptr().addr() - base;
                assert_eq!(last.map_or(0, |last| last + 1), own[0].into());
                own[0] = numbers.end as u8;
                seen.lock()
                    .unwrap()
                    .extend(numbers.map(|number| (number, slot)));
                thread::yield_now();
                Ok::<(), ()>(())
            };
            let counts = (Workers::new(3), Tasks::new(200));
            // SAFETY: the task shares only a mutex.
            unsafe { spread(&Unruly(threads), counts, (&mut scratch, 8), true, &task) }.unwrap();
            let (mut numbers, slots): (Vec<_>, BTreeSet<_>) =
                seen.into_inner().unwrap().into_iter().unzip();
            numbers.sort_unstable();
            assert_eq!(numbers, (0..200).collect::<Vec<_>>());
            assert!(slots.is_subset(&[0, 8, 16].into()));
        }
    }

    #[test]
    fn an_error_on_any_thread_comes_back() {
        let task = |numbers: Range<usize>, _: &mut [u8], _| {
            if numbers == (37..38) { Err(37) } else { Ok(()) }
        };
        let counts = (Workers::new(4), Tasks::new(100));
        // SAFETY: the task shares nothing.
        let result = unsafe { spread(&Unruly(4), counts, (&mut [], 0), false, &task) };
        assert_eq!(result, Err(37));
    }
}
