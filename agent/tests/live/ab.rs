//! `pagestall ab`, run small. How fast each reader is belongs to the benchmarks.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use pagestall_testkit::cgroup::{Cgroup, inside};
use pagestall_testkit::check::{near, within};
use pagestall_testkit::commands::{ab, assert_fails, json_of, refusing, result};
use pagestall_testkit::files::{Scratch, files_in};
use pagestall_testkit::json::Json;
use pagestall_testkit::process::{Running, run, wait_for};
use pagestall_testkit::{MIB, commands, env, serial};
use rustix::process::{Resource, Signal};
use serde_json::json;

use crate::common::{wide_batch, with_limit, write_batch};

const READERS: [&str; 4] = ["mmap", "mmap-tuned", "pread", "uring"];

pub fn child_cgroups(cgroup: &Path) -> Vec<PathBuf> {
    let mut children = files_in(cgroup);
    children.retain(|path| path.is_dir());
    children
}

/// Checks a run of mmap and uring under pressure.
pub fn assert_only_mmap_fills_the_cache(report: &Json) {
    let [mmap, uring] = ["mmap", "uring"].map(|reader| result(report, "pressure", reader));
    assert_eq!(mmap.at("checksum"), uring.at("checksum"));
    let (wanted, limit) = (mmap.number("bytes"), mmap.number("memory_limit_bytes"));
    let inserted = |result: &Json| result.number("attribution.page_cache.inserted_bytes");
    assert!(inserted(&mmap) >= wanted && wanted > limit, "{mmap}");
    assert!(inserted(&uring) < 0.02 * inserted(&mmap), "{uring}");
    assert!(uring.number("storage_bytes.0") < 1.1 * wanted, "{uring}");
    assert_eq!(uring.at("fallbacks"), &json!([]));
    for result in [mmap, uring] {
        assert!(result.number("cached_share.0") < 0.01);
        assert_eq!(
            result.number("attribution.memory.cgroup.limit_bytes"),
            limit
        );
    }
}

#[test]
#[ignore = "runs whole trials: cargo xtask test slow"]
fn the_default_run_covers_four_readers_in_three_scenarios_and_cleans_up() {
    let (_turn, scratch, cgroup) = (serial(), Scratch::new(), Cgroup::memory(None));
    let command = ab(&scratch, "--size 128M --threads 8 --repeats 2");
    let report = json_of(&mut inside(cgroup.directory(), &command));
    assert_only_mmap_fills_the_cache(&report);
    for scenario in ["cold", "warm", "pressure"] {
        for reader in READERS {
            let result = result(&report, scenario, reader);
            let (passes, cached) = if scenario == "warm" {
                (3, 1.0)
            } else {
                (1, 0.0)
            };
            assert_eq!(result.at("bytes"), passes * 48 * MIB);
            assert_eq!(result.at("checksum"), report.at("results.0.checksum"));
            assert_eq!(result.list("cpu_seconds").len(), 2);
            assert!((result.number("cached_share.1") - cached).abs() < 0.01);
            // No query outlasts its trial.
            let longest = result.number("seconds.0").max(result.number("seconds.1"));
            within("a query", result.number("query_seconds.p50"), 1e-6..longest);
            within(
                "a slow query",
                result.number("query_seconds.p99"),
                1e-6..=longest,
            );
            let pilots = if reader == "mmap-tuned" { 5 } else { 0 };
            assert_eq!(result.list("pilots").len(), pilots);
            let attributed = result.total("attribution.seconds");
            let lived = result.number("attribution.thread_seconds");
            assert!(
                lived > 0.0 && (attributed / lived - 1.0).abs() < 0.01,
                "{result}"
            );
        }
        let verdict = report.entry("verdicts", "scenario", scenario);
        let median = |reader: &str| {
            let result = result(&report, scenario, reader);
            result
                .number("seconds.0")
                .midpoint(result.number("seconds.1"))
        };
        let fastest = READERS
            .map(median)
            .into_iter()
            .fold(f64::INFINITY, f64::min);
        assert_eq!(verdict.at("baseline"), "mmap");
        assert_eq!(median(verdict.text("leaders.0")), fastest);
        near(
            "speedup",
            verdict.number("speedup"),
            median("mmap") / fastest,
            1e-6,
        );
    }
    // The kernel may drop a cached page at any time. So the count is held to what the probes saw of
    // one of the two trials, and both to the 1% by which `ab` calls data warm.
    let warm = result(&report, "warm", "pread");
    let [first, second] = ["storage_bytes.0", "storage_bytes.1"].map(|key| warm.number(key));
    let seen = warm.number("attribution.block_io.read_bytes");
    within("read when warm", first.min(second), ..=seen);
    within("at most", first.max(second), ..0.01 * (48 * MIB) as f64);
    assert!(files_in(scratch.path()).is_empty() && child_cgroups(cgroup.directory()).is_empty());
}

