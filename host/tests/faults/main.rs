//! Files as people really have them, files that are hostile, and what goes wrong around a run.

mod corpus;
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
