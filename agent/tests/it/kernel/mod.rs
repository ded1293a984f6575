//! Answers that depend on the kernel, checked on this host and in each guest.

mod cpu;
pub mod daemon;
mod files;
mod futex;
mod host;
mod io;
mod lifetimes;
pub mod pressure;
mod sleeps;
mod stacks;
