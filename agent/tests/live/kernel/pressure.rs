//! Under a memory limit: what is evicted, what refaults, and who is to blame.

use std::sync::LazyLock;

use pagestall_testkit::attribute::Attribute;
use pagestall_testkit::check::{near, sum, within};
use pagestall_testkit::files::Scratch;
use pagestall_testkit::json::Json;
use pagestall_testkit::loads::pressure::{EQUALS, FILE_MIB, LIMIT_MIB, Thrash, equals, neighbours};
use pagestall_testkit::{MIB, serial};

static THRASH: LazyLock<Thrash> = LazyLock::new(|| {
    let _turn = serial();
    equals(&Scratch::new(), Attribute::json())
});

fn processes() -> Vec<Json> {
    THRASH.scene.report.list("processes")
}

#[test]
fn a_cgroup_target_is_its_processes() {
    THRASH.scene.is_sound();
    assert_eq!(THRASH.scene.strangers, 0);
    for name in EQUALS {
        assert_eq!(THRASH.scene.process(name).text("cgroup"), THRASH.cgroup);
        THRASH
            .scene
            .agrees(name, "block_io.read_bytes", "run.read_bytes", 2.0);
        THRASH
            .scene
            .agrees(name, "faults.major", "run.major_faults", 1.0);
    }
}

#[test]
fn evictions_are_what_came_in_and_did_not_stay() {
    let gone = sum(&processes(), "page_cache.inserted_bytes") - THRASH.cached_bytes;
    near(
        "evicted",
        sum(&processes(), "page_cache.evicted_bytes"),
        gone,
        5.0,
    );
    for process in processes() {
        let evicted = process.number("page_cache.evicted_bytes");
        near(
            "by evictor",
            sum(&process.list("evicted_by"), "bytes"),
            evicted,
            2.0,
        );
        near(
            "by file",
            sum(&process.list("files"), "evicted_bytes"),
            evicted,
            2.0,
        );
    }
}

#[test]
fn refaults_match_memory_stat() {
    let by_cgroup = processes()[0].number("memory.cgroup.refault_bytes");
    near("the cgroup's", by_cgroup, THRASH.refault_bytes, 2.0);
    near(
        "the processes'",
        sum(&processes(), "page_cache.refault_bytes"),
        THRASH.refault_bytes,
        2.0,
    );
}

#[test]
fn the_headroom_is_shown() {
    let (limit, slack) = ((LIMIT_MIB * MIB) as f64, MIB as f64);
    for process in processes() {
        let memory = |key: &str| process.number(&format!("memory.cgroup.{key}"));
        assert_eq!(memory("limit_bytes"), limit);
        let private = THRASH.private_bytes;
        within(
            "private",
            memory("private_bytes"),
            private - slack..=private + slack,
        );
        // The kernel's own memory for these processes counts against the limit too.
        let room = memory("cache_room_bytes");
        within(
            "room",
            room,
            THRASH.cached_bytes - 3.0 * slack..=limit - private + slack,
        );
        near(
            "room for each",
            memory("cache_room_per_busy_thread_bytes"),
            room / 8.0,
            25.0,
        );
        // The program and its libraries are mapped too.
        let file = (FILE_MIB * MIB) as f64;
        within(
            "mapped",
            process.number("memory.mapped_bytes"),
            file..=file + 12.0 * slack,
        );
    }
}

#[test]
fn reclaim_shows_on_the_cpu_and_in_the_queue() {
    let on_cpu = |part: &str| sum(&processes(), &format!("on_cpu_in.{part}"));
    let total = sum(&processes(), "seconds.on_cpu");
    within("reclaim's share", on_cpu("reclaim") / total, 0.1..);
    within("user code's share", on_cpu("user") / total, ..0.3);
    assert!(on_cpu("fault") > 0.0 && on_cpu("page_cache_insert") > 0.0);
    let queued = |after: &str| sum(&processes(), &format!("run_queue_after.{after}"));
    within(
        "plain queueing",
        queued("plain") / sum(&processes(), "seconds.run_queue"),
        ..0.5,
    );
    assert!(queued("woken_from_fault") > 0.0 && queued("preempted_in_reclaim") > 0.0);
}

#[test]
fn a_streaming_reader_is_who_evicts_a_small_tenant() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let (scene, table) = (
        neighbours(&scratch, Attribute::json(), 12),
        scratch.join("table"),
    );
    let tenant = scene.process("engine");
    let file = tenant.entry("files", "path", table.to_str());
    for (suffered, evicted) in [
        (&tenant, "page_cache.evicted_bytes"),
        (&file, "evicted_bytes"),
    ] {
        let first = &suffered.list("evicted_by")[0];
        assert_eq!(
            (first.at("pid"), first.text("name")),
            (&scene.pid("backup").into(), "backup")
        );
        within(
            "the reader's share",
            first.number("bytes") / suffered.number(evicted),
            0.8..,
        );
    }
}
