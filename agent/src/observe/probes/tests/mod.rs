//! Layouts and hooks, against BTF built to the shapes of kernels that are not booted here.

mod builder;

use pagestall_ledger::config::{ABSENT, Bit};
use pagestall_model::{Figure, Hook, Origin};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use self::builder::Builder;
use super::btf::Btf;
use super::{hooks, layout};

/// Linux 5.15: no folios, no `prev_state`, twelve arguments to `balance_dirty_pages`.
fn linux_5_15(arm64: bool) -> Builder {
    let mut btf = Builder::new();
    if arm64 {
        btf.structure("thread_info", 24, "flags@0")
            .structure("user_regs", 272, "regs@0 sp@248 pc@256")
            .structure("user_writable", 16, "tp_value@0")
            .structure("thread_struct", 1000, "uw:user_writable@112")
            .structure("pt_regs", 336, ":user_regs@0 orig_x0@272 syscallno@280");
    } else {
        btf.structure("thread_info", 24, "flags@0 status@16")
            .structure("thread_struct", 1000, "fsbase@40")
            .structure(
                "pt_regs",
                168,
                "bp@32 dx@96 si@104 di@112 orig_ax@120 ip@128 sp@152",
            );
    }
    btf.structure("sched_entity", 448, "sum_exec_runtime@72")
        .structure("task_io_accounting", 56, "read_bytes@32 write_bytes@40")
        .structure(
            "task_struct",
            9000,
            "thread_info:thread_info@0 __state@24 stack@32 flags@44 on_cpu@52 se:sched_entity@128 mm@2192 \
             exit_state@2280 exit_code@2284 in_execve@2312.1 in_iowait@2312.2 in_user_fault@2312.4 in_memstall@2313.0 \
             pid@2368 tgid@2372 real_parent@2384 group_leader@2432 thread_pid@2472 nvcsw@2640 nivcsw@2648 start_time@2656 \
             min_flt@2672 maj_flt@2680 comm@2824 files@2880 signal@2904 sighand@2912 sas_ss_size@2976 self_exec_id@3040 plug@3208 \
             reclaim_state@3216 ioac:task_io_accounting@3280 jobctl@3300 nr_cpus_allowed@3320 cgroups@3480 \
             nr_dirtied@3800 \
             dirty_paused_when@3808 bpf_storage@4800 thread:thread_struct@5000",
        )
        .structure("signal_struct", 1100, "live@4 oom_mm@1000")
        .structure("sigaction", 32, "sa_handler@0")
        .structure("k_sigaction", 32, "sa:sigaction@0")
        .structure("sighand_struct", 2080, "action@32")
        .structure("upid", 16, "nr@0 ns@8")
        .structure("pid", 112, "level@4 numbers@96")
        .structure("ns_common", 24, "inum@16")
        .structure("pid_namespace", 136, "ns:ns_common@112")
        .structure("rw_semaphore", 40, "count@0 wait_list@24")
        .structure("mm_rss_stat", 32, "count@0")
        .structure("mm_fields", 1000, "mmap_lock:rw_semaphore@120 start_stack@300 rss_stat:mm_rss_stat@720")
        .structure("mm_struct", 1000, ":mm_fields@0")
        .structure("css_set", 400, "subsys@0 dfl_cgrp@128")
        .structure("cgroup_subsys_state", 200, "cgroup@0 ss@8")
        .structure("cgroup", 1000, "kn@288 root@500")
        .structure("cgroup_root", 1000, "hierarchy_id@12")
        .structure("kernfs_elem_dir", 32, "children@8")
        .structure("kernfs_node", 128, "parent@8 name@16 dir:kernfs_elem_dir@64 id@104")
        .structure("kobject", 64, "sd@48")
        .structure("bpf_array", 300, "pptrs@272")
        .structure("rb_node", 24, "rb_right@8 rb_left@16")
        .structure("vfsmount", 32, "mnt_root@0")
        .structure("mount", 320, "mnt_parent@16 mnt_mountpoint@24 mnt:vfsmount@32 mnt_ns@232")
        .structure("mnt_namespace", 120, "ns:ns_common@0")
        .structure("path", 16, "mnt@0 dentry@8")
        .structure("files_struct", 700, "fdt@32")
        .structure("fdtable", 56, "max_fds@0 fd@8")
        .structure("block_device", 900, "bd_holder_dir@120 bd_disk@200")
        .structure("gendisk", 500, "major@0 first_minor@4")
        .structure("cached", 40, "mapping@16 index@24")
        .structure("tail", 16, "compound_order@9")
        .structure("either", 40, ":cached@0 :tail@0")
        .structure("page", 64, "flags@0 :either@8")
        .structure("address_space", 200, "host@0 i_mmap@80")
        .structure("inode", 600, "i_mode@0 i_sb@40 i_mapping@48 i_ino@64 i_nlink@72 i_size@80 i_rwsem:rw_semaphore@160 i_dentry@304 i_generation@560")
        .structure("super_block", 1000, "s_dev@16 s_magic@96")
        .structure("qstr", 16, "name@8")
        .structure("links", 16, "d_alias@0")
        .structure("dentry", 192, "d_parent@24 d_name:qstr@32 d_inode@48 d_sb@104 d_u:links@176")
        .structure("vm_area_struct", 200, "vm_mm@64 vm_flags@80 shared@88 vm_file@160")
        .structure("file", 256, "f_path@16 f_inode@32 f_flags@64 private_data@200 f_mapping@216")
        .structure("bvec_iter", 20, "bi_sector@0 bi_size@8")
        .structure("bio", 120, "bi_next@0 bi_bdev@8 bi_opf@16 bi_iter:bvec_iter@32")
        .structure("request", 300, "bio@56")
        .enumeration("pageflags", &[("PG_locked", 0), ("PG_referenced", 1), ("PG_active", 5), ("PG_head", 16)])
        .enumeration("cgroup_subsys_id", &[("cpu_cgrp_id", 1), ("io_cgrp_id", 3), ("memory_cgrp_id", 4)])
        .tracepoint("sched_switch", 3)
        .tracepoint("balance_dirty_pages", 12)
        .tracepoint("mm_filemap_add_to_page_cache", 1)
        .tracepoint("mm_filemap_delete_from_page_cache", 1)
        .function("handle_mm_fault", 4)
        .function("filemap_fault", 1)
        .function("__add_to_page_cache_locked", 5);
    btf
}

