//! One watch over a target, from ready to report.

mod command;
mod progress;
mod reconcile;
mod signals;

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

pub use self::command::{CannotStart, Child};
use self::progress::Progress;
use self::reconcile::Reconciler;
pub use self::signals::Signals;
use crate::diagnose;
use crate::model::{Attribution, Cause, Name, Slice, Usage, Window};
use crate::observe::host::Root;
use crate::observe::host::cgroup::Cgroup;
use crate::observe::probes::{Options, Probes, Target};
use crate::observe::stacks;

/// The first look comes early, to see a short command's memory while it lives.
const FIRST_LOOK: Duration = Duration::from_millis(200);
const SLICE: Duration = Duration::from_secs(1);

pub enum Subject {
    Host,
    /// Each with a descriptor that becomes readable at its exit.
    Processes(Vec<(u32, OwnedFd)>),
    Cgroup(Cgroup),
    Command {
        words: Vec<OsString>,
        /// Standard output is taken by the report.
        stdout_to_stderr: bool,
    },
}

impl Subject {
    /// A thread's id stands for its process.
    pub fn processes(ids: &[u32]) -> Result<Self> {
        let root = Root::default();
        let own_proc = root.has_own_proc();
        let mut pids: Vec<_> = ids
            .iter()
            .map(|id| root.process_of(*id).filter(|_| own_proc).unwrap_or(*id))
            .collect();
        pids.sort_unstable();
        pids.dedup();
        let open = |pid: u32| {
            let handle = Pid::from_raw(pid.try_into().ok()?)
                .map(|pid| pidfd_open(pid, PidfdFlags::empty()))?
                .ok()?;
            Some((pid, handle)).filter(|(_, handle)| !signals::is_readable(handle.as_fd()))
        };
        let missing = |pid| {
            anyhow!(
                "no process has pid {pid} in this PID namespace: find its pid with `pgrep -l NAME`"
            )
        };
        pids.into_iter()
            .map(|pid| open(pid).ok_or_else(|| missing(pid)))
            .collect::<Result<_>>()
            .map(Self::Processes)
    }

    pub fn cgroup(path: &std::path::Path) -> Result<Self> {
        Cgroup::find(&Root::default(), path).map(Self::Cgroup).with_context(|| {
            let path = Name::from_os(path);
            format!("there is no cgroup {path}: give a directory under /sys/fs/cgroup, or a path from /proc/PID/cgroup")
        })
    }

    pub fn target(&self) -> Target {
        match self {
            Self::Host => Target::Everybody,
            Self::Processes(processes) => {
                Target::Pids(processes.iter().map(|(pid, _)| *pid).collect())
            }
            Self::Cgroup(cgroup) => Target::Cgroup(cgroup.clone()),
            Self::Command { .. } => Target::Children,
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Host => "the whole host".to_owned(),
            Self::Processes(processes) if processes.len() > 6 => {
                format!("{} pids", processes.len())
            }
            Self::Processes(processes) => {
                let pids: Vec<_> = processes.iter().map(|(pid, _)| pid.to_string()).collect();
                format!("pid {}", pids.join(", "))
            }
            Self::Cgroup(cgroup) => {
                format!("cgroup {}", cgroup.hierarchy.path_of(&cgroup.directory))
            }
            Self::Command { words, .. } => {
                let program = words
                    .first()
                    .map(std::path::Path::new)
                    .and_then(|program| program.file_name());
                format!("the command {}", Name::from_os(program.unwrap_or_default()))
            }
        }
    }
}

pub struct Plan {
    pub subject: Subject,
    /// Without one, until the command exits.
    pub duration: Option<Duration>,
    pub options: Options,
    pub stacks: bool,
}

/// Watches until the time is up, the target exits or a signal comes. A command may still be running.
pub fn watch(plan: Plan, signals: &mut Signals) -> Result<(Attribution, Option<Child>)> {
    let Plan {
        subject,
        duration,
        mut options,
        stacks,
    } = plan;
    let stacks = stacks.then(stacks::StackLog::new);
    options.stacks = stacks.as_ref().map(stacks::StackLog::handler);
    let mut probes = Probes::start(options)?;
    let mut reconciler = Reconciler::begin(&mut probes)?;
    let began = Instant::now();
    let mut report = Attribution {
        scope: subject.describe(),
        whole_host: matches!(subject, Subject::Host),
        ..Attribution::default()
    };
    let progress = Progress::ready(
        &report.scope,
        duration,
        matches!(subject, Subject::Command { .. }),
    );
    let (mut child, mut living) = match subject {
        Subject::Command {
            words,
            stdout_to_stderr,
        } => {
            let child = Child::start(&words, stdout_to_stderr)?;
            let exit = child.exit_handle()?;
            (Some(child), Some(vec![exit]))
        }
        Subject::Processes(processes) => (
            None,
            Some(processes.into_iter().map(|(_, handle)| handle).collect()),
        ),
        Subject::Host | Subject::Cgroup(_) => (None, None),
    };

    let mut next_look = FIRST_LOOK;
    loop {
        let is_last = duration.is_some_and(|duration| duration <= next_look);
        let until = began + duration.map_or(next_look, |duration| duration.min(next_look));
        let cut_short = signals.wait(until, living.as_mut(), &mut || {
            progress.show(began.elapsed())
        })?;
        if is_last || cut_short {
            break;
        }
        add(&mut report, &probes.collect()?);
        next_look = SLICE * (began.elapsed().as_secs() as u32 + 1);
    }
    let finished = child.as_mut().and_then(Child::reap);
    reconciler.before_last_snapshot(&report.window);
    add(&mut report, &probes.collect_last()?);
    report.checks = reconciler.finish(&report.window, finished);
    let stack_times = probes.stack_times();
    drop((probes, progress));

    report.window.settle_refaults();
    report.findings = diagnose::findings(&report.window, |process| process.target);
    report.stacks = stacks.map(|stacks| stacks.finish(&report.window, &stack_times));
    Ok((report, child))
}

fn add(report: &mut Attribution, window: &Window) {
    let usage = Usage::sum(
        window
            .processes
            .values()
            .filter(|process| process.target)
            .map(|process| &process.usage),
    );
    let start_ns = report.window.duration_ns;
    // The early look and a short remainder join their neighbours.
    let is_short = |ns: u64| u128::from(ns) < SLICE.as_nanos() / 2;
    if !report
        .timeline
        .last()
        .is_some_and(|last| is_short(last.duration_ns) || is_short(window.duration_ns))
    {
        report.timeline.push(Slice {
            start_ns,
            ..Slice::default()
        });
    }
    if let Some(slice) = report.timeline.last_mut() {
        slice.duration_ns += window.duration_ns;
        slice.active_ns += &Cause::ALL.map(|cause| usage.active_in(cause)).into();
        slice.inserted_bytes += usage.inserted_bytes;
        slice.evicted_bytes += usage.evicted_bytes;
        slice.faults += usage.all_faults();
    }
    report.window.absorb(window);
}
