//! Tests that drive the real binary.
//!
//! `replay` judges saved windows, and needs no root. The rest check figures on a live kernel:
//! `kernel` here and in the emulated guests, `guest` only there, and the others only here.

mod ab;
mod ab_choices;
mod cli;
mod collapse;
mod daemon;
mod dashboards;
mod guest;
mod ipc;
mod ipc_corrupt;
mod kernel;
mod manual;
mod parquet;
mod pictures;
mod prometheus;
mod read;
mod reader;
mod reader_async;
mod reader_cache;
mod released;
mod replay;
mod support;
mod writer;
