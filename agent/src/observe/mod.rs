//! Observes the running system, and turns what it sees into windows.
//!
//! A window ([`pagestall_model::Window`]) is a plain value that holds everything that happened
//! between two snapshots. Diagnosis, storage and the views work only on such values, so they need
//! neither a kernel nor privileges. This is the only module that uses aya and blazesym.
//!
//! - [`host`] reads `/proc`, `/sys` and cgroups.
//! - [`probes`] loads the eBPF programs and takes snapshots.
//! - [`windows`] is the loop that takes snapshots at a steady pace.
//! - [`stacks`] unwinds and symbolises the stacks that the probes capture.
//! - [`watch`] combines these to observe one subject for a limited time.
//! - [`doctor`] reports what this host allows.
//!
//! Each of these depends only on those above it in the list. Observing changes no setting of the
//! host, and leaves nothing behind in the kernel.

pub mod doctor;
pub mod host;
pub mod probes;
pub mod stacks;
pub mod watch;
pub mod windows;
