//! Keeps the table entries of a process that began after the threads were read, and so is not in the
//! window yet. They wait for one round.

use pagestall_model::{Process, ProcessId, Window};

#[derive(Default)]
pub struct Early<T>(Vec<T>);

impl<T: Copy> Early<T> {
    /// Calls `add` for each entry, kept or new, whose `owner` is in `window`, and keeps the other new
    /// ones.
    pub fn add_to(
        &mut self,
        window: &mut Window,
        entries: &[T],
        owner: fn(&T) -> u64,
        add: fn(&mut Process, &T),
    ) {
        let mut is_added = |entry: &T| {
            let process = window.processes.get_mut(&ProcessId(owner(entry)));
            process.map(|it| add(it, entry)).is_some()
        };
        self.0.drain(..).for_each(|it| _ = is_added(&it));
        self.0.extend(entries.iter().filter(|it| !is_added(it)));
    }
}
