//! Asks the kernel side about the thread that a stack was taken from.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::Result;
use pagestall_ledger::records::StackRecord;

use super::programs::Programs;
use super::{hooks, sys};

/// Runs the `thread_state` hook, from any thread. Without that hook, no thread is found at rest.
#[derive(Default)]
pub struct ThreadStates(Option<OwnedFd>);

#[derive(Clone, Copy)]
pub struct ThreadState {
    /// It is off the CPU, with the registers that it had when its stack was taken.
    pub is_at_rest: bool,
    /// `None` if a reader would get its process's `mmap_lock` at once. Otherwise a number that
    /// changes when the lock changes hands.
    pub lock_holder: Option<u32>,
}

impl ThreadStates {
    pub(super) fn new(programs: &Programs) -> Result<Self> {
        let program = programs.ebpf.program(hooks::THREAD_STATE);
        let loaded = program.and_then(|it| it.fd().ok());
        let own = loaded.map(|it| it.as_fd().try_clone_to_owned());
        Ok(Self(own.transpose()?))
    }

    pub fn of(&self, record: &StackRecord) -> ThreadState {
        let (ip, sp) = (record.registers.ip, record.registers.sp);
        let run = |it: &OwnedFd| sys::run(it.as_fd(), &[record.task, record.registers_at, ip, sp]);
        let answer = self.0.as_ref().and_then(|it| run(it).ok()).unwrap_or(0);
        ThreadState {
            is_at_rest: answer & 1 != 0,
            lock_holder: Some(answer & !1).filter(|it| *it != 0),
        }
    }
}
