//! Tests that drive the real binary on the real kernel.
//!
//! `kernel` runs here and in the emulated guests, `guest` only there, and the rest only here.

mod daemon;
mod dashboards;
mod guest;
mod kernel;
mod manual;
mod pictures;
mod prometheus;
mod support;
