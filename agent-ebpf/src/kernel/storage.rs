//! Folios, files and bios.

use super::{Pointer, helper, load, peek};
use crate::ledger::cause::Direction;
use crate::ledger::records::{NAME_BYTES, PATH_BYTES, PathRecord};
use crate::ledger::tables::FileId;
use crate::ledger::thread::FOLIO_ORDERS;

const MAX_PATH_DEPTH: usize = 32;

/// A `struct folio`, or before 5.16 a head `struct page`.
#[derive(Clone, Copy)]
pub struct Folio(pub Pointer);

impl Folio {
    #[inline(always)]
    pub fn order(self) -> usize {
        if !bit!(self.0, folio_head) {
            return 0;
        }
        // On 5.15 it lies in the next page, beyond what the verifier would let us load.
        usize::from(peek::<u8>(self.0 as u64, at!(folio_order))).min(FOLIO_ORDERS - 1)
    }

    #[inline(always)]
    pub fn index(self) -> u64 {
        load(self.0, at!(folio_index))
    }

    /// `None` for a page that is being swapped in.
    #[inline(always)]
    pub fn inode(self) -> Option<Inode> {
        Inode::of_mapping(load(self.0, at!(folio_mapping)))
    }
}

#[derive(Clone, Copy)]
pub struct Inode(Pointer);

impl Inode {
    #[inline(always)]
    pub fn of_mapping(mapping: Pointer) -> Option<Self> {
        (!mapping.is_null()).then(|| Self(load(mapping, at!(mapping_host))))
    }

    /// `None` for anonymous memory.
    #[inline(always)]
    pub fn of_vma(vma: Pointer) -> Option<Self> {
        let file: Pointer = load(vma, at!(vma_file));
        if file.is_null() {
            return None;
        }
        Self::of_mapping(load(file, at!(file_mapping)))
    }

    #[inline(always)]
    pub fn id(self) -> FileId {
        FileId {
            inode: load(self.0, at!(inode_ino)),
            device: load(load(self.0, at!(inode_sb)), at!(super_dev)),
            generation: load(self.0, at!(inode_generation)),
        }
    }

    /// Fills in its mode, links and names. A deleted file keeps its names while it is open.
    #[inline(always)]
    pub fn describe(self, path: &mut PathRecord) {
        let inode = self.0 as u64;
        path.mode = peek::<u16>(inode, at!(inode_mode)).into();
        path.links = peek(inode, at!(inode_nlink));
        path.whole = 0;
        path.length = 0;
        let alias: u64 = peek(inode, at!(inode_dentry));
        if alias == 0 {
            return;
        }
        let mut dentry = alias.wrapping_sub(at!(dentry_alias).into());
        for _ in 0..MAX_PATH_DEPTH {
            let parent: u64 = peek(dentry, at!(dentry_parent));
            if parent == dentry {
                path.whole = 1;
                return;
            }
            // Read back from memory, so that the verifier sees one state for each turn.
            let used = u64::from(crate::config::reread(&path.length));
            if used >= PATH_BYTES as u64 {
                return;
            }
            let name: u64 = peek(dentry, at!(dentry_name));
            let offset = crate::ledger::opaque(used) as usize % PATH_BYTES;
            // SAFETY: `names` has room for one more name beyond `PATH_BYTES`.
            let copied = unsafe {
                let to = path.names.as_mut_ptr().add(offset);
                helper::bpf_probe_read_kernel_str(to.cast(), NAME_BYTES as u32, name as *const _)
            };
            if copied <= 0 {
                return;
            }
            path.length = (used + copied as u64) as u32;
            dentry = parent;
        }
    }
}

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

    #[inline(always)]
    pub fn bytes(self) -> u64 {
        load::<u32>(self.0, at!(bio_size)).into()
    }

    #[inline(always)]
    pub fn sector(self) -> u64 {
        load(self.0, at!(bio_sector))
    }
}
