//! Tests that change host-wide state, and so run only in a guest.

mod ab;
mod daemon;
mod degraded;
mod machine;
mod memory;
mod namespace;
mod numa;
mod reader;
mod smoke;
mod sources;
mod storage;
