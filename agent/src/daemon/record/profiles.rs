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

use super::{Counts, say};

const JUDGE_EVERY_NS: u64 = 3 * SECOND_NS / 2;
/// How long before the same finding of the same group can trigger another profile.
const AGAIN_AFTER_NS: u64 = 300 * SECOND_NS;
/// The rate limit: one profile in this time, after a burst of up to `BURST`.
const PACE_NS: u64 = 120 * SECOND_NS;
const BURST: u64 = 3;
const MOST_PIDS: usize = 256;

/// Decides when to take a profile, and of which processes. Times are from the steady clock.
#[derive(Default)]
struct Chooser {
    /// When each finding of each group last triggered a profile.
    looked: HashMap<(Kind, Name, Option<Name>), u64>,
    /// When the rate limiter will allow a full burst again.
    paid_at: u64,
}

impl Chooser {
    fn can_afford(&self, now: u64) -> bool {
        self.paid_at <= now + (BURST - 1) * PACE_NS
    }

    /// The pids to profile: those of all groups that have a finding and are still busy in `window`.
    /// It is empty unless at least one of those findings is new.
    fn choose(&mut self, now: u64, tick: &Window, recent: &Judgement) -> BTreeSet<u32> {
        self.looked.retain(|_, at| now - *at < AGAIN_AFTER_NS);
        let own = recent.window.processes.values().find(|it| it.watcher);
        let (mut pids, mut findings) = (BTreeSet::new(), Vec::new());
        for finding in &recent.findings {
            let first = &recent.window.processes[&finding.processes[0]];
            // An earlier profile is a process of the same name, and must not trigger the next.
            if own.is_some_and(|own| own.name == first.name) {
                continue;
            }
            let living = tick
                .processes
                .iter()
                .filter(|(_, it)| !it.exited && it.pid != 0);
            let is_member = |it: &Process| it.is_like(first);
            let members = living.clone().filter(|it| is_member(it.1));
            if members.clone().map(|it| it.1.weight()).sum::<u64>() > tick.duration_ns / 100 {
                let culprit =
                    living.filter(|(id, it)| finding.culprit == Some(**id) && it.job.is_none());
                let room = MOST_PIDS.saturating_sub(pids.len());
                pids.extend(culprit.chain(members).take(room).map(|it| it.1.pid));
                findings.push((finding.kind, first.name.clone(), first.cgroup.clone()));
            }
        }
        if findings.iter().all(|it| self.looked.contains_key(it)) {
            return BTreeSet::new();
        }
        self.looked.extend(findings.into_iter().map(|it| (it, now)));
        self.paid_at = self.paid_at.max(now) + PACE_NS;
        pids
    }
}

pub struct Profiles {
    folder: PathBuf,
    keep: Keep,
    flags: Vec<OsString>,
    counts: Arc<Counts>,
    chooser: Chooser,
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
            chooser: Chooser::default(),
            judged_at: 0,
            running: None,
        }
    }

    pub fn consider(&mut self, tick: &Window, recent: impl FnOnce() -> Judgement) {
        let now = tick.start.after(tick.duration_ns);
        if self.is_running()
            || now.steady_ns < self.judged_at + JUDGE_EVERY_NS
            || !self.chooser.can_afford(now.steady_ns)
        {
            return;
        }
        self.judged_at = now.steady_ns;
        let pids = self.chooser.choose(now.steady_ns, tick, &recent());
        if !pids.is_empty() {
            self.counts.looks.fetch_add(1, Relaxed);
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
        let mut look = Command::new(std::env::current_exe()?);
        look.args(["attribute", "--duration=10s", "--output=/dev/null"])
            .args(&self.flags);
        look.arg("--save").arg(std::path::absolute(file)?);
        look.arg("--pid").args(pids.iter().map(u32::to_string));
        // With `SUDO_UID` set, `attribute` would give the file to the user who ran sudo.
        look.env_remove("SUDO_UID")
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
        unsafe { look.pre_exec(confine) }.spawn()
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
        self.counts.failed_looks.fetch_add(1, Relaxed);
        self.chooser.looked.clear();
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

    fn seconds_of_looks(window: impl Fn(u64) -> (Window, Window)) -> Vec<u64> {
        let mut chooser = Chooser::default();
        Vec::from_iter((0..700).filter(|at| {
            let (now, (tick, recent)) = ((1000 + at) * SECOND_NS, window(*at));
            let mut judge = Judge::default();
            judge.add(&Trimmer::default().trim(&recent));
            let recent = judge.take(&Selection::default());
            chooser.can_afford(now) && !chooser.choose(now, &tick, &recent).is_empty()
        }))
    }

    #[test]
    fn looks_are_seldom_whatever_the_findings() {
        assert_eq!(
            seconds_of_looks(|_| (stalled("same"), stalled("same"))),
            [0, 300, 600]
        );
        let ever_new = |at: u64| (stalled(&at.to_string()), stalled(&at.to_string()));
        assert_eq!(
            seconds_of_looks(ever_new),
            [0, 1, 2, 120, 240, 360, 480, 600]
        );
        assert_eq!(
            seconds_of_looks(|_| (Window::default(), stalled("over"))),
            [0; 0]
        );
    }
}