#[test]
fn the_naive_port_shows_its_anonymous_faults() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let flags = "--size 256M --threads 2 --repeats 1 --scenarios pressure --readers";
    let report = json_of(ab(&scratch, flags).arg("uring-naive, uring"));
    let faults = |reader| result(&report, "pressure", reader).number("attribution.faults.anon");
    let pages = (96 * MIB / env::page_bytes()) as f64;
    assert!(faults("uring-naive") >= pages && faults("uring") < pages / 10.0);
    // One trial each cannot show the noise.
    assert_eq!(report.at("verdicts.0.winner"), &json!(null));
}

#[test]
fn pods_share_the_work_on_a_users_files_and_leave_them_as_they_were() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let files = ["a", "b"].map(|name| scratch.join(name));
    write_batch(&files[0], &wide_batch(600_000));
    write_batch(&files[1], &wide_batch(1000));
    let state = |path: &PathBuf| {
        (
            fs::read(path).unwrap(),
            path.metadata().unwrap().modified().unwrap(),
        )
    };
    let before = files.each_ref().map(state);
    let alone = json_of(commands::read(&files[0], "--columns c1,c2,flag").arg(&files[1]));

    let flags =
        "--columns c1,c2,flag --pods 3 --threads 4 --repeats 1 --readers mmap,uring --format json";
    let finished = run(ab(&scratch, flags).args(&files)).expect_code(0);
    assert!(finished.stderr.lines().next().unwrap().contains("evict"));
    let report = Json::parse(&finished.stdout);
    assert_eq!(
        (report.at("setup.pods"), report.list("results").len()),
        (&json!(3), 6)
    );
    let uring = result(&report, "pressure", "uring");
    assert_eq!(uring.at("checksum"), alone.at("checksum"));
    assert_eq!(uring.at("bytes"), alone.at("bytes"));
    assert!(uring.number("attribution.block_io.read_bytes") >= alone.number("bytes"));
    assert!(files.each_ref().map(state) == before);
}

