//! Labels, the cap on groups, and their expiry.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::time::Instant;

use pagestall_testkit::cgroup::{Cgroup, counter};
use pagestall_testkit::daemon::{Daemon, get};
use pagestall_testkit::process::wait_for;
use pagestall_testkit::serial;
use pagestall_testkit::workload::Workload;

use super::http::promtool_accepts;

const OVERFLOW: [(&str, &str); 2] = [("name", "(overflow group)"), ("cgroup", "(overflow group)")];

#[test]
fn any_name_stays_text_and_a_group_of_its_own() {
    let _turn = serial();
    let names: [(&[u8], &str); 8] = [
        (b"d\xff", r"d\xff"),
        (b"d\xfe", r"d\xfe"),
        (br"d\xff", r"d\\xff"),
        (b"d\"} 1\n# EOF\n", r#"d"} 1\n# EOF\n"#),
        (b"d\x1b[2J\r", r"d\x1b[2J\r"),
        (b"d) R;<script>", "d) R;<script>"),
        ("d\u{202e}é".as_bytes(), r"d\xe2\x80\xaeé"),
        (b"(overflow group)", "(overflow group"),
    ];
    let daemon = Daemon::start("");
    let _named = names.map(|(name, _)| {
        Workload::new("block")
            .named(OsStr::from_bytes(name))
            .ready()
    });
    let metrics = daemon.scrape();
    for (_, label) in names {
        assert_eq!(metrics.sum("processes", &[("name", label)]), 1.0, "{label}");
    }
    let text = get(daemon.address, "/metrics", "").body;
    assert!(!text.chars().any(|c| c.is_control() && c != '\n'));
    promtool_accepts(&text);
}

#[test]
fn container_and_pod_come_from_the_cgroup_and_pids_are_opt_in() {
    let _turn = serial();
    let (id, uid) = ("c0ffee00".repeat(8), "2c48913c-b29f-11e7-9350-020968147796");
    let cgroup = Cgroup::memory(None);
    let pod = cgroup.directory().join(format!("pod{uid}"));
    let container = pod.join(&id);
    fs::create_dir(&pod).unwrap();
    // Under v2 a child has memory figures of its own only if they are handed down.
    for parent in [cgroup.directory(), &pod] {
        _ = fs::write(parent.join("cgroup.subtree_control"), "+memory");
    }
    fs::create_dir(&container).unwrap();
    let contained = Workload::new("block --cgroup").arg(&container);
    let contained = contained.named("d-contained").ready();
    let pid = contained.pid().to_string();
    let [plain, per_pid] = ["", "--per-pid"].map(|flags| Daemon::start(flags).scrape());
    drop(contained);
    for directory in [container, pod] {
        wait_for("an empty cgroup", || fs::remove_dir(&directory).ok());
    }

    let path = format!("{}/pod{uid}/{id}", cgroup.path());
    let mut labels = vec![("cgroup", &*path), ("container_id", &id), ("pod_uid", uid)];
    assert!(plain.has("cgroup_cache_room_bytes", &labels));
    labels.push(("name", "d-contained"));
    assert_eq!(plain.select("threads", &labels)[0].0.len(), labels.len());
    labels.push(("pid", &pid));
    assert_eq!(per_pid.sum("threads", &labels), 2.0);
}

#[test]
#[ignore = "waits for a timer: cargo xtask test slow"]
fn ten_thousand_names_are_capped_counted_and_keep_nobody_out() {
    let _turn = serial();
    let daemon = Daemon::start("--max-groups 20");
    let status = format!("/proc/{}/status", daemon.process.pid());
    let mut last = daemon.scrape();
    let mut resident_kib = Vec::new();
    let (mut late, mut later_rounds) = (None::<(_, Instant)>, 0);
    while later_rounds < 5 {
        let round = resident_kib.len();
        // Findings look back up to 12 s, and until then what is kept for them grows.
        later_rounds += usize::from(
            late.as_ref()
                .is_some_and(|it| it.1.elapsed().as_secs() >= 12),
        );
        let words = format!("spawn --unique --count 1000 --pages 20 --prefix d{round}-");
        let truth = Workload::new(&words).named("d-spawner").start().truth();
        let now = daemon.scrape();
        now.assert_no_counter_fell_since(&last);
        assert!(now.select("threads", &[]).len() <= 21);
        assert_eq!(now.sum("lost_events_total", &[("kind", "exits")]), 0.0);
        // The rest of the host adds to the overflow group, and a few children may have places.
        let overflowed = now.rise(&last, "page_faults_total", &OVERFLOW);
        assert!(overflowed >= 0.97 * truth.number("run.children_minor_faults"));
        resident_kib.push(counter(&status, "RssAnon:"));
        if round == 4 {
            late = Some((
                Workload::new("spin").named("d-late").start(),
                Instant::now(),
            ));
        }
        last = now;
    }
    // Keeping the later 5,000 would take 7 MiB.
    let most = |kib: &[f64]| kib.iter().copied().fold(0.0, f64::max);
    let (earlier, later) = resident_kib.split_at(resident_kib.len() - 5);
    let growth = later[4] - most(earlier);
    assert!(growth < 2048.0, "{resident_kib:?}");

    let busy = [("name", "d-late"), ("cause", "on_cpu")];
    let has_place = || Some(daemon.scrape()).filter(|it| it.has("thread_seconds_total", &busy));
    let placed = wait_for("the busy process's own series", has_place);
    placed.assert_no_counter_fell_since(&last);
    assert!(daemon.scrape().rise(&placed, "thread_seconds_total", &busy) > 0.0);
    drop(late);
}

#[test]
#[ignore = "waits for a timer: cargo xtask test slow"]
fn counters_outlive_their_process_then_expire_and_resume() {
    let _turn = serial();
    let daemon = Daemon::start("--expire-after 2s");
    let group = [("name", "d-brief")];
    let live_and_die = || {
        let brief = Workload::new("touch --faults 5000")
            .named("d-brief")
            .start();
        let truth = brief.truth();
        truth.number("life.minor_faults") + truth.number("life.major_faults")
    };
    let mut faults = 0.0;
    for _ in 0..2 {
        faults += live_and_die();
        let dead = wait_for("the exit to show", || {
            Some(daemon.scrape()).filter(|it| it.sum("processes", &group) == 0.0)
        });
        // A scrape never saw it under another name, so its whole life is here.
        let ratio = dead.sum("page_faults_total", &group) / faults;
        assert!((0.98..1.02).contains(&ratio), "{ratio}");
        wait_for("the group to expire", || {
            let now = daemon.scrape();
            now.assert_no_counter_fell_since(&dead);
            (!now.has("page_faults_total", &group)).then_some(())
        });
    }
}
