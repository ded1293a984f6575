//! What the tests, the scorecard and the benchmarks share: child processes, cgroups, scratch files,
//! workloads, and ways to run `pagestall` and read what it says.
//!
//! Everything here drives programs from outside, so this crate depends on no part of the agent. A
//! helper that fails panics with what it saw, and whatever it made is removed when it is dropped.

pub mod attribute;
pub mod browser;
pub mod cast;
pub mod cgroup;
pub mod check;
pub mod commands;
pub mod daemon;
pub mod dashboards;
pub mod engines;
pub mod env;
pub mod files;
pub mod fleet;
pub mod folded;
pub mod json;
pub mod loads;
pub mod mounts;
pub mod names;
pub mod pods;
pub mod postgresql;
pub mod process;
pub mod procfs;
pub mod prometheus;
pub mod saved;
pub mod setting;
pub mod terminal;
pub mod workload;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub const MIB: u64 = 1 << 20;

/// Keeps other tests that hold it from competing for the CPUs and the disk. Not re-entrant.
pub fn serial() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// [`serial`], for a test that must never touch a real host.
pub fn guest_only() -> MutexGuard<'static, ()> {
    assert!(env::in_guest(), "run this test with `cargo xtask vm`");
    serial()
}