#[test]
fn a_folder_may_hold_more_files_than_the_hard_limit_allows() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let table = scratch.join("table");
    let mut in_use = Vec::new();
    for day in 0..80 {
        let path = table.join(format!("day={day}/part-0"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        write_batch(&path, &wide_batch(1000));
        in_use.push(fs::File::open(path).unwrap());
    }
    let alone = json_of(&mut commands::read(&table, "--columns c1"));
    let flags = "--columns c1 --scenarios cold --repeats 1 --no-attribution --readers";
    let mut command = ab(&scratch, flags);
    command.arg("mmap,uring,tokio-fs").arg(&table);
    let report = json_of(with_limit(&mut command, Resource::Nofile, 64));
    assert_eq!(report.at("setup.files"), 80);
    for reader in ["mmap", "uring", "tokio-fs"] {
        let result = result(&report, "cold", reader);
        assert_eq!(result.at("checksum"), alone.at("checksum"));
        assert!(!result.at("fallbacks").to_string().contains("threads run"));
    }
    let mut onto_data = ab(&scratch, "--output");
    onto_data.arg(table.join("day=7/part-0")).arg(&table);
    assert_fails(&mut onto_data, 2, &["overwrite"]);
}

#[test]
fn what_the_host_refuses_is_left_out_with_its_reason() {
    let (_turn, scratch, cgroup) = (serial(), Scratch::new(), Cgroup::memory(Some(200)));
    let flags = "--size 16M --threads 2 --repeats 1 --readers pread,uring --memory-limit 1G";
    let mut command = inside(cgroup.directory(), &ab(&scratch, flags));
    refusing(&mut command, libc::SYS_bpf, libc::EPERM);
    let report = json_of(refusing(
        &mut command,
        libc::SYS_io_uring_setup,
        libc::EPERM,
    ));
    assert_eq!(report.list("results").len(), 2);
    assert_eq!(
        result(&report, "cold", "pread").at("attribution"),
        &json!(null)
    );
    let reason = |key, value| {
        report
            .entry("skipped", key, value)
            .text("reason")
            .to_owned()
    };
    assert!(reason("reader", "uring").contains("io_uring is not available"));
    assert!(reason("scenario", "pressure").contains("the caller's own, 200 MiB"));
    assert!(report.at("caveats").to_string().contains("No attribution"));
}

#[test]
fn an_interrupt_leaves_nothing_behind() {
    let (_turn, scratch, cgroup) = (serial(), Scratch::new(), Cgroup::memory(None));
    for (stage, size, signal) in [
        ("writing", "2G", Signal::INT),
        ("pressure...", "64M", Signal::TERM),
    ] {
        let mut command = ab(&scratch, "--scenarios pressure --repeats 1000 --size");
        command
            .arg(size)
            .arg("--output")
            .arg(scratch.join("report"));
        let running = Running::start(&mut inside(cgroup.directory(), &command));
        running.stderr.line_with(stage).unwrap();
        running.signal(signal);
        assert!(
            running
                .finish()
                .expect_code(1)
                .stderr
                .contains("interrupted")
        );
        assert!(
            files_in(scratch.path()).is_empty() && child_cgroups(cgroup.directory()).is_empty()
        );
    }
}

#[test]
fn toggle_flips_between_named_processes_until_stopped() {
    let (_turn, scratch, cgroup) = (serial(), Scratch::new(), Cgroup::memory(None));
    let command = ab(&scratch, "--toggle 400ms --size 64M --threads 4");
    let running = Running::start(&mut inside(cgroup.directory(), &command));
    let own_name = format!("pagestall-ab-{}", running.pid());
    // Under v2 with other processes about, it is made beside the caller's.
    let places = [
        cgroup.directory().join(&own_name),
        cgroup.directory().with_file_name(own_name),
    ];
    let member = || {
        let pids = places
            .iter()
            .find_map(|it| fs::read_to_string(it.join("cgroup.procs")).ok())?;
        fs::read_to_string(format!("/proc/{}/comm", pids.lines().next()?)).ok()
    };
    for name in ["ab-mmap\n", "ab-uring\n", "ab-mmap\n"] {
        wait_for(name, || member().filter(|found| found == name));
    }
    running.signal(Signal::INT);
    let finished = running.finish().expect_code(0);
    assert!(
        finished
            .stdout
            .starts_with("ab-mmap for 400 ms\nab-uring for 400 ms\n")
    );
    assert!(files_in(scratch.path()).is_empty() && !places.iter().any(|it| it.exists()));
}

#[test]
fn text_and_html_show_the_figures_and_keep_names_as_text() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let (path, name) = (scratch.join("data"), "<script>\x1b[2J");
    let values = wide_batch(500_000).column(0).clone();
    let batch = arrow_array::RecordBatch::try_from_iter([(name, values)]).unwrap();
    write_batch(&path, &batch);
    let render = |format| {
        let mut command = ab(
            &scratch,
            "--scenarios cold --readers mmap,uring --repeats 1",
        );
        command
            .args(["--column", name, "--format", format])
            .arg(&path);
        let page = run(&mut command).expect_code(0).stdout;
        for words in [
            "No winner",
            "query p99",
            "CPU seconds per GB",
            "on_cpu",
            "Limitations",
        ] {
            assert!(page.contains(words), "no {words} in {page}");
        }
        assert!(!page.contains('\x1b'));
        page
    };
    assert!(render("text").contains(r"<script>\x1b[2J"));
    let html = render("html");
    assert_eq!(html.matches(r#"<svg role="img""#).count(), 3);
    assert!(html.contains("&lt;script&gt;") && !html.contains("<script"));
    assert!(!html.contains("src=") && !html.contains("http:") && !html.contains("NaN"));
}

#[test]
fn bad_requests_fail_before_the_work() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let file = scratch.cold_file("data", 1).display().to_string();
    for (flags, code, words) in [
        ("--size 1000T", 1, "free space"),
        ("--output /nonexistent/report", 1, "cannot write"),
        ("--columns price", 1, "c0 to c15"),
        ("--size 8M --memory-limit 1M", 1, "at least"),
        (&format!("{file} {file}"), 1, "named twice"),
        (&format!("{file} --columns a"), 1, "not an Arrow IPC file"),
        (&format!("{file} --output {file}"), 2, "overwrite"),
        ("--pods 3 --threads 2", 2, "--pods"),
        ("--repeats 0", 2, "--repeats"),
        ("--scenarios hot", 2, "pressure"),
    ] {
        assert_fails(&mut ab(&scratch, flags), code, &[words]);
    }
    assert_fails(
        env::pagestall().args(["ab", "--dir", "/dev/shm"]),
        1,
        &["tmpfs"],
    );
    assert_eq!(files_in(scratch.path()).len(), 1);
}

#[test]
fn without_pressure_there_is_no_verdict_on_it() {
    let (_turn, scratch) = (serial(), Scratch::new());
    // One batch that cannot be cut, so the limit has to hold all of it.
    let texts =
        arrow_array::StringArray::from_iter_values((0..20_000).map(|row| format!("{row:1000}")));
    let column = std::sync::Arc::new(texts) as arrow_array::ArrayRef;
    let path = scratch.join("one-batch");
    write_batch(
        &path,
        &arrow_array::RecordBatch::try_from_iter([("text", column)]).unwrap(),
    );
    let report = json_of(
        ab(
            &scratch,
            "--scenarios pressure --readers mmap,uring-naive --repeats 4",
        )
        .arg(&path),
    );
    assert_eq!(report.at("verdicts.0.winner"), &json!(null));
    assert!(
        report
            .text("verdicts.0.summary")
            .starts_with("No verdict: there was no pressure")
    );
}

#[test]
fn a_cgroup_namespace_is_no_way_out_of_the_callers_limit() {
    let (_turn, scratch, cgroup) = (serial(), Scratch::new(), Cgroup::memory(Some(300)));
    let inner = ab(
        &scratch,
        "--scenarios pressure --readers uring --repeats 1 --size 8MB --threads 2",
    );
    let mut unshared = Command::new("unshare");
    unshared
        .arg("--cgroup")
        .arg(inner.get_program())
        .args(inner.get_args());
    let said = run(&mut inside(cgroup.directory(), &unshared))
        .expect_code(0)
        .stderr;
    assert!(
        said.contains(&format!(
            " in {}/pagestall-ab-",
            cgroup.directory().display()
        )),
        "{said}"
    );
}

#[test]
fn the_next_run_clears_up_after_a_killed_one_and_leaves_a_living_one_alone() {
    let (_turn, scratch, cgroup) = (serial(), Scratch::new(), Cgroup::memory(None));
    let start = |flags| Running::start(&mut inside(cgroup.directory(), &ab(&scratch, flags)));
    let users = scratch.join("pagestall-ab-mine");
    fs::create_dir(&users).unwrap();
    fs::write(users.join("part-0.arrow"), "").unwrap();
    let next = || {
        start("--scenarios warm --readers pread --repeats 1 --size 8M --no-attribution").finish()
    };

    let killed = start("--toggle 100ms --size 16M --threads 2");
    let said = killed.stderr.line_with("pressure is").unwrap();
    let made = Path::new(said.rsplit_once(" in ").unwrap().1);
    next().expect_code(0);
    assert!(files_in(scratch.path()).len() == 2 && made.exists());

    drop(killed);
    let members = || fs::read_to_string(made.join("cgroup.procs")).unwrap();
    wait_for("its pods' end", || members().is_empty().then_some(()));
    assert!(next().expect_code(0).stderr.contains("left behind"));
    assert!(
        files_in(scratch.path()) == [users.clone()]
            && files_in(&users).len() == 1
            && !made.exists()
    );
}

/// Each of its tasks has buffers of its own, beside the window that the limit allows for.
#[test]
fn a_reader_that_does_not_fit_is_said_to_and_the_others_go_on() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let flags = "--pods 4 --threads 32 --readers tokio-fs,uring --scenarios pressure --repeats 1 --size 128M";
    let report = json_of(&mut ab(&scratch, flags));
    let skipped = report.entry("skipped", "reader", "tokio-fs");
    assert!(skipped.text("reason").contains("does not fit"), "{skipped}");
    assert_eq!(report.text("results.0.reader"), "uring");
}

