//! The kernel functions by which stacks are classified, located through `/proc/kallsyms`.

use std::collections::HashMap;
use std::io::BufRead;

use pagestall_ledger::classify::{LANDMARKS, Landmarks, frame};

/// Each kind has several names, because any one function may be inlined or missing from a kernel.
#[rustfmt::skip]
const FUNCTIONS: &[(u32, &[&str])] = &[
    (frame::RECLAIM, &[
        "try_to_free_pages", "try_to_free_mem_cgroup_pages", "do_try_to_free_pages", "shrink_node",
        "shrink_lruvec", "shrink_slab", "balance_pgdat", "node_reclaim", "reclaim_throttle",
        "throttle_direct_reclaim", "try_to_compact_pages", "compact_zone", "out_of_memory",
        "mem_cgroup_oom_synchronize",
    ]),
    (frame::OVER_HIGH, &["mem_cgroup_handle_over_high", "__mem_cgroup_handle_over_high"]),
    (frame::INSERT, &["__filemap_add_folio", "__add_to_page_cache_locked"]),
    (frame::FAULT, &[
        "handle_mm_fault", "__handle_mm_fault", "do_user_addr_fault", "exc_page_fault",
        "asm_exc_page_fault", "do_page_fault", "do_mem_abort",
    ]),
    (frame::FILE_FAULT, &[
        "filemap_fault", "filemap_map_pages", "__do_fault", "do_page_mkwrite", "fault_dirty_shared_page",
    ]),
    (frame::ANON_FAULT, &["do_swap_page", "shmem_fault", "handle_userfault", "do_anonymous_page"]),
    (frame::LOCK, &[
        "__mutex_lock", "__mutex_lock_slowpath", "__down", "__down_common", "__down_killable",
        "percpu_rwsem_wait", "rt_mutex_slowlock", "__lock_sock",
    ]),
    (frame::RWSEM, &["rwsem_down_read_slowpath", "rwsem_down_write_slowpath"]),
    (frame::VMA_LOCK, &[
        "__vma_start_write", "__vma_enter_locked", "__vma_start_exclude_readers", "lock_mm_and_find_vma",
    ]),
    (frame::DIRTY, &["balance_dirty_pages", "balance_dirty_pages_ratelimited", "balance_dirty_pages_ratelimited_flags"]),
    (frame::STORAGE, &[
        "submit_bio_wait", "blk_execute_rq", "blk_queue_enter", "__bio_queue_enter", "inode_dio_wait",
        "wb_wait_for_completion", "md_write_start", "jbd2_log_wait_commit", "wait_transaction_locked",
        "xlog_wait_on_iclog", "xlog_grant_head_wait", "xlog_cil_force_seq", "xfs_buf_iowait",
        "btrfs_start_ordered_extent", "wait_for_commit", "wait_current_trans",
    ]),
    (frame::REMOTE, &[
        "request_wait_answer", "fuse_simple_request", "__fuse_simple_request", "fuse_get_req", "fuse_direct_IO",
        "rpc_wait_bit_killable", "__rpc_execute", "nfs_wait_bit_killable", "nfs_file_direct_read",
        "nfs_file_direct_write", "nfs4_wait_clnt_recover", "ceph_mdsc_wait_request", "ceph_mdsc_do_request",
        "ceph_osdc_wait_request", "__ceph_get_caps", "compound_send_recv", "p9_client_rpc",
    ]),
    (frame::HUGE_PAGE, &["do_huge_pmd_anonymous_page", "vma_alloc_anon_folio_pmd", "clear_huge_page", "folio_zero_user"]),
    (frame::COPY_ON_WRITE, &["do_wp_page", "wp_page_copy", "do_huge_pmd_wp_page"]),
    (frame::FUTEX, &["futex_wait", "__futex_wait", "futex_wait_restart", "futex_wait_queue", "futex_wait_queue_me"]),
    (frame::FROZEN, &["__refrigerator", "get_signal"]),
    (frame::INTERRUPT, &["__do_softirq", "handle_softirqs"]),
];

/// Builds the table of address ranges. Returns `None` if the kernel hides its addresses.
pub fn locate(mut kallsyms: impl BufRead) -> Option<Box<Landmarks>> {
    let named = FUNCTIONS
        .iter()
        .flat_map(|(bits, names)| names.iter().map(|name| (name.as_bytes(), *bits)));
    let wanted: HashMap<_, _> = named.collect();
    let mut symbols = Vec::new();
    let mut line = Vec::new();
    while kallsyms.read_until(b'\n', &mut line).ok()? > 0 {
        if let Some((address, name)) = text_symbol(&line) {
            if address == 0 {
                return None;
            }
            symbols.push((
                Landmarks::fold(address),
                wanted.get(name).copied().unwrap_or(0),
            ));
        }
        line.clear();
    }
    // Of several names for one address, the landmark comes first and stays.
    symbols.sort_by_key(|(address, bits)| (*address, u32::MAX - bits));
    symbols.dedup_by_key(|(address, _)| *address);
    symbols.insert(0, (0, 0));
    symbols.dedup_by_key(|(_, bits)| *bits);
    // If the table overflows, truncate it and make sure that the last range is not a landmark.
    symbols.truncate(LANDMARKS);
    symbols.last_mut()?.1 = 0;

    let mut table = Box::new(Landmarks {
        starts: [u64::MAX; LANDMARKS],
        frames: [0; LANDMARKS],
    });
    for (index, (start, bits)) in symbols.iter().enumerate() {
        (table.starts[index], table.frames[index]) = (*start, *bits);
    }
    (symbols.len() > 1).then_some(table)
}

/// A function's address, and its name without what the compiler adds: `.isra.0`, `.cold`.
fn text_symbol(line: &[u8]) -> Option<(u64, &[u8])> {
    let (address, [b' ', b't' | b'T' | b'W', b' ', rest @ ..]) = line.split_at_checked(16)? else {
        return None;
    };
    let name = rest
        .split(|byte| matches!(byte, b'.' | b'\t' | b'\n'))
        .next()?;
    Some((
        u64::from_str_radix(str::from_utf8(address).ok()?, 16).ok()?,
        name,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_landmark_reaches_to_the_next_symbol_under_any_suffix() {
        let kallsyms = b"ffffffff81000100 t __mutex_lock.constprop.0\nffffffff81000200 T other\n\
            ffffffffc0000000 t xfs_buf_iowait\t[xfs]\nffffffffc0000080 t more\t[xfs]\n\
            ffffffff81000300 T __add_to_page_cache_locked\nffffffff81000340 D data\nffffffff81000400 T last\n";
        let table = locate(&kallsyms[..]).unwrap();
        let at = |low: u64| table.at(0xffff_ffff_0000_0000 | low);
        assert_eq!(
            [0x8100_00ff, 0x8100_0100, 0x8100_01ff, 0x8100_0200].map(at),
            [0, frame::LOCK, frame::LOCK, 0]
        );
        assert_eq!(
            [0x8100_0350, 0xc000_0010, 0xc000_0080].map(at),
            [frame::INSERT, frame::STORAGE, 0]
        );
    }

    #[test]
    fn hidden_addresses_give_no_table() {
        assert!(locate(&b"0000000000000000 T filemap_fault\n"[..]).is_none());
        assert!(locate(&b""[..]).is_none());
    }
}
