//! Ends the program with a message and status 1 when an allocation that cannot fail does.
//!
//! An allocator is not told whether its caller can do without, so it must return null to all of
//! them, and the hook for those that cannot is unstable. The standard library aborts for those,
//! which on Unix raises `SIGABRT`. So a refusal only sets a handler for that signal. Until there has
//! been one, an abort is still an abort.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};

const MESSAGE: &str =
    "error: the system refused memory; free some, or raise the limit on this process's memory\n";

#[global_allocator]
static ALLOCATOR: Watched = Watched;

struct Watched;

fn watch(block: *mut u8) -> *mut u8 {
    if block.is_null() {
        let handler: extern "C" fn(libc::c_int) = report_and_exit;
        // SAFETY: the handler has the right signature, and is safe to run at any moment. Setting it
        // neither allocates nor unwinds.
        unsafe { libc::signal(libc::SIGABRT, handler as libc::sighandler_t) };
    }
    block
}

extern "C" fn report_and_exit(_signal: libc::c_int) {
    // SAFETY: POSIX allows both calls in a signal handler, and the pointer and length are one string's.
    unsafe {
        libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len());
        libc::_exit(1)
    }
}

// SAFETY: each call goes to the system's allocator as it came, and its result comes back unchanged.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller makes the same promises to both.
        watch(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: likewise.
        watch(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: likewise, and the block is the system's.
        watch(unsafe { System.realloc(block, layout, bytes) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: likewise.
        unsafe { System.dealloc(block, layout) }
    }
}
