//! Owned bytes from an arena, which go back to it on drop.

use std::num::NonZeroUsize;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::{fmt, slice};

use tightfit_core::ALIGNMENT;
use tightfit_core::arena::Block;

use super::SharedSpace;
use crate::ArenaError;

const EMPTY: NonNull<u8> = NonNull::without_provenance(NonZeroUsize::new(ALIGNMENT).unwrap());

/// Bytes from an [`Arena`](crate::Arena), aligned to 64, that never move and are freed on drop.
///
/// It keeps the arena's memory alive, so it may outlive every handle on the arena.
pub struct Allocation {
    start: NonNull<u8>,
    length: usize,
    /// `None` for zero bytes, which take nothing from the arena.
    claim: Option<(Block, SharedSpace)>,
}

// SAFETY: like a `Box<[u8]>`, it alone owns its bytes, and it frees them under a lock.
unsafe impl Send for Allocation {}
// SAFETY: a shared reference only reads the bytes.
unsafe impl Sync for Allocation {}

impl Allocation {
    #[inline]
    pub(in crate::arena) fn new(space: &SharedSpace, length: usize) -> Result<Self, ArenaError> {
        let (start, claim) = if length == 0 {
            (EMPTY, None)
        } else {
            let (block, start) = space.lock().allocate(length)?;
            (start, Some((block, space.clone())))
        };
        Ok(Self {
            start,
            length,
            claim,
        })
    }

    /// For bytes that will all be used: far fewer page faults, and misses in translating addresses.
    pub(crate) fn prefer_huge_pages(&self) {
        #[cfg(target_os = "linux")]
        super::system::prefer_huge_pages(self.start, self.length);
    }
}

impl Deref for Allocation {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the claim keeps `length` bytes committed and ours alone, and the system
        // initialised them to zero.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.length) }
    }
}

impl DerefMut for Allocation {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and `&mut self` excludes every other reference.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.length) }
    }
}

impl Drop for Allocation {
    #[inline]
    fn drop(&mut self) {
        if let Some((block, space)) = self.claim.take() {
            // SAFETY: every reference to the bytes borrowed `self`, so none is left.
            unsafe { space.lock().free(block) };
        }
    }
}

impl fmt::Debug for Allocation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Allocation")
            .field("start", &self.start)
            .field("length", &self.length)
            .finish_non_exhaustive()
    }
}