#[test]
fn the_cached_reader_is_warm_by_its_own_cache_and_fits_under_any_limit() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let flags = "--size 128M --threads 4 --pods 2 --repeats 1 --readers uring,uring-cached --no-attribution";
    let report = json_of(&mut ab(&scratch, flags));
    assert_eq!(report.at("skipped"), &json!([]));
    let [cold, warm, pressure] =
        ["cold", "warm", "pressure"].map(|it| result(&report, it, "uring-cached"));
    assert_eq!(
        (warm.number("cache.misses"), warm.number("cache.hits")),
        (0.0, 3.0 * 128.0)
    );
    assert_eq!(
        (cold.number("cache.hits"), cold.number("cache.misses")),
        (0.0, 128.0)
    );
    assert_eq!(cold.at("cache.disk_bytes"), cold.at("storage_bytes.0"));
    assert!(pressure.number("cache.quota_bytes") < pressure.number("memory_limit_bytes") / 2.0);
    assert!(result(&report, "warm", "uring").at("cache").is_null());
}

#[test]
fn of_two_ways_to_write_only_the_buffered_one_fills_the_cache() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let report = json_of(&mut ab(
        &scratch,
        "--scenarios write --size 256M --repeats 1",
    ));
    let [buffered, direct] =
        ["write-buffered", "write-direct"].map(|it| result(&report, "write", it));
    let inserted = |result: &Json| result.number("attribution.page_cache.inserted_bytes");
    let bytes = (256 * MIB) as f64;
    assert!(
        inserted(&buffered) >= bytes && inserted(&direct) < 0.01 * bytes,
        "{report}"
    );
    for way in [&buffered, &direct] {
        assert_eq!(
            (way.number("bytes"), way.at("checksum")),
            (bytes, buffered.at("checksum"))
        );
        assert!(way.number("written_bytes.0") >= bytes && way.number("memory_limit_bytes") < bytes);
    }
    assert_eq!(report.at("verdicts.0.baseline"), "write-buffered");
    assert!(files_in(scratch.path()).is_empty());
}
