//! The errors that skip a part of a run instead of ending it.

/// This host cannot set the scenario up. The others may still run.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct CannotSetUp(pub String);

/// A trial failed because of its reader, not because of the files or the host. Only that entry is
/// skipped.
#[derive(Debug, thiserror::Error)]
pub enum Unfinished {
    #[error("it does not fit under the limit, and was killed for memory; raise --memory-limit")]
    OutOfMemory,
    #[error("it ran out of time")]
    OutOfTime,
}
