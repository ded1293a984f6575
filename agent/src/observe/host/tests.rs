use std::fs;
use std::path::Path;

use pagestall_model::Name;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::cgroup::{Cgroup, Hierarchy};
use super::maps_reader::MapsReader;
use super::proc::{Meminfo, Stat, parse_maps, parse_stat};
use super::{Root, mounts};

const MIB: u64 = 1 << 20;
const HOST: Meminfo = Meminfo {
    free: 0,
    shared: 0,
    total: 4096 * MIB,
    private: 1024 * MIB,
    cache_room: 3000 * MIB,
};
const STAT: &[u8] = b"7 (a) 1 2\n\xff) S 1 7 7 0 -1 4194304 100 5 20 6 30 12 1 2 20 0 3 0 555 0 0";
const MAPS: &[u8] = b"7f00-7f80 r-xp 00001000 fe:01 42     /lib/a b\xff.so (deleted)\n8000-9000 rw-p 00000000 00:00 0 \n";
const MOUNTS: &[u8] = b"1 0 8:1 /sub /mnt/my\\040disk rw shared:1 - ext4 /dev/a rw\n2 1 8:1 /sub/x /y rw - ext4 /dev/a rw\n";

fn host_with(files: &[(&str, &[u8])]) -> (tempfile::TempDir, Root) {
    let directory = tempfile::tempdir().unwrap();
    let root = Root(directory.path().canonicalize().unwrap());
    for (path, content) in files {
        let path = root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    (directory, root)
}

#[test]
fn a_process_whose_mappings_never_come_holds_up_no_other() {
    let (_directory, root) = host_with(&[("proc/1/stat", STAT), ("proc/2/maps", MAPS)]);
    rustix::fs::mkfifoat(
        rustix::fs::CWD,
        root.join("proc/1/maps"),
        rustix::fs::Mode::RWXU,
    )
    .unwrap();
    let mut reader = MapsReader::new(&root);
    assert!(reader.read(vec![1, 2]).is_empty());
    let mut later = std::iter::repeat_with(|| reader.read(vec![1, 2]))
        .take(100)
        .flatten();
    let (pid, mappings) = later.next().unwrap();
    assert_eq!((pid, mappings.unwrap()[0].inode), (2, 42));
}

#[test]
fn a_name_cannot_shift_the_columns_of_stat() {
    let expected = Stat {
        faults: 120,
        cpu_ticks: 42,
        start_ticks: 555,
    };
    assert_eq!(parse_stat(STAT), Some(expected));
}

#[test]
fn maps_keep_odd_paths() {
    let maps = parse_maps(MAPS);
    assert_eq!(maps[0].path, Name::new(b"/lib/a b\xff.so (deleted)"));
    assert_eq!(maps[0].file_path(), b"/lib/a b\xff.so");
    assert_eq!(maps[0].file_name(), b"a b\xff.so");
    assert!(maps[0].is_deleted() && !maps[1].is_deleted());
    assert_eq!(
        (maps[0].device, maps[0].inode, maps[0].executable),
        ((254, 1), 42, true)
    );
    assert_eq!((maps[1].inode, maps[1].executable), (0, false));
}

#[test]
fn a_file_is_located_through_the_widest_mount() {
    let mounts = mounts::parse(MOUNTS);
    let locate = |device, path| mounts::locate(&mounts, device, Path::new(path));
    assert_eq!(locate((8, 1), "/sub/x/f"), Some("/mnt/my disk/x/f".into()));
    assert_eq!(locate((8, 1), "/subway"), None);
    assert_eq!(locate((8, 2), "/sub/x/f"), None);
}

#[test]
fn v2_limits_come_from_the_tightest_ancestor() {
    let (_keep, root) = host_with(&[
        (
            "proc/self/mountinfo",
            b"1 0 0:1 /../.. /cg rw - cgroup2 none rw\n",
        ),
        ("cg/pod/memory.max", b"134217728\n"),
        (
            "cg/pod/memory.stat",
            b"anon 104857600\nshmem 0\npagetables 8388608\n",
        ),
        ("cg/pod/cpu.max", b"50000 100000\n"),
        ("cg/pod/cpu.stat", b"nr_throttled 3\nthrottled_usec 7\n"),
        ("cg/pod/app/memory.max", b"max\n"),
        ("cg/pod/app/cpu.max", b"max 100000\n"),
        (
            "cg/pod/app/memory.stat",
            b"anon 1\nworkingset_refault_file 0\n",
        ),
    ]);
    let app = Cgroup::find(&root, Path::new("pod/app")).unwrap();
    assert_eq!(app.hierarchy.directories()[&app.id], app.directory);
    let memory = app.hierarchy.memory(&app.directory, HOST).unwrap();
    assert_eq!(memory.limited_by, Some(Name::new("/pod")));
    assert_eq!(
        (memory.limit_bytes, memory.cache_room_bytes),
        (Some(128 * MIB), 20 * MIB)
    );
    let (limited, cpu) = app.hierarchy.cpu_limit(&app.directory).unwrap();
    assert_eq!(
        (limited, cpu.quota_cpus, cpu.throttled_ns),
        (Name::new("/pod"), 0.5, 7000)
    );
}

#[test]
fn a_hybrid_host_uses_its_v1_memory_controller() {
    let mountinfo = b"1 0 0:1 / /unified rw - cgroup2 none rw\n2 0 0:2 /box /memory rw - cgroup none rw,memory\n";
    let (_keep, root) = host_with(&[
        ("proc/self/mountinfo", mountinfo),
        ("proc/self/cgroup", b"4:memory:/box/a\n0::/\n"),
        (
            "memory/a/cgroup.procs",
            std::process::id().to_string().as_bytes(),
        ),
        ("memory/a/memory.limit_in_bytes", b"9223372036854771712\n"),
        ("memory/a/memory.stat", b"total_rss 1\n"),
    ]);
    let hierarchy = Hierarchy::of(&root, "memory").unwrap();
    let own = hierarchy.own_directory(&root).unwrap();
    assert_eq!(hierarchy.path_of(&own), Name::new("/box/a"));
    let memory = hierarchy.memory(&own, HOST).unwrap();
    assert_eq!((memory.limit_bytes, memory.refault_bytes), (None, None));
    assert_eq!(memory.cache_room_bytes, HOST.cache_room);
}

#[test]
fn lines_of_proc_name_a_cgroup_in_their_own_hierarchy() {
    let mountinfo =
        b"1 0 0:1 / /unified rw - cgroup2 none rw\n2 0 0:2 / /memory rw - cgroup none rw,memory\n\
                      3 0 0:3 / /cpu rw - cgroup none rw,cpu,cpuacct\n";
    let (_keep, root) = host_with(&[
        ("proc/self/mountinfo", mountinfo),
        ("unified/a/x", b""),
        ("memory/a/x", b""),
        ("cpu/a/x", b""),
    ]);
    for (text, directory) in [
        ("/a", "memory/a"),
        ("4:memory:/a", "memory/a"),
        ("3:cpu,cpuacct:/a\n", "cpu/a"),
        ("0::/a", "unified/a"),
        ("5:cpu,cpuacct:/\r\n4:memory:/a\r\n0::/", "memory/a"),
    ] {
        let found = Cgroup::find(&root, Path::new(text)).unwrap();
        assert_eq!(found.directory, root.join(directory), "{text}");
    }
}

#[test]
fn in_a_namespace_our_cgroup_is_not_the_top_of_the_hosts_tree() {
    let (_keep, root) = host_with(&[
        (
            "proc/self/mountinfo",
            b"1 0 0:1 /../.. /cg rw - cgroup2 none rw\n",
        ),
        ("proc/self/cgroup", b"0::/\n"),
        ("cg/cgroup.procs", b"1\n"),
        ("cg/other/db/cgroup.procs", b"2\n"),
        (
            "cg/pod/app/cgroup.procs",
            std::process::id().to_string().as_bytes(),
        ),
    ]);
    let own = Hierarchy::of(&root, "memory").unwrap().own_directory(&root);
    assert_eq!(own, Some(root.join("cg/pod/app")));
    for text in ["/other/db", "/../../other/db", "0::/../../other/db\n"] {
        let found = Cgroup::find(&root, Path::new(text)).expect(text);
        assert_eq!(
            found.hierarchy.path_of(&found.directory),
            Name::new("/other/db")
        );
    }
}

/// Real lines with pieces cut out and junk or huge numbers put in.
fn damaged() -> impl Strategy<Value = Vec<u8>> {
    let stats: &[u8] =
        b"anon 1\nshmem 2\nworkingset_refault_file 3\nMemFree: 4 kB\nActive(file): 5 kB\n";
    let junk = prop_oneof![
        prop::collection::vec(any::<u8>(), 0..6),
        Just(b"18446744073709551615".to_vec()),
        Just(b"\\7".to_vec()),
    ];
    let edits = prop::collection::vec((any::<prop::sample::Index>(), 0..4_usize, junk), 0..6);
    (prop::sample::select(vec![STAT, MAPS, MOUNTS, stats]), edits).prop_map(|(text, edits)| {
        let mut text = text.to_vec();
        for (at, cut, junk) in edits {
            let at = at.index(text.len());
            text.splice(at..(at + cut).min(text.len()), junk);
        }
        text
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_text_panics_a_parser_or_grows_in_it(text in damaged()) {
        parse_stat(&text);
        let paths: usize = parse_maps(&text).iter().map(|mapping| mapping.path.bytes().len()).sum();
        let points: usize = mounts::parse(&text).iter().map(|mount| mount.point.as_os_str().len()).sum();
        prop_assert!(paths <= text.len() && points <= text.len());

        let (_keep, root) = host_with(&[
            ("proc/self/mountinfo", b"1 0 0:1 / /cg rw - cgroup2 none rw\n"),
            ("proc/meminfo", &text),
            ("proc/self/cgroup", &text),
            ("cg/memory.max", b"1048576"),
            ("cg/memory.stat", &text),
            ("cg/cpu.max", &text),
        ]);
        root.meminfo();
        let hierarchy = Hierarchy::of(&root, "memory").unwrap();
        hierarchy.own_directory(&root);
        hierarchy.cpu_limit(&hierarchy.directory);
        prop_assert!(hierarchy.memory(&hierarchy.directory, HOST).unwrap().cache_room_bytes <= HOST.cache_room);
    }
}
