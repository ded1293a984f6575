//! Reads `struct bio`, the kernel's unit of block I/O.

use pagestall_ledger::cause::Direction;
use pagestall_ledger::config::ABSENT;

use super::cgroup::Cgroup;
use super::memory::{Pointer, load, peek};
use super::task::Task;

#[derive(Clone, Copy)]
pub struct Bio(pub Pointer);

impl Bio {
    #[inline(always)]
    pub fn first_of_request(request: Pointer) -> Self {
        Self(load(request, at!(request_bio)))
    }

    #[inline(always)]
    pub fn next(self) -> Self {
        Self(load(self.0, at!(bio_next)))
    }

    /// `None` for discards and other operations that move no data.
    #[inline(always)]
    pub fn direction(self) -> Option<Direction> {
        match load::<u32>(self.0, at!(bio_opf)) & 0xff {
            0 => Some(Direction::Read),
            1 => Some(Direction::Write),
            _ => None,
        }
    }

    /// Whether its device lies under another, such as a RAID or LVM volume, where the same data has
    /// already been counted.
    #[inline(always)]
    pub fn is_passed_down(self) -> bool {
        let holders: Pointer = load(load(self.0, at!(bio_device)), at!(device_holders));
        let folder: Pointer = load(holders, at!(kobject_node));
        peek::<u64>(folder as u64, at!(kernfs_children)) != 0
    }

    /// The device number of the whole disk, in the kernel's encoding.
    #[inline(always)]
    pub fn disk(self) -> u32 {
        let disk: Pointer = load(load(self.0, at!(bio_device)), at!(device_disk));
        load::<u32>(disk, at!(disk_major)) << 20 | load::<u32>(disk, at!(disk_minor))
    }

    /// The id of the I/O cgroup that it is charged to, unless that is `task`'s own.
    #[inline(always)]
    pub fn foreign_cgroup(self, task: Task) -> Option<u64> {
        if at!(bio_group) == ABSENT {
            return None;
        }
        let group: Pointer = load(self.0, at!(bio_group));
        let css: u64 = peek(group as u64, at!(io_group_css));
        (css != 0 && css != task.css(at!(io_controller))).then(|| Cgroup::of_css(css).id())
    }

    #[inline(always)]
    pub fn is_direct_write(self) -> bool {
        bit!(self.0, bio_direct)
    }

    #[inline(always)]
    pub fn bytes(self) -> u64 {
        load::<u32>(self.0, at!(bio_size)).into()
    }

    #[inline(always)]
    pub fn sector(self) -> u64 {
        load(self.0, at!(bio_sector))
    }
}
