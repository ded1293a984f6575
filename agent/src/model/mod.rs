//! What was measured, as plain data. Nothing here touches the system.
//!
//! The probes keep the last snapshot of each thread and hand out the difference as a [`Window`].
//! Windows add up, and `attribute`, the daemon and `ab` are three views of such sums.

mod attribution;
mod cgroup;
mod evictions;
mod finding;
mod name;
mod process;
mod sources;
mod sparse;
mod tally;
mod usage;
mod window;

pub use attribution::{Attribution, Check, FoldedStack, Slice, Stacks};
pub use cgroup::{CpuGroup, MemoryGroup};
pub use evictions::{Eviction, Tenancy};
pub use finding::{Finding, Kind};
pub use name::Name;
pub use process::{File, FileUsage, Process, ProcessId};
pub use sources::{Hook, Origin, Sources, Table};
pub use tally::{Histogram, Tally, seconds};
pub use usage::Usage;
pub use window::{Host, Window};

pub use crate::ledger::cause::{Behind, Cause, CpuIn, Direction, FaultKind, Holder, Loss, Queued};
pub use crate::ledger::counter::{Counter, Figure};
pub use crate::ledger::tables::FileId;
