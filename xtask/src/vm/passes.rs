//! What each guest is to do.

use clap::ValueEnum;

use super::{Args, IN_A_GUEST};
use crate::build;
use crate::results::{REPORT_TIME, UNSTABLE};

const CGROUP_V2: &str = "mount -t cgroup2 cgroup2 /sys/fs/cgroup && \
    echo '+memory +cpu +io' >/sys/fs/cgroup/cgroup.subtree_control || exit";
const CGROUP_V1: &str = "mount -t tmpfs tmpfs /sys/fs/cgroup && for it in memory cpu blkio; do \
    mkdir /sys/fs/cgroup/$it && mount -t cgroup -o $it cgroup /sys/fs/cgroup/$it || exit; done";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Kind {
    /// The module `guest`, with function probes
    Machine,
    /// The module `kernel`, with function probes
    Functions,
    /// The module `kernel`, on tracepoints alone
    Tracepoints,
    /// The module `guest_v1`, under cgroup v1 alone
    CgroupV1,
    /// The module `guest::numa`, on two NUMA nodes
    Numa,
    /// Only if it is asked for: `guest::smoke`, which `machine` includes
    Smoke,
}

impl Kind {
    pub fn name(self) -> String {
        self.to_possible_value()
            .map(|it| it.get_name().to_owned())
            .unwrap_or_default()
    }

    pub fn needs_function_probes(self) -> bool {
        !matches!(self, Self::Tracepoints | Self::CgroupV1)
    }

    /// Shell commands that prepare the guest.
    pub fn preparation(self) -> String {
        match self {
            Self::Machine | Self::Functions | Self::Numa | Self::Smoke => CGROUP_V2.to_owned(),
            Self::Tracepoints => format!("{CGROUP_V2}; export PAGESTALL_TRACEPOINTS_ONLY=1"),
            Self::CgroupV1 => CGROUP_V1.to_owned(),
        }
    }

    pub fn numa_nodes(self) -> u32 {
        if self == Self::Numa { 2 } else { 1 }
    }

    fn runs(self, test: &str) -> bool {
        test.starts_with(self.module())
            && (self == Self::Numa || !test.starts_with(Self::Numa.module()))
    }

    fn module(self) -> &'static str {
        match self {
            Self::Machine => "guest::",
            Self::Functions | Self::Tracepoints => "kernel::",
            Self::CgroupV1 => "guest_v1::",
            Self::Numa => "guest::numa::",
            Self::Smoke => "guest::smoke::",
        }
    }
}

/// Picks tests from the output of `--list`. The harness's own filters cannot ask for both a module
/// and a word.
fn select<'a>(
    listing: &'a str,
    belongs: impl Fn(&str) -> bool,
    filters: &[String],
) -> Vec<&'a str> {
    listing
        .lines()
        .filter_map(|line| line.strip_suffix(": test"))
        .filter(|name| belongs(name))
        .filter(|name| filters.is_empty() || filters.iter().any(|word| name.contains(word)))
        .collect()
}

/// What one guest does. Each pass gets a new guest, since tests change host-wide state.
pub struct Pass {
    pub kind: Kind,
    pub script: String,
    /// How many tests must report that they passed.
    pub tests: Option<usize>,
}

/// The passes in which `filters` leave a test.
pub fn of_tests(args: &Args, listing: &str, filters: &[String]) -> Vec<Pass> {
    let wanted = match &args.pass {
        _ if args.scenes.is_some() => &[Kind::Machine][..],
        Some(kind) => std::slice::from_ref(kind),
        None => &[
            Kind::Machine,
            Kind::Functions,
            Kind::Tracepoints,
            Kind::CgroupV1,
            Kind::Numa,
        ],
    };
    let capture = if args.nocapture { "--nocapture" } else { "" };
    let flags = format!(
        "--include-ignored --test-threads=1 --color=never {} {capture}",
        REPORT_TIME.join(" ")
    );
    let pass = |&kind: &Kind| {
        let (program, names) = match &args.scenes {
            Some(mode) => (
                format!("PAGESTALL_SCENES={mode} {}", build::REPLAY),
                select(listing, |name| name.contains(IN_A_GUEST), filters),
            ),
            None => (
                build::LIVE.to_owned(),
                select(listing, |name| kind.runs(name), filters),
            ),
        };
        let (variable, value) = UNSTABLE;
        (!names.is_empty()).then(|| Pass {
            kind,
            script: format!(
                "{variable}={value} {program} {flags} --exact {}",
                names.join(" ")
            ),
            tests: Some(names.len()),
        })
    };
    wanted.iter().filter_map(pass).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_narrows_the_modules_of_a_pass() {
        let listing = "guest::swap_in: test\nhtml::swap: test\nkernel::sleep: test\nguest::numa::swap: test\n\n4 tests\n";
        let swap = ["swap".to_owned()];
        let of = |kind: Kind, filters| select(listing, |name| kind.runs(name), filters);
        assert_eq!(of(Kind::Functions, &[]), ["kernel::sleep"]);
        assert_eq!(of(Kind::Machine, &swap), ["guest::swap_in"]);
        assert_eq!(of(Kind::Numa, &swap), ["guest::numa::swap"]);
        assert!(of(Kind::Tracepoints, &swap).is_empty());
    }
}
