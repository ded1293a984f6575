//! Tests that drive the real binary on the real kernel.
//!
//! `kernel` runs here and in the emulated guests, `guest` only there, and the rest only here.

mod ab;
mod cli;
mod collapse;
mod daemon;
mod dashboards;
mod findings;
mod guest;
mod ipc;
mod ipc_corrupt;
mod kernel;
mod manual;
mod pictures;
mod prometheus;
mod read;
mod reader;
mod reader_async;
mod support;
