//! Loads that are busy or asleep, and have no fault.

use serde_json::json;

use crate::engine::{plain, warm};

#[test]
fn healthy_processes_get_none() {
    for (saved, figure, at_least) in [
        (plain("healthy/spin", "spin"), "seconds.on_cpu", 1.0),
        (
            plain("healthy/nap", "nap --work-micros 500"),
            "waits.idle",
            100.0,
        ),
        (
            plain("healthy/park", "park --timeout-ms 100"),
            "futex_behind.timeout",
            1.0,
        ),
        (
            warm("healthy/warm-scan-with-work", "scan --work-micros 100"),
            "faults.file",
            10.0,
        ),
        (
            warm("healthy/warm-read", "read"),
            "on_cpu_in.other_kernel",
            1.0,
        ),
        (
            plain("healthy/blocked-on-futex", "block --on futex"),
            "seconds.futex",
            1.9,
        ),
        (
            plain("healthy/blocked-on-ring", "block --on ring"),
            "seconds.io_uring",
            1.9,
        ),
    ] {
        saved.is_spared(&[], figure, at_least);
        assert_eq!(saved.report.at("findings"), &json!([]));
        // Whether samples fall on a thread that runs in short bursts is chance.
        assert!(saved.is_live || saved.report.list("not_judged").is_empty());
    }
}
