//! A range of addresses, of which a prefix is backed by memory.

use std::io;
use std::ops::Range;
use std::ptr::NonNull;

use super::system;

/// Committing at least this much at a time keeps small allocations from making system calls.
const LEAST_STEP: usize = 64 << 10;

pub(super) struct Reservation {
    start: NonNull<u8>,
    /// A multiple of the step, and at most `isize::MAX`.
    reserved: usize,
    /// A multiple of the step, and at most `reserved`.
    committed: usize,
}

// SAFETY: the mapping belongs to this value, and to no thread.
unsafe impl Send for Reservation {}

impl Reservation {
    /// Reserves `wanted` bytes, or if addresses are scarce `needed` and a share of the rest.
    pub(super) fn new(needed: usize, wanted: usize) -> io::Result<Self> {
        let mut spare = wanted.saturating_sub(needed);
        let mut scarce = false;
        loop {
            match Self::exactly(needed + spare) {
                Err(error) if spare == 0 => return Err(error),
                Err(_) => scarce = true,
                // The first size to fit takes most of what is left, so halve it once more.
                Ok(_) if scarce && spare > 0 => scarce = false,
                Ok(reservation) => return Ok(reservation),
            }
            spare /= 2;
        }
    }

    fn exactly(bytes: usize) -> io::Result<Self> {
        let reserved = bytes
            .checked_next_multiple_of(step())
            .filter(|&bytes| isize::try_from(bytes).is_ok())
            .ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Self {
            start: system::reserve(reserved)?,
            reserved,
            committed: 0,
        })
    }

    pub(super) fn reserved(&self) -> usize {
        self.reserved
    }

    pub(super) fn committed(&self) -> usize {
        self.committed
    }

    #[inline]
    pub(super) fn address(&self, offset: usize) -> NonNull<u8> {
        assert!(offset <= self.reserved, "offsets stay in the reservation");
        // SAFETY: the offset is within the mapping or at its end.
        unsafe { self.start.add(offset) }
    }

    /// Makes at least the first `bytes` accessible.
    pub(super) fn commit(&mut self, bytes: usize) -> io::Result<()> {
        if bytes > self.reserved {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        let end = bytes.next_multiple_of(step());
        if end > self.committed {
            // SAFETY: `reserved` is a multiple of the step, so `end` does not exceed it.
            unsafe { system::commit(self.address(self.committed), end - self.committed) }?;
            self.committed = end;
        }
        Ok(())
    }

    /// Gives back the pages that the first `bytes` do not need.
    ///
    /// # Safety
    /// Nothing refers to memory from `bytes` on.
    pub(super) unsafe fn decommit_above(&mut self, bytes: usize) {
        let end = bytes.min(self.committed).next_multiple_of(step());
        if end < self.committed {
            // SAFETY: the range is committed, and the caller vouches that it is unused.
            unsafe { system::decommit(self.address(end), self.committed - end) };
            self.committed = end;
        }
    }

    /// Lets the system take the whole pages within `range`, which stays accessible.
    ///
    /// # Safety
    /// Nothing refers to memory in `range`.
    pub(super) unsafe fn discard(&mut self, range: Range<usize>) {
        let page = system::page_size();
        let start = range.start.next_multiple_of(page);
        let end = range.end.min(self.committed) / page * page;
        if start < end {
            // SAFETY: the pages are committed, and lie inside what the caller vouches for.
            unsafe { system::discard(self.address(start), end - start) };
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and its owner keeps it while any block is live.
        unsafe { system::release(self.start, self.reserved) };
    }
}

/// Page sizes are powers of two, so this is a whole number of pages.
fn step() -> usize {
    LEAST_STEP.max(system::page_size())
}
