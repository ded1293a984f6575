//! The reader of the `pagestall` command, under the command's name.
//!
//! An engine should depend on the package `pagestall-reader` instead, which is the same code
//! without the agent's dependencies.

pub use pagestall_reader as reader;
pub use pagestall_reader::ipc;
