//! Finds out whether memory is to be had, before work whose own allocations could only abort.
//!
//! Nothing is held for that work, so another thread may still take the memory first.

use std::{fmt, hint::black_box};

use memmap2::MmapMut;
use tightfit_core::Image;

use crate::{Result, error::ensure};

/// For small things, for the stack, and for the steps in which a heap grows.
const SLACK: usize = 4 << 20;
/// Of what the checker and a timeline keep, for each byte of an image's program.
const PER_PROGRAM_BYTE: usize = 8;

pub(crate) const REMEDY: &str = "free some, or raise the limit on this process's memory";

/// Refuses `task` unless the system would grant `bytes`, and a little more.
pub(crate) fn require(bytes: usize, task: impl fmt::Display) -> Result<()> {
    let bytes = bytes.saturating_add(SLACK);
    ensure!(
        is_granted(bytes),
        OutOfMemory,
        "the system refused the {bytes} bytes that it may take to {task}; {REMEDY}"
    );
    Ok(())
}

/// For following every tensor through the schedule.
pub(crate) fn to_trace(image: &Image<'_>) -> Result<()> {
    let bytes = image.program().len().saturating_mul(PER_PROGRAM_BYTE);
    require(bytes, "go through the plan")
}

/// Touches no page. A mapping is tried first, since a large block that is freed makes glibc keep
/// more from then on. Failing that, the heap may have the room within what it already holds.
pub(crate) fn is_granted(bytes: usize) -> bool {
    MmapMut::map_anon(bytes).is_ok() || {
        let mut trial = Vec::<u8>::new();
        let is_granted = trial.try_reserve_exact(bytes).is_ok();
        // The optimiser may assume that an allocation which is never used succeeds.
        black_box(trial);
        is_granted
    }
}
