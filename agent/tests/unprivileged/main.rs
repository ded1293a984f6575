//! Tests that need no privilege and run in parallel: the real binary on saved files, the reader's
//! file formats, and the dashboards.

#[path = "../common/mod.rs"]
mod common;
mod compare;
mod dashboards;
mod engine_files;
mod ipc;
mod ipc_corrupt;
mod manual;
mod output;
mod parquet;
mod pprof;
mod record;
mod released;
mod report;
mod saved_files;
mod tables;
mod top;
mod two_hosts;
