//! The memory under a limit.

use pagestall_model::MemoryGroup;

/// The memory under a process's tightest limit.
#[derive(Clone, Copy)]
pub struct MemoryLimit<'a> {
    pub group: &'a MemoryGroup,
    pub busy_threads: f64,
}

/// Memory that the page cache cannot have.
#[derive(Clone, Copy)]
pub enum Taken {
    Private,
    /// Shared memory and tmpfs.
    Shared,
    /// The two together, from a file that does not tell them apart.
    Both,
}

impl MemoryLimit<'_> {
    pub fn per_busy_thread_bytes(&self) -> u64 {
        (self.group.cache_room_bytes as f64 / self.busy_threads) as u64
    }

    /// The bytes of each kind. The group's own `private_bytes` includes the shared ones.
    pub fn taken(&self) -> Vec<(Taken, u64)> {
        let both = self.group.private_bytes;
        match self.group.shared_bytes {
            None => vec![(Taken::Both, both)],
            Some(0) => vec![(Taken::Private, both)],
            Some(shared) => vec![
                (Taken::Private, both.saturating_sub(shared)),
                (Taken::Shared, shared),
            ],
        }
    }
}
