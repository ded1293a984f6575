//! Reads cgroups, and which cgroups a task is in.

use aya_ebpf::helpers::generated as helper;
use pagestall_ledger::config::ABSENT;
use pagestall_ledger::records::{CgroupRecord, NAME_BYTES};

use super::memory::peek;
use super::task::Task;

/// A cgroup's kernfs node.
#[derive(Clone, Copy)]
pub struct Cgroup(u64);

impl Cgroup {
    #[inline(always)]
    pub fn at(cgroup: u64) -> Self {
        Self(peek(cgroup, at!(cgroup_kn)))
    }

    #[inline(always)]
    pub(super) fn of_css(css: u64) -> Self {
        Self::at(peek(css, at!(css_cgroup)))
    }

    /// The memory cgroup that a folio's [`super::Folio::charged_to`] leads to. Newer kernels store
    /// an `obj_cgroup` there instead of the cgroup itself.
    #[inline(always)]
    pub fn of_charge(charged_to: u64) -> Self {
        if at!(objcg_memcg) == ABSENT {
            return Self(0);
        }
        let own = Task::current().css(at!(memory_controller));
        let is_css = peek::<u64>(charged_to, at!(css_ss)) == peek::<u64>(own, at!(css_ss));
        Self::of_css(if is_css {
            charged_to
        } else {
            peek(charged_to, at!(objcg_memcg))
        })
    }

    #[inline(always)]
    pub fn describe(cgroup: u64, record: &mut CgroupRecord) {
        let node = Self::at(cgroup);
        record.id = node.id();
        record.parent = Self(peek(node.0, at!(kernfs_parent))).id();
        record.hierarchy = peek::<u32>(peek(cgroup, at!(cgroup_root)), at!(root_hierarchy)).into();
        let (to, from) = (
            record.name.as_mut_ptr(),
            peek::<u64>(node.0, at!(kernfs_name)),
        );
        // SAFETY: `name` has that size.
        unsafe {
            helper::bpf_probe_read_kernel_str(to.cast(), NAME_BYTES as u32, from as *const _)
        };
    }

    #[inline(always)]
    pub fn id(self) -> u64 {
        peek(self.0, at!(kernfs_id))
    }

    #[inline(always)]
    pub fn is_within(mut self, ancestor: u64) -> bool {
        for _ in 0..24 {
            if self.0 == 0 {
                break;
            }
            if self.id() == ancestor {
                return true;
            }
            self.0 = peek(self.0, at!(kernfs_parent));
        }
        false
    }
}

impl Task {
    /// The address of its `cgroup_subsys_state` for the controller numbered `controller`.
    #[inline(always)]
    pub(super) fn css(self, controller: u32) -> u64 {
        peek(
            self.peek(at!(task_cgroups)),
            at!(css_set_subsys) + controller * 8,
        )
    }

    /// Its cgroup under `controller`, or its v2 cgroup if `controller` is [`ABSENT`].
    #[inline(always)]
    pub fn cgroup(self, controller: u32) -> Cgroup {
        if controller == ABSENT {
            Cgroup::at(peek(self.peek(at!(task_cgroups)), at!(css_set_default)))
        } else {
            Cgroup::of_css(self.css(controller))
        }
    }

    /// The per-CPU pointer to its memory cgroup's count of file refaults.
    #[inline(always)]
    pub fn refault_counter(self) -> u64 {
        let stats: u64 = peek(self.css(at!(memory_controller)), at!(memcg_stats));
        stats + u64::from(at!(stats_refaults))
    }

    /// The ids of its memory, CPU and I/O cgroups; zero without that controller.
    #[inline(always)]
    pub fn cgroup_ids(self) -> (u64, u64, u64) {
        let id = |controller| {
            if controller == ABSENT {
                0
            } else {
                self.cgroup(controller).id()
            }
        };
        (
            id(at!(memory_controller)),
            id(at!(cpu_controller)),
            id(at!(io_controller)),
        )
    }
}
