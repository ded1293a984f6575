//! With a hook or a privilege missing, the rest works and the report says what does not.

use std::ffi::OsStr;
use std::fs;
use std::process::Command;

use pagestall_testkit::attribute::Attribute;
use pagestall_testkit::cast::{Cast, Scene};
use pagestall_testkit::check::{mentions, near};
use pagestall_testkit::daemon::{Metrics, get};
use pagestall_testkit::files::Scratch;
use pagestall_testkit::process::{self, Finished};
use pagestall_testkit::setting::Setting;
use pagestall_testkit::workload::Workload;
use pagestall_testkit::{env, guest_only};

/// Watches a cold scan, and checks the figures that need only the scheduler's hooks.
fn watch_a_scan(attribute: Attribute) -> Scene {
    let scratch = Scratch::new();
    let scan = Workload::new("scan --advice random --passes 1").arg(scratch.cold_file("data", 4));
    let cast = Cast::new([("scan", scan)]);
    let scene = cast.play_under(attribute.pids([&cast["scan"]]), |cast| cast.run(&["scan"]));
    let process = scene.process("scan");
    near(
        "causes",
        process.total("seconds"),
        process.number("thread_seconds"),
        0.5,
    );
    scene.agrees("scan", "faults.major", "run.major_faults", 1.0);
    scene
}

#[track_caller]
fn is_missing(scene: &Scene, figure: &str, reason: &str) {
    assert!(scene.process("scan").at(figure).is_null(), "{figure}");
    let why = &scene.report.at("unavailable")[figure];
    mentions(why.as_str().unwrap_or("no reason"), &[reason]);
}

/// The option for a copy of the kernel's BTF in which some names are changed.
fn btf_with(scratch: &Scratch, changes: &[(&str, &str)]) -> [impl AsRef<OsStr> + use<>; 2] {
    let mut btf = fs::read("/sys/kernel/btf/vmlinux").unwrap();
    for (old, new) in changes {
        let name = btf
            .rsplit_mut(|byte| *byte == 0)
            .find(|name| *name == old.as_bytes());
        name.expect(old).copy_from_slice(new.as_bytes());
    }
    let path = scratch.join("btf");
    fs::write(&path, btf).unwrap();
    ["--btf".into(), path.into_os_string()]
}

#[test]
#[ignore = "needs a guest: cargo xtask vm"]
fn a_hook_that_is_missing_or_renamed_takes_only_its_own_figures() {
    let _turn = guest_only();
    let scratch = Scratch::new();
    let changes = [
        ("btf_trace_block_bio_queue", "btf_trace_block_bio_other"),
        ("handle_mm_fault", "handle_m.isra.0"),
    ];
    let scene = watch_a_scan(Attribute::json().args(btf_with(&scratch, &changes)));
    is_missing(&scene, "block_io.read_bytes", "block_bio_queue");
    is_missing(&scene, "functions.handle_mm_fault", "handle_mm_fault");
    scene.agrees("scan", "page_cache.inserted_bytes", "bytes", 2.0);
    scene.agrees("scan", "functions.page_cache_insert.count", "pages", 2.0);
    scene.is_sound();
}

#[test]
#[ignore = "needs a guest: cargo xtask vm"]
fn a_disabled_hook_takes_only_its_own_figures() {
    let _turn = guest_only();
    // Half of a pair is of no use.
    let scene =
        watch_a_scan(Attribute::json().args(["--disable-hook", "evict,insert_exit,sample"]));
    is_missing(&scene, "page_cache.evicted_bytes", "--disable-hook");
    is_missing(&scene, "functions.page_cache_insert", "--disable-hook");
    is_missing(&scene, "on_cpu_in", "--disable-hook");
    scene.agrees("scan", "block_io.read_bytes", "bytes", 2.0);
    scene.agrees("scan", "functions.filemap_fault.count", "pages", 2.0);
    scene.is_sound();
}

#[test]
#[ignore = "needs a guest: cargo xtask vm"]
fn function_probes_that_cannot_fire_are_reported_off() {
    let _turn = guest_only();
    // Some kernels then refuse to attach them; others attach them and never call them.
    let _no_ftrace = Setting::new("/proc/sys/kernel/ftrace_enabled", 0);
    let scene = watch_a_scan(Attribute::json());
    let calls = scene
        .process("scan")
        .at("functions.handle_mm_fault")
        .clone();
    assert!(calls.is_null(), "{calls}");
    is_missing(&scene, "functions.handle_mm_fault", "");
    assert_eq!(
        scene.report.at("sources")["page_cache.refault_bytes"],
        "tracepoints"
    );
    scene.agrees("scan", "page_cache.inserted_bytes", "bytes", 2.0);
    scene.is_sound();
}

