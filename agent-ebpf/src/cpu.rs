//! What is kept for each CPU.

use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;

use crate::config::config;
use crate::ledger::config::target;
use crate::ledger::cpu_faults::CpuFaults;
use crate::maps::own;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Run {
    pub process: u64,
    pub ended_at: u64,
    pub ns: u64,
    /// A [`crate::ledger::cause::Holder`].
    pub class: u64,
}

#[repr(C)]
pub struct Cpu {
    pub last: Run,
    pub last_long: Run,
    pub faults: CpuFaults,
}

#[map]
static CPUS: PerCpuArray<Cpu> = PerCpuArray::with_max_entries(1, 0);

#[inline(always)]
pub fn current() -> Option<&'static mut Cpu> {
    own(CPUS.get_ptr_mut(0))
}

/// This CPU's count of file faults. Reports keep none, since they need each fault's file.
#[inline(always)]
pub fn faults() -> Option<&'static mut CpuFaults> {
    if config!(settings.target) != target::NOBODY {
        return None;
    }
    current().map(|cpu| &mut cpu.faults)
}
