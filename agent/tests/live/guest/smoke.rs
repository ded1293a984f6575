//! The one guest test of every run: an old kernel's verifier is what a change to a hook most often
//! upsets.

use pagestall_testkit::attribute::Attribute;
use pagestall_testkit::cast::Cast;
use pagestall_testkit::commands::json_of;
use pagestall_testkit::daemon::Daemon;
use pagestall_testkit::files::Scratch;
use pagestall_testkit::workload::Workload;
use pagestall_testkit::{env, guest_only};

/// Whether a hook that is off for this reason was never offered to the verifier.
fn has_no_place(reason: &str) -> bool {
    let reasons = [
        "this kernel has no ",
        "not needed when function probes are on",
        "not useful without ",
    ];
    reasons.iter().any(|it| reason.starts_with(it))
}

#[test]
#[ignore = "needs a guest: cargo xtask vm"]
fn the_verifier_takes_every_program_and_a_ledger_adds_up() {
    let (_turn, scratch) = (guest_only(), Scratch::new());
    // The verifier follows only the branches that a configuration leaves, so each has its turn.
    for flags in ["doctor", "doctor --tracepoints-only"] {
        let doctor = json_of(env::pagestall().args(flags.split(' ')));
        for hook in doctor.list("hooks") {
            let is_declined = hook.at("function_probe") == true && flags.ends_with("only");
            assert!(
                hook.at("attached") == true || is_declined || has_no_place(hook.text("reason")),
                "{hook}"
            );
        }
    }

    let daemon = Daemon::start("");
    let scan = Workload::new("scan --advice random --passes 1").arg(scratch.cold_file("data", 4));
    let cast = Cast::new([("engine", scan)]);
    let attribute = Attribute::json().args(["--unwind"]).pids(cast.all());
    let scene = cast.play_under(attribute, |cast| cast.run(&["engine"]));
    scene.is_sound();
    scene.agrees("engine", "faults.major", "run.major_faults", 1.0);
    scene.agrees("engine", "page_cache.inserted_bytes", "bytes", 2.0);
    scene.slept_for(
        "engine",
        scene.process("engine").number("seconds.file_fault"),
    );

    let scrape = daemon.scrape();
    for hook in [
        "switch",
        "wake",
        "insert",
        "evict",
        "bio_queue",
        "request_done",
        "sample",
    ] {
        assert_eq!(
            scrape.sum("hook_duty_ratio", &[("hook", hook)]),
            1.0,
            "{hook}"
        );
    }
}
