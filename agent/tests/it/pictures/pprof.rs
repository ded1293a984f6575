//! Profiles, as the real `pprof` reads them.

use std::path::Path;
use std::process::Command;

use super::Folded;
use crate::replay::{directory, report};
use crate::support::files::Scratch;
use crate::support::json::Json;
use crate::support::process::run;

pub fn pprof(profile: &Path, flags: &[&str]) -> String {
    let mut pprof = Command::new("pprof");
    let finished = run(pprof.args(flags).arg("-unit=ns").arg(profile)).expect_code(0);
    finished.stdout
}

/// The stacks that have time of the kind `index`, outermost first.
pub fn traces(profile: &Path, index: &str) -> Folded {
    let text = pprof(profile, &["-traces", &format!("-sample_index={index}")]);
    let trace = |text: &str| {
        let mut lines = text
            .lines()
            .skip(1)
            .skip_while(|line| !line.contains("ns   "));
        let (ns, innermost) = lines.next()?.split_once("ns   ")?;
        let mut frames = Vec::from_iter(
            [innermost]
                .into_iter()
                .chain(lines)
                .map(|it| it.trim().to_owned()),
        );
        frames.reverse();
        Some((frames, ns.trim().parse::<f64>().unwrap() / 1e9))
    };
    Folded(text.split("-----------+").filter_map(trace).collect())
}

#[test]
fn pprof_shows_the_reports_time_by_cause() {
    let scratch = Scratch::new();
    let (profile, saved) = (
        scratch.join("profile"),
        directory().join("format-1.pagestall"),
    );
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
