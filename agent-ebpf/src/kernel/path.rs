//! Reads a file's path, one directory at a time.

use aya_ebpf::helpers::generated as helper;
use pagestall_ledger::opaque;
use pagestall_ledger::records::{Handle, NAME_BYTES, PATH_BYTES, PathRecord, path};

use super::file::InodeAt;
use super::memory::peek;

/// How a step up a path ended.
pub mod step {
    pub const STUCK: u32 = 0;
    pub const TAKEN: u32 = 1;
    pub const AT_ROOT: u32 = 2;
}

/// Picks any one of the names of `inode`. A deleted file keeps its names while it is open.
#[inline(always)]
pub fn guess_name(record: &mut PathRecord, inode: InodeAt) {
    let alias: u64 = peek(inode.0, at!(inode_dentry));
    record.handle = Handle {
        inode: inode.0,
        dentry: if alias == 0 {
            0
        } else {
            alias.wrapping_sub(at!(dentry_alias).into())
        },
        dentry_inode: inode.0,
        mount: 0,
    };
    // Only names that have been looked up are on this list.
    if peek::<u64>(alias, 0) != 0 && peek::<u32>(inode.0, at!(inode_nlink)) > 1 {
        record.flags |= path::ONE_OF_SEVERAL;
    }
}

/// Fills in everything but the path. Returns false if the handle's dentry no longer refers to its
/// file.
#[inline(always)]
pub fn describe(record: &mut PathRecord) -> bool {
    let Handle {
        inode,
        dentry,
        dentry_inode,
        mount,
    } = record.handle;
    record.file = InodeAt(inode).id();
    record.mode = InodeAt(inode).mode().into();
    record.size = peek(inode, at!(inode_size));
    record.links = peek(inode, at!(inode_nlink));
    record.device = peek(peek(dentry, at!(dentry_sb)), at!(super_dev));
    record.namespace = peek(peek(mount, at!(mount_ns)), at!(mount_namespace_inum));
    dentry != 0 && peek::<u64>(dentry, at!(dentry_inode)) == dentry_inode
}

/// Goes up one directory or out of a mount, and returns a [`step`]. If the record has no mount, the
/// walk ends at the root of the file system.
#[inline(always)]
pub fn climb(record: &mut PathRecord) -> u32 {
    let (dentry, mount) = (record.at_dentry, record.at_mount);
    if mount != 0 && dentry == peek::<u64>(mount, at!(mount_root)) {
        record.at_dentry = peek(mount, at!(mount_point));
        record.at_mount = peek(mount, at!(mount_parent));
        return if record.at_mount == mount {
            step::AT_ROOT
        } else {
            step::TAKEN
        };
    }
    record.at_dentry = peek(dentry, at!(dentry_parent));
    if record.at_dentry == dentry {
        return if mount == 0 {
            step::AT_ROOT
        } else {
            step::STUCK
        };
    }
    if record.length >= PATH_BYTES as u64 {
        return step::STUCK;
    }
    let name: u64 = peek(dentry, at!(dentry_name));
    // SAFETY: `names` has room for one more name beyond `PATH_BYTES`.
    let copied = unsafe {
        let to = (record.names.as_mut_ptr()).add(opaque(record.length) as usize % PATH_BYTES);
        helper::bpf_probe_read_kernel_str(to.cast(), NAME_BYTES as u32, name as *const _)
    };
    if copied <= 0 {
        return step::STUCK;
    }
    record.length += copied as u64;
    step::TAKEN
}