#[track_caller]
fn fails_with(finished: Finished, words: &[&str]) {
    let said = finished.expect_code(1).stderr;
    mentions(&said, words);
    assert!(said.lines().count() <= 6, "{said}");
}

#[test]
#[ignore = "needs a guest: cargo xtask vm"]
fn an_essential_hook_that_is_missing_is_named() {
    let _turn = guest_only();
    let scratch = Scratch::new();
    let btf = btf_with(
        &scratch,
        &[("btf_trace_sched_switch", "btf_trace_sched_swatch")],
    );
    fails_with(Attribute::text().args(btf).run(), &["sched_switch"]);
}

/// `pagestall ARGUMENTS` with no locked memory, as a user who has only these capabilities.
fn with_only(capabilities: &str, arguments: &str) -> Command {
    let mut command = Command::new("/usr/bin/prlimit");
    command.args([
        "--memlock=0",
        "/usr/bin/setpriv",
        "--reuid=65534",
        "--regid=65534",
        "--clear-groups",
    ]);
    command.args(["inh", "ambient"].map(|set| format!("--{set}-caps={capabilities}")));
    command.arg(env::binary()).args(arguments.split(' '));
    command
}

#[test]
#[ignore = "needs a guest: cargo xtask vm"]
fn two_capabilities_are_enough_whatever_the_memlock_limit() {
    let _turn = guest_only();
    let scene = watch_a_scan(Attribute::under(with_only(
        "+bpf,+perfmon",
        "attribute --format json",
    )));
    scene.agrees("scan", "page_cache.inserted_bytes", "bytes", 2.0);
    scene.agrees("scan", "block_io.read_bytes", "bytes", 2.0);
    assert!(scene.process("scan").number("seconds.file_fault") > 0.0);
    is_missing(&scene, "on_cpu_in", "CAP_SYSLOG");
}

#[test]
#[ignore = "needs a guest: cargo xtask vm"]
fn a_daemon_that_may_not_sample_says_so_in_its_log_and_to_the_alert() {
    let _turn = guest_only();
    let _strictest = Setting::new("/proc/sys/kernel/perf_event_paranoid", 4);
    // The shipped unit's capabilities.
    let mut command = with_only("+bpf,+perfmon,+syslog", "daemon");
    let daemon = process::Running::start(command.arg("--listen=127.0.0.1:0"));
    let ready = daemon.stderr.line_with("ready, serving").unwrap();
    let address = ready.split('/').nth(2).unwrap().parse().unwrap();
    let metrics = Metrics::parse(&get(address, "/metrics", "").body);
    assert_eq!(metrics.sum("hook_up", &[("hook", "sample")]), 0.0);
    mentions(
        &daemon.stderr.so_far(),
        &["not split", "perf_event_paranoid"],
    );
}

#[test]
#[ignore = "needs a guest: cargo xtask vm"]
fn a_missing_capability_is_named_with_its_remedy() {
    let _turn = guest_only();
    for (held, missing) in [
        ("-all", "CAP_BPF"),
        ("+bpf", "CAP_PERFMON"),
        ("+perfmon", "CAP_BPF"),
    ] {
        fails_with(
            process::run(&mut with_only(held, "attribute")),
            &[missing, "sudo"],
        );
    }
    let doctor = process::run(&mut with_only("+bpf", "doctor")).expect_code(1);
    mentions(&doctor.stdout, &["CAP_PERFMON", "sudo"]);
}

#[test]
#[ignore = "needs a guest: cargo xtask vm"]
fn hidden_kernel_symbols_are_named() {
    let _turn = guest_only();
    let _hidden = Setting::new("/proc/sys/kernel/kptr_restrict", 2);
    let scene = watch_a_scan(Attribute::json());
    is_missing(&scene, "on_cpu_in", "kptr_restrict");
    scene.agrees("scan", "page_cache.inserted_bytes", "bytes", 2.0);
}

#[test]
#[ignore = "needs a guest: cargo xtask vm"]
fn missing_btf_is_named_with_its_remedy() {
    let _turn = guest_only();
    let without_btf = |subcommand| {
        let mut command = Command::new("unshare");
        command.args([
            "--mount",
            "sh",
            "-c",
            r#"mount -t tmpfs none /sys/kernel/btf && exec "$@""#,
            "-",
        ]);
        process::run(command.arg(env::binary()).arg(subcommand))
    };
    fails_with(
        without_btf("attribute"),
        &["/sys/kernel/btf/vmlinux", "CONFIG_DEBUG_INFO_BTF"],
    );
    mentions(
        &without_btf("doctor").expect_code(1).stdout,
        &["CONFIG_DEBUG_INFO_BTF"],
    );
}
