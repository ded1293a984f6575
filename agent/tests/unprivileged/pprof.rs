//! Profiles, as the real `pprof` reads them.

use pagestall_testkit::files::Scratch;
use pagestall_testkit::folded::{pprof, traces};
use pagestall_testkit::json::Json;
use pagestall_testkit::process::run;
use pagestall_testkit::saved;
use pagestall_testkit::saved::report;

#[test]
fn pprof_shows_the_reports_time_by_cause() {
    let scratch = Scratch::new();
    let (profile, saved) = (scratch.join("profile"), saved::file("released/format-1"));
    let finished = run(report(&saved)
        .args(["--format=json", "--pprof"])
        .arg(&profile));
    let processes = Json::parse(&finished.expect_code(0).stdout).list("processes");
    for (index, cause) in [
        ("on_cpu", "on_cpu"),
        ("off_cpu", "file_fault"),
        ("off_cpu", "futex"),
    ] {
        let flags = [
            format!("-sample_index={index}"),
            format!("-tagfocus=cause={cause}"),
        ];
        let top = pprof(&profile, &["-top", "-nodefraction=0", &flags[0], &flags[1]]);
        let shown = top
            .split_once("accounting for ")
            .unwrap()
            .1
            .split_once("ns")
            .unwrap()
            .0;
        let ledger: f64 = processes
            .iter()
            .map(|it| it.number(&format!("seconds.{cause}")))
            .sum();
        assert!(
            (shown.parse::<f64>().unwrap() / 1e9 - ledger).abs() < 1e-6,
            "{ledger}: {top}"
        );
    }
    let stacks = traces(&profile, "off_cpu");
    let (frames, _) = stacks.longest_through("__libc_pread");
    assert_eq!(frames[0], "pagestall_workload::io::Read::run");
}
