//! What the tests share.

pub mod attribute;
pub mod browser;
pub mod cast;
pub mod cgroup;
pub mod check;
pub mod daemon;
pub mod env;
pub mod files;
pub mod json;
pub mod mounts;
pub mod names;
pub mod process;
pub mod procfs;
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
