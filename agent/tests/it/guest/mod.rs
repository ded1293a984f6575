//! Tests that change host-wide state, and so run only in a guest.

mod ab;
mod daemon;
mod degraded;
mod machine;
pub mod memory;
mod reader;
pub mod setting;
mod sources;
mod storage;