/// The hooks as they would stand if the kernel refused none that it has.
fn hooks_of(btf: &Btf, function_probes: bool) -> Vec<Hook> {
    let specs = hooks::OPTIONAL.iter().copied().flatten();
    let tried = specs.filter(|spec| function_probes || !spec.is_function_probe());
    tried
        .map(|spec| spec.status(btf, spec.point(btf).err()))
        .collect()
}

#[test]
fn the_layout_of_5_15_is_found() {
    let bytes = linux_5_15(false).bytes();
    let btf = Btf::parse(&bytes).unwrap();
    let found = layout::resolve(&btf).unwrap();
    assert_eq!((found.folio_mapping, found.folio_index), (24, 32));
    assert_eq!(
        (found.folio_head, found.folio_order),
        (Bit { byte: 2, mask: 1 }, 64 + 17)
    );
    assert_eq!(
        (found.switch_has_state, found.dirty_pause_argument),
        (0, 10)
    );
    assert_eq!((found.mm_anon_pages, found.mm_lock_waiters), (728, 144));
    assert_eq!(
        (found.task_in_iowait, found.task_blocker),
        (
            Bit {
                byte: 2312,
                mask: 4
            },
            ABSENT
        )
    );
    assert_eq!(
        (found.regs_syscall, found.task_compat),
        (120, Bit { byte: 16, mask: 2 })
    );
    assert_eq!(
        (found.memory_controller, layout::controller(&btf, "blkio")),
        (4, Some(3))
    );
    assert_eq!(
        (found.dentry_alias, found.dentry_name, found.task_runtime),
        (176, 40, 200)
    );
    assert_eq!((found.task_read_bytes, found.mount_root), (3312, 32));
    assert!(!layout::has_per_vma_locks(&btf));
}

#[test]
fn arm64_has_registers_of_its_own() {
    let bytes = linux_5_15(true).bytes();
    let found = layout::resolve(&Btf::parse(&bytes).unwrap()).unwrap();
    assert_eq!(
        (found.regs_syscall, found.regs_first_argument, found.regs_ip),
        (280, 272, 256)
    );
    assert_eq!(
        found.task_compat,
        Bit {
            byte: 2,
            mask: 1 << 6
        }
    );
}

