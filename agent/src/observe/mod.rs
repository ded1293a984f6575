//! From the kernel to windows. The only user of aya and blazesym.

pub mod doctor;
pub mod host;
pub mod probes;
pub mod stacks;
pub mod watch;
pub mod windows;
