//! Files as people really have them, files that are hostile, and what goes wrong around a run.

mod corpus;
// An emulator, as tests for other processors have, ignores a limit on address space.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod exhaustion;
#[cfg(unix)]
mod external;
mod forged;
#[path = "../../fuzz/src/mod.rs"]
mod fuzz;
mod limits;
mod mutations;
mod ordinary;
mod recovery;
#[cfg(target_os = "linux")]
mod soak;
#[allow(dead_code, reason = "the memory tests use the rest")]
#[path = "../memory/support.rs"]
mod support;
