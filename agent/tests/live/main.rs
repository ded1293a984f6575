//! Tests that need root and a quiet machine, and so run one at a time.
//!
//! They check the real binary against the kernel's own figures, or against what a workload does by
//! construction. `kernel` also runs in the emulated guests, and `guest` only there. A test that
//! waits for one of the agent's timers, or is slow for another reason, is `#[ignore]`d and runs under
//! `cargo xtask test --full`.

mod ab;
mod ab_choices;
mod cli;
mod collapse;
#[path = "../common/mod.rs"]
mod common;
mod daemon;
mod fleet;
mod guest;
mod guest_v1;
mod kernel;
mod latency;
mod prometheus;
mod reader;
mod released;
mod stacks;