#[test]
fn a_folios_order_is_found_where_each_release_keeps_it() {
    for (members, order) in [("_flags_1@64 _folio_order@81", 81), ("_flags_1@64", 64)] {
        let bytes = linux_5_15(false)
            .structure("folio", 128, &format!("mapping@24 index@32 {members}"))
            .bytes();
        assert_eq!(
            layout::resolve(&Btf::parse(&bytes).unwrap())
                .unwrap()
                .folio_order,
            order
        );
    }
}

#[test]
fn a_cgroups_refaults_are_found_among_all_items_or_among_its_own() {
    let items = [
        ("NR_ISOLATED_ANON", 7),
        ("NR_ISOLATED_FILE", 8),
        ("WORKINGSET_NODES", 9),
        ("WORKINGSET_REFAULT_FILE", 11),
    ];
    for (length, offset) in [(43, 64 + 11 * 8), (38, 64 + 8 * 8)] {
        let bytes = linux_5_15(false)
            .array("states", length)
            .structure("memcg_vmstats_percpu", 2000, "state:states@64")
            .enumeration("node_stat_item", &items)
            .enumeration("memcg_stat_item", &[("MEMCG_NR_STAT", 43)])
            .bytes();
        let found = layout::resolve(&Btf::parse(&bytes).unwrap()).unwrap();
        assert_eq!(found.stats_refaults, offset);
    }
}

#[test]
fn on_5_15_fault_kinds_need_function_probes() {
    let bytes = linux_5_15(false).bytes();
    let btf = Btf::parse(&bytes).unwrap();
    let probed = hooks_of(&btf, true);
    let insert = probed
        .iter()
        .find(|hook| hook.name == "insert_entry")
        .unwrap();
    assert_eq!(
        (insert.point, &insert.off),
        ("__add_to_page_cache_locked", &None)
    );
    assert_eq!(
        hooks::sources(&probed, false).origins[&Figure::AnonFaults],
        Origin::FunctionProbes
    );

    let sources = hooks::sources(&hooks_of(&btf, false), false);
    assert_eq!(
        sources.why_missing(Figure::FileFaults),
        Some("this kernel has no mm_filemap_fault")
    );
    assert!(sources.has(Figure::Evictions) && sources.is_sampled(Figure::Refaults));
}

#[test]
fn a_renamed_or_reshaped_function_is_left_alone() {
    let bytes = Builder::new()
        .function("handle_mm_fault", 3)
        .function("filemap_fault.isra.0", 1)
        .bytes();
    let hooks = hooks_of(&Btf::parse(&bytes).unwrap(), true);
    let why = |name| {
        hooks
            .iter()
            .find(|hook| hook.name == name)
            .unwrap()
            .off
            .clone()
            .unwrap()
    };
    assert!(why("fault_entry").contains("arguments that pagestall does not know"));
    assert_eq!(why("file_fault_entry"), "this kernel has no filemap_fault");
}

#[test]
fn a_kernel_that_is_too_old_is_told_by_what_it_lacks() {
    let mut bytes = linux_5_15(false).bytes();
    let at = bytes
        .windows(7)
        .position(|text| text == b"__state")
        .unwrap();
    bytes[at] = b'x';
    let error = layout::resolve(&Btf::parse(&bytes).unwrap()).unwrap_err();
    assert_eq!(error.to_string(), "its BTF has no task_struct.__state");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

    /// Small numbers make cycles of types; large ones make counts and offsets that lead nowhere.
    #[test]
    fn damaged_btf_gives_an_answer_or_an_error(
        edits in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![0..60_u32, any::<u32>(), Just(u32::MAX)]), 1..6),
        cut in prop::option::weighted(0.1, any::<prop::sample::Index>()),
    ) {
        let mut bytes = linux_5_15(false).bytes();
        for (at, word) in edits {
            let at = at.index(bytes.len() / 4) * 4;
            bytes[at..at + 4].copy_from_slice(&word.to_le_bytes());
        }
        bytes.truncate(cut.map_or(bytes.len(), |cut| cut.index(bytes.len())));
        if let Ok(btf) = Btf::parse(&bytes) {
            // Each type takes twelve bytes or more, so memory is bounded by the input.
            prop_assert!(btf.type_count() <= bytes.len() / 12);
            _ = layout::resolve(&btf);
            prop_assert_eq!(hooks::sources(&hooks_of(&btf, true), true).origins.len(), Figure::COUNT);
        }
    }
}
