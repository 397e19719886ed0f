//! One suite for both drivers: the simulated one, or the GPU that `TIGHTFIT_TEST_GPU` names. What
//! only the simulator can show is in `simulated`.
#![cfg(all(target_os = "linux", target_pointer_width = "64"))]

mod arena;
mod bindings;
mod budgets;
mod cli;
#[path = "../planning/elastic.rs"]
mod elastic;
mod fallback;
mod interruptions;
mod kernels;
mod models;
mod networks;
mod recompiling;
mod simulated;
mod steady;
mod support;
mod zoo;
