//! What is kept for each CPU.

use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use pagestall_ledger::config::target;
use pagestall_ledger::cpu_faults::CpuFaults;
use pagestall_ledger::cpu_inserts::CpuInserts;
use pagestall_ledger::cpu_time::CpuTime;
use pagestall_ledger::sampling::Chance;

use crate::config::config;
use crate::kernel;
use crate::maps::own;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Run {
    pub process: u64,
    pub ended_at: u64,
    pub ns: u64,
    /// A [`pagestall_ledger::cause::Preemptor`].
    pub class: u64,
}

#[repr(C)]
pub struct Cpu {
    pub time: CpuTime,
    pub last: Run,
    pub last_long: Run,
    pub faults: CpuFaults,
    pub chance: Chance,
    /// See [`kernel::per_cpu_offset`]; zero until it is needed.
    offset: u64,
    pub inserts: CpuInserts,
}

#[map]
static CPUS: PerCpuArray<Cpu> = PerCpuArray::with_max_entries(1, 0);

#[inline(always)]
pub fn current() -> Option<&'static mut Cpu> {
    own(CPUS.get_ptr_mut(0))
}

/// The address of this CPU's copy of what a per-CPU `pointer` of the kernel's leads to.
#[inline(always)]
pub fn own_copy(pointer: u64) -> u64 {
    current().map_or(0, |cpu| {
        if cpu.offset == 0 {
            cpu.offset = kernel::per_cpu_offset(&CPUS, cpu);
        }
        pointer.wrapping_add(cpu.offset)
    })
}

/// This CPU's count of file faults. Reports keep none, since they need each fault's file.
///
/// A hook that is preempted just as it updates this can mistake the kind of one batch of faults.
/// Their number is the kernel's own.
#[inline(always)]
pub fn faults() -> Option<&'static mut CpuFaults> {
    if config!(settings.target) != target::NOBODY {
        return None;
    }
    current().map(|cpu| &mut cpu.faults)
}
