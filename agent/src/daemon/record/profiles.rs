//! Triggered profiles: the daemon runs `attribute --save` when a finding begins.
//!
//! Each profile is a separate process, so that its memory is freed when it ends, and so that
//! reading a target's files or writing to a stuck disk cannot hold up the daemon.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use pagestall_diagnose::{Judgement, Kind};
use pagestall_model::{Name, Process, SECOND_NS, Window};
use pagestall_store::{Keep, profile_name};
use rustix::fs::Mode;
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, setrlimit, umask};

use super::counts::Counts;
use crate::daemon::logging::say;

const JUDGE_EVERY_NS: u64 = 3 * SECOND_NS / 2;
/// How long before the same finding of the same group can trigger another profile.
const COOLDOWN_NS: u64 = 300 * SECOND_NS;
/// The rate limit: one profile in this time, after a burst of up to `BURST`.
const INTERVAL_NS: u64 = 120 * SECOND_NS;
const BURST: u64 = 3;
const MOST_PIDS: usize = 256;

/// Decides when to take a profile, and of which processes. Times are from the steady clock.
#[derive(Default)]
struct Trigger {
    /// When each finding of each group last triggered a profile.
    last_triggered: HashMap<(Kind, Name, Option<Name>), u64>,
    /// When the rate limiter will allow a full burst again.
    refilled_at: u64,
}

impl Trigger {
    fn is_allowed(&self, now: u64) -> bool {
        self.refilled_at <= now + (BURST - 1) * INTERVAL_NS
    }

    /// The pids to profile: those of all groups that have a finding and are still busy in `window`.
    /// It is empty unless at least one of those findings is new.
    fn choose(&mut self, now: u64, window: &Window, recent: &Judgement) -> BTreeSet<u32> {
        self.last_triggered.retain(|_, at| now - *at < COOLDOWN_NS);
        let own = recent.window.processes.values().find(|it| it.watcher);
        let (mut pids, mut findings) = (BTreeSet::new(), Vec::new());
        for finding in &recent.findings {
            let first = &recent.window.processes[&finding.processes[0]];
            // An earlier profile is a process of the same name, and must not trigger the next.
            if own.is_some_and(|own| own.name == first.name) {
                continue;
            }
            let living = window
                .processes
                .iter()
                .filter(|(_, it)| !it.exited && it.pid != 0);
            let is_member = |it: &Process| it.is_like(first);
            let members = living.clone().filter(|it| is_member(it.1));
            if members.clone().map(|it| it.1.weight()).sum::<u64>() > window.duration_ns / 100 {
                let culprit =
                    living.filter(|(id, it)| finding.culprit == Some(**id) && it.job.is_none());
                let room = MOST_PIDS.saturating_sub(pids.len());
                pids.extend(culprit.chain(members).take(room).map(|it| it.1.pid));
                findings.push((finding.kind, first.name.clone(), first.cgroup.clone()));
            }
        }
        if findings
            .iter()
            .all(|it| self.last_triggered.contains_key(it))
        {
            return BTreeSet::new();
        }
        self.last_triggered
            .extend(findings.into_iter().map(|it| (it, now)));
        self.refilled_at = self.refilled_at.max(now) + INTERVAL_NS;
        pids
    }
}

pub struct Profiles {
    folder: PathBuf,
    keep: Keep,
    flags: Vec<OsString>,
    counts: Arc<Counts>,
    trigger: Trigger,
    judged_at: u64,
    running: Option<Child>,
}

impl Profiles {
    pub fn new(folder: PathBuf, keep: Keep, flags: Vec<OsString>, counts: Arc<Counts>) -> Self {
        Self {
            folder,
            keep,
            flags,
            counts,
            trigger: Trigger::default(),
            judged_at: 0,
            running: None,
        }
    }

    pub fn consider(&mut self, window: &Window, recent: impl FnOnce() -> Judgement) {
        let now = window.start.after(window.duration_ns);
        if self.is_running()
            || now.steady_ns < self.judged_at + JUDGE_EVERY_NS
            || !self.trigger.is_allowed(now.steady_ns)
        {
            return;
        }
        self.judged_at = now.steady_ns;
        let pids = self.trigger.choose(now.steady_ns, window, &recent());
        if !pids.is_empty() {
            self.counts.profiles.fetch_add(1, Relaxed);
            match self.start(&pids, now.wall_ns) {
                Ok(child) => self.running = Some(child),
                Err(error) => self.fail(&error.to_string()),
            }
        }
    }

