//! Reads cgroups, and which cgroups a task is in.

use pagestall_ledger::config::ABSENT;
use pagestall_ledger::records::{CgroupRecord, NAME_BYTES};

use super::{Task, helper, peek};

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
