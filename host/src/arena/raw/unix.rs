//! Virtual memory on Unix. Addresses and lengths are whole pages.

use std::io;
use std::ptr::{self, NonNull};

use libc::{MAP_ANON, MAP_FAILED, MAP_FIXED, MAP_PRIVATE, PROT_NONE, PROT_READ, PROT_WRITE};

pub(super) fn page_size() -> usize {
    // SAFETY: `sysconf` only reads a setting.
    let size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) };
    size.unsigned_abs() as usize
}

/// Inaccessible pages are not charged to the process, even where overcommit is off.
pub(super) fn reserve(bytes: usize) -> io::Result<NonNull<u8>> {
    let flags = MAP_PRIVATE | MAP_ANON;
    // SAFETY: the system picks an unused address, so no existing memory is affected.
    let start = unsafe { libc::mmap(ptr::null_mut(), bytes, PROT_NONE, flags, -1, 0) };
    NonNull::new(start.cast())
        .filter(|_| start != MAP_FAILED)
        .ok_or_else(io::Error::last_os_error)
}

/// # Safety
/// The range lies in a reservation.
pub(super) unsafe fn commit(start: NonNull<u8>, bytes: usize) -> io::Result<()> {
    // SAFETY: the range is the caller's, and only gains access.
    match unsafe { libc::mprotect(start.as_ptr().cast(), bytes, PROT_READ | PROT_WRITE) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Maps fresh pages over the range, which unlike `madvise` frees the old ones on every Unix.
///
/// # Safety
/// The range lies in a reservation, and nothing refers to it.
pub(super) unsafe fn decommit(start: NonNull<u8>, bytes: usize) {
    let flags = MAP_PRIVATE | MAP_ANON | MAP_FIXED;
    // SAFETY: only the caller's unused pages are replaced. A refusal just leaves them resident.
    unsafe { libc::mmap(start.as_ptr().cast(), bytes, PROT_NONE, flags, -1, 0) };
}

/// Drops the contents of pages that stay accessible. Only Linux does that at once: elsewhere a
/// byte could turn to zero later, behind a shared reference.
///
/// # Safety
/// The range is committed, and nothing refers to it.
pub(super) unsafe fn discard(start: NonNull<u8>, bytes: usize) {
    if cfg!(any(target_os = "linux", target_os = "android")) {
        // SAFETY: the caller's unused pages read as zero from now on, or stay as they were.
        unsafe { libc::madvise(start.as_ptr().cast(), bytes, libc::MADV_DONTNEED) };
    }
}

/// Asks Linux to back the huge pages that lie wholly inside the range as such.
#[cfg(target_os = "linux")]
pub(super) fn prefer_huge_pages(start: NonNull<u8>, bytes: usize) {
    /// The usual size. Where it is larger, the advice still covers nothing outside the range.
    const HUGE_PAGE: usize = 2 << 20;
    let skipped = start.align_offset(HUGE_PAGE);
    let whole = bytes.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if whole > 0 {
        let first = start.as_ptr().wrapping_add(skipped);
        // SAFETY: this advice changes no contents and no access, and a refusal does no harm.
        unsafe { libc::madvise(first.cast(), whole, libc::MADV_HUGEPAGE) };
    }
}

/// # Safety
/// The range is a whole reservation, and is never used again.
pub(super) unsafe fn release(start: NonNull<u8>, bytes: usize) {
    // SAFETY: the caller gives up the mapping.
    unsafe { libc::munmap(start.as_ptr().cast(), bytes) };
}
