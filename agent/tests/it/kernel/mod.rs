//! Answers that depend on the kernel, checked on this host and in each guest.
pub mod daemon;
mod stacks;
