//! Faults, page-cache inserts and block I/O: how many, how large, and whose.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::LazyLock;

use pagestall_testkit::cast::{Cast, Scene};
use pagestall_testkit::cgroup::Cgroup;
use pagestall_testkit::check::{self, sum, within};
use pagestall_testkit::files::Scratch;
use pagestall_testkit::workload::Workload;
use pagestall_testkit::{MIB, env, serial};

struct Played {
    scene: Scene,
    /// Bytes by folio size, of the file that "streamer" read.
    folios: BTreeMap<u64, f64>,
}

fn large_mib() -> u64 {
    if env::in_guest() { 48 } else { 256 }
}

static PLAYED: LazyLock<Played> = LazyLock::new(|| {
    let _turn = serial();
    let scratch = Scratch::new();
    let large = scratch.cold_file("large", large_mib());
    let cold = |name, words| (name, Workload::new(words).arg(scratch.cold_file(name, 16)));
    let new = |name, words| (name, Workload::new(words).arg(scratch.join(name)));
    let cached = scratch.warm_file("cached", 16);
    // A file system's first asynchronous direct read waits for a new kernel thread, which is `other`.
    let (_, first) = cold("first", "read --direct --ring --passes 1");
    first.ready().run();
    let cast = Cast::new([
        ("anon", Workload::new("touch --faults 10000")),
        (
            "mapped",
            Workload::new("touch --faults 20000 --file").arg(cached),
        ),
        cold("major", "scan --advice random --passes 1"),
        cold("read-around", "scan --passes 1"),
        cold("streamer", "read --passes 1"),
        ("cold", Workload::new("read --passes 1").arg(&large)),
        ("warm", Workload::new("read --passes 1").arg(&large)),
        cold("direct", "read --direct --block-kib 32 --passes 1"),
        cold("ring", "read --direct --ring --block-kib 32 --passes 1"),
        cold("ring-buffered", "read --ring --passes 1"),
        new("direct-writer", "write --mib 16 --direct"),
        new("synced-writer", "write --mib 16 --sync"),
        new("writer", "write --mib 16"),
    ]);
    let scene = cast.play(|cast| {
        for name in [
            "anon",
            "mapped",
            "major",
            "read-around",
            "streamer",
            "direct",
            "ring",
        ] {
            cast.run(&[name]);
        }
        cast.run(&["ring-buffered", "direct-writer", "synced-writer"]);
        cast.run(&["cold", "writer"]);
        cast.run(&["warm"]);
        // Unlike fsync, this leaves the writing to the flusher.
        rustix::fs::syncfs(File::open(scratch.path()).unwrap()).unwrap();
    });
    Played {
        scene,
        folios: cached_folios(&scratch.join("streamer")),
    }
});

fn scene() -> &'static Scene {
    &PLAYED.scene
}

/// Asks the kernel which of a cached file's pages continue a folio.
fn cached_folios(path: &Path) -> BTreeMap<u64, f64> {
    const FRAME_NUMBER: u64 = (1 << 55) - 1;
    const COMPOUND_TAIL: u64 = 1 << 16;
    let word = |table: &File, index: u64| {
        let mut word = [0; 8];
        table.read_exact_at(&mut word, index * 8).unwrap();
        u64::from_ne_bytes(word)
    };
    let frames = File::open("/proc/self/pagemap").unwrap();
    let flags = File::open("/proc/kpageflags").unwrap();
    let file = File::open(path).unwrap();
    // SAFETY: the file is the test's own, and its contents are never read.
    let map = unsafe { memmap2::MmapOptions::new().populate().map(&file) }.unwrap();
    let page = env::page_bytes();
    let is_tail = |bytes: &[u8]| {
        let frame = word(&frames, bytes.as_ptr() as u64 / page) & FRAME_NUMBER;
        word(&flags, frame) & COMPOUND_TAIL != 0
    };
    let tails: Vec<bool> = map.chunks(page as usize).map(is_tail).collect();
    let mut bytes = BTreeMap::new();
    for folio in tails.chunk_by(|_, tail| *tail) {
        let size = folio.len() as u64 * page;
        *bytes.entry(size).or_default() += size as f64;
    }
    bytes
}

#[test]
fn causes_add_up() {
    scene().is_sound();
}

#[test]
fn faults_match_getrusage() {
    scene().agrees("anon", "faults.minor", "run.minor_faults", 1.0);
    scene().agrees("mapped", "faults.minor", "run.minor_faults", 1.0);
    scene().agrees("major", "faults.major", "run.major_faults", 1.0);
    assert_eq!(scene().process("anon").number("faults.major"), 0.0);
}

#[test]
fn faults_are_told_apart_or_null() {
    if !env::sees_file_faults() {
        for kind in ["faults.file", "faults.anon", "faults.unknown"] {
            assert!(scene().process("major").at(kind).is_null(), "{kind}");
        }
        assert!(scene().report.at("unavailable")["faults.file"].is_string());
        return;
    }
    let anon = if env::tracepoints_only() && env::traced_as("anon") == "unknown" {
        assert!(scene().process("anon").at("faults.anon").is_null());
        "faults.unknown"
    } else {
        "faults.anon"
    };
    scene().agrees("anon", anon, "faults", 1.0);
    scene().agrees("mapped", "faults.file", "run.minor_faults", 1.0);
    scene().agrees("major", "faults.file", "pages", 1.0);
    // Readahead makes the kernel retry faults, which must not count twice. Starting the scanning
    // thread takes a few faults of each kind.
    let around = scene().process("read-around");
    let all = check::faults(&around);
    within(
        "file faults",
        around.number("faults.file"),
        all - 25.0..=all,
    );
    within("anonymous faults", around.number(anon), 1.0..);
}

