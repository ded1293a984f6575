//! What was measured, as plain data. Nothing here touches the system.
//!
//! The probes keep the last snapshot of each thread and hand out the difference as a [`Window`].
//! Windows add up, and every command shows such a sum.

mod absent;
mod bounds;
mod cgroup;
pub mod container;
mod entry;
mod estimates;
mod evictions;
mod looks;
mod name;
mod period;
mod process;
mod refaults;
mod selection;
mod sources;
mod span;
mod sparse;
mod stack;
mod tally;
mod trim;
mod turnover;
mod usage;
mod waited;
mod window;

pub use cgroup::{CpuGroup, IoLimit, MemoryGroup};
pub use entry::{About, Check, Entry, Total};
pub use estimates::{Estimator, SLICES};
pub use evictions::{Eviction, Tenancy};
pub use looks::{Detail, Looks};
pub use name::Name;
pub use period::{Gap, Period, Slice};
pub use process::{File, FileCounts, FileUsage, Job, Process, ProcessId, ThreadGroup};
pub use selection::{Selection, describe_pids};
pub use sources::{Hook, Origin, Sources, Table};
pub use span::{SECOND_NS, Span};
pub use sparse::{Sparse, Zero};
pub use stack::{CUT_SHORT, Runtime, Stack, is_system_library, short_name};
pub use tally::{Histogram, Tally, seconds};
pub use trim::Trimmer;
pub use turnover::{Presser, REMEMBERED_NS, Reads, Turnover, Turnovers};
pub use usage::{FunctionTimes, Usage};
pub use waited::{Awaited, Waited, WaitedFor, cut_waits};
pub use window::{Disk, Host, Moment, Window};

pub use crate::ledger::awaited::{HolderWas, Turns, What};
pub use crate::ledger::cause::{Behind, Cause, CpuIn, Direction, FaultKind, Holder, Loss, Queued};
pub use crate::ledger::counter::{Counter, Figure};
pub use crate::ledger::keys::Keys;
pub use crate::ledger::tables::FileId;
