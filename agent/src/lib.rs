//! Reads files with io_uring and O_DIRECT, and Arrow IPC columns through that.
//!
//! - [`reader`] turns byte ranges into bytes, in a window of reused memory.
//! - [`ipc`] turns column names into byte ranges, and those bytes into record batches.
//!
//! This is the library half of the `pagestall` command, whose `read` and `ab` subcommands run it
//! beside mmap and the other usual ways of reading.

#![warn(missing_docs)]

pub mod ipc;
pub mod reader;