#[test]
fn a_cold_read_is_inserted_once_and_on_the_reader() {
    let size = (large_mib() * MIB) as f64;
    for name in ["cold", "writer", "major", "read-around", "ring-buffered"] {
        scene().agrees(name, "page_cache.inserted_bytes", "bytes", 2.0);
    }
    assert_eq!(scene().truth("cold").number("bytes"), size);
    for name in ["warm", "direct", "ring"] {
        let inserted = scene().process(name).number("page_cache.inserted_bytes");
        within(name, inserted, ..0.02 * 16.0 * MIB as f64);
    }
}

#[test]
fn inserts_are_split_by_folio_size() {
    let process = scene().process("streamer");
    let folios = process.list("page_cache.inserted_folios");
    assert_eq!(
        sum(&folios, "bytes"),
        process.number("page_cache.inserted_bytes")
    );
    for (size, bytes) in &PLAYED.folios {
        let entry = process.entry("page_cache.inserted_folios", "folio_bytes", *size);
        let slack = 0.02 * 16.0 * MIB as f64;
        within(
            &format!("in folios of {size}"),
            entry.number("bytes"),
            bytes - slack..=bytes + slack,
        );
    }
}

#[test]
fn reads_are_charged_to_the_submitter() {
    for name in [
        "direct",
        "ring",
        "ring-buffered",
        "cold",
        "major",
        "read-around",
    ] {
        scene().agrees(name, "block_io.read_bytes", "bytes", 2.0);
        scene().agrees(name, "block_io.read_bytes", "run.read_bytes", 2.0);
        assert_eq!(scene().process(name).number("block_io.write_bytes"), 0.0);
    }
}

#[test]
fn each_request_is_timed() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let file = scratch.cold_file("data", 16);
    let play = |words: &str| {
        let cast = Cast::new([("reader", Workload::new(words).arg(&file))]);
        let scene = cast.play(|cast| cast.run(&["reader"]));
        scene.agrees("reader", "block_io.read_requests", "reads", 2.0);
        let process = scene.process("reader");
        let requests = process.number("block_io.read_requests");
        within(
            "timed",
            process.number("block_io.latency.count"),
            ..=requests,
        );
        (process.number("block_io.latency.count") == requests).then_some(scene)
    };
    // The guests' kernels call the hook at every completion. Some hosts' now and then skip a run of
    // calls, and keep no count of that, so there a second or third try may be the exact one.
    let tries = if env::in_guest() { 1 } else { 3 };
    for flag in ["", "--ring"] {
        let words = format!("read --direct --block-kib 32 --passes 1 {flag}");
        let scene = (0..tries)
            .find_map(|_| play(&words))
            .expect("every request is timed");
        let process = scene.process("reader");
        let seconds = process.number("block_io.latency.seconds");
        // A request is under way while its reader sleeps, and within its reader's call.
        let in_calls = scene.truth("reader").number("read_seconds");
        within("latency", seconds, 0.8 * scene.asleep("reader")..=in_calls);
        let buckets = process.list("block_io.latency.buckets");
        assert_eq!(
            sum(&buckets, "count"),
            process.number("block_io.latency.count")
        );
        let bound = buckets
            .iter()
            .map(|each| each.number("le_seconds") * each.number("count"));
        within("the buckets' bounds", bound.sum(), seconds..=4.0 * seconds);
    }
}

#[test]
fn writes_are_the_writers_or_the_flushers() {
    scene().agrees("direct-writer", "block_io.write_bytes", "bytes", 2.0);
    scene().agrees("synced-writer", "block_io.write_bytes", "bytes", 2.0);
    let written = scene().truth("writer").number("bytes");
    let own = scene().process("writer").number("block_io.write_bytes");
    within("a buffered writer's own", own, ..0.02 * written);
    within(
        "writeback",
        scene().report.number("host.writeback_bytes"),
        0.98 * written..,
    );
}

#[test]
fn requests_that_a_limit_holds_back_are_the_submitters() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let (reads, writes) = (
        Cgroup::reads(50, scratch.path()),
        Cgroup::writes(10, scratch.path()),
    );
    let reader = Workload::new("read --direct --block-kib 16 --passes 1");
    let cast = Cast::new([
        (
            "reader",
            reader.arg(scratch.cold_file("old", 1)).inside(&reads),
        ),
        (
            "bystander",
            Workload::new("touch --faults 100").inside(&reads),
        ),
        (
            "writer",
            Workload::new("write --direct --mib 8")
                .arg(scratch.join("new"))
                .inside(&writes),
        ),
    ]);
    let scene = cast.play(|cast| cast.run(&["reader", "bystander", "writer"]));
    scene.agrees("reader", "block_io.read_requests", "reads", 2.0);
    // Some hosts' kernels now and then skip the hook at a completion.
    let percent = if env::in_guest() { 2.0 } else { 25.0 };
    scene.agrees("reader", "block_io.latency.count", "reads", percent);
    assert_eq!(
        scene.process("bystander").number("block_io.read_requests"),
        0.0
    );
    // A device may split each of the writes.
    within(
        "writes",
        scene.process("writer").number("block_io.write_requests"),
        8.0..,
    );
}