    fn start(&self, pids: &BTreeSet<u32>, wall_ns: u64) -> io::Result<Child> {
        let file = self.folder.join(profile_name(
            self.counts.segment.load(Relaxed).max(1),
            wall_ns,
        ));
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(["attribute", "--duration=10s", "--output=/dev/null"])
            .args(&self.flags);
        command.arg("--save").arg(std::path::absolute(file)?);
        command.arg("--pid").args(pids.iter().map(u32::to_string));
        // With `SUDO_UID` set, `attribute` would give the file to the user who ran sudo.
        command
            .env_remove("SUDO_UID")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        let most = Some(self.keep.segment_bytes() / 2);
        let confine = move || {
            umask(Mode::RWXG | Mode::RWXO);
            Ok(setrlimit(
                Resource::Fsize,
                Rlimit {
                    current: most,
                    maximum: most,
                },
            )?)
        };
        // SAFETY: two system calls, and no allocation.
        unsafe { command.pre_exec(confine) }.spawn()
    }

    fn is_running(&mut self) -> bool {
        let ended = self
            .running
            .take_if(|it| !matches!(it.try_wait(), Ok(None)));
        if let Some(Ok(output)) = ended.map(Child::wait_with_output)
            && !output.status.success()
        {
            let said = String::from_utf8_lossy(&output.stderr);
            let last = said
                .lines()
                .last()
                .unwrap_or_default()
                .trim_start_matches("pagestall: ");
            self.fail(&format!("{}: {last}", output.status));
        }
        self.running.is_some()
    }

    /// Counts a failure and lets the same findings trigger again, since the cause may only be that
    /// one target exited.
    fn fail(&mut self, why: &str) {
        self.counts.failed_profiles.fetch_add(1, Relaxed);
        self.trigger.last_triggered.clear();
        say(&format!("a triggered profile failed: {why}"));
    }

    /// Asks a running profile to save what it has so far, and waits for it until `deadline`.
    pub fn finish(mut self, deadline: Instant) {
        if let Some(child) = &self.running {
            _ = kill_process(Pid::from_child(child), Signal::TERM);
        }
        while self
            .running
            .as_mut()
            .is_some_and(|it| matches!(it.try_wait(), Ok(None)))
            && Instant::now() < deadline
        {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

#[cfg(test)]
mod tests {
    use pagestall_diagnose::Judge;
    use pagestall_model::{Cause, ProcessId, Selection, Trimmer};

    use super::*;

    /// A second in which a process of this name waits for the disk throughout.
    fn stalled(name: &str) -> Window {
        let mut window = Window {
            duration_ns: SECOND_NS,
            ..Window::default()
        };
        let process = window.processes.entry(ProcessId(7)).or_default();
        (process.pid, process.name) = (u32::MAX, Name::new(name));
        process.usage.time_ns[Cause::DiskIo] = SECOND_NS;
        window
    }

    fn seconds_of_profiles(windows_at: impl Fn(u64) -> (Window, Window)) -> Vec<u64> {
        let mut trigger = Trigger::default();
        Vec::from_iter((0..700).filter(|at| {
            let (now, (window, recent)) = ((1000 + at) * SECOND_NS, windows_at(*at));
            let mut judge = Judge::default();
            judge.add(&Trimmer::default().trim(&recent));
            let recent = judge.take(&Selection::default());
            trigger.is_allowed(now) && !trigger.choose(now, &window, &recent).is_empty()
        }))
    }

    #[test]
    fn profiles_are_rate_limited_whatever_the_findings() {
        assert_eq!(
            seconds_of_profiles(|_| (stalled("same"), stalled("same"))),
            [0, 300, 600]
        );
        let ever_new = |at: u64| (stalled(&at.to_string()), stalled(&at.to_string()));
        assert_eq!(
            seconds_of_profiles(ever_new),
            [0, 1, 2, 120, 240, 360, 480, 600]
        );
        assert_eq!(
            seconds_of_profiles(|_| (Window::default(), stalled("over"))),
            [0; 0]
        );
    }
}
