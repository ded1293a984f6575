//! Runs triggered profiles, and says why one fails.
//!
//! Each profile is a separate process, so that its memory is freed when it ends, and so that
//! reading a target's files or writing to a stuck disk cannot hold up the daemon.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use pagestall_diagnose::Judgement;
use pagestall_model::{SECOND_NS, Window, units};
use pagestall_store::{Keep, profile_name};
use rustix::process::{Pid, Signal, kill_process};

use super::counts::Counts;
use super::trigger::Trigger;
use crate::daemon::logging::say;

/// The hidden subcommand that takes a profile.
pub const COMMAND: &str = "triggered-profile";
const JUDGE_EVERY_NS: u64 = 3 * SECOND_NS / 2;
/// A profile that runs for this long is stuck, and would keep all later ones from being taken.
const LONGEST: Duration = Duration::from_secs(120);

pub struct Profiles {
    keep: Keep,
    flags: Vec<OsString>,
    counts: Arc<Counts>,
    trigger: Trigger,
    judged_at: u64,
    /// The profile under way, and when it began.
    running: Option<(Child, Instant)>,
}

impl Profiles {
    pub fn new(keep: Keep, flags: Vec<OsString>, counts: Arc<Counts>) -> Self {
        Self {
            keep,
            flags,
            counts,
            trigger: Trigger::default(),
            judged_at: 0,
            running: None,
        }
    }

    /// Starts a profile if one is due. The windows are those of [`Trigger::choose`].
    pub fn consider(
        &mut self,
        recorded: &Window,
        latest: &Window,
        recent: impl FnOnce() -> Judgement,
    ) {
        let now = recorded.start.after(recorded.duration_ns);
        if self.is_running()
            || now.steady_ns < self.judged_at + JUDGE_EVERY_NS
            || !self.trigger.is_allowed(now.steady_ns)
        {
            return;
        }
        self.judged_at = now.steady_ns;
        let pids = self
            .trigger
            .choose(now.steady_ns, recorded, latest, &recent());
        if !pids.is_empty() {
            self.counts.profiles.fetch_add(1, Relaxed);
            match self.start(&pids, now.wall_ns) {
                Ok(child) => self.running = Some((child, Instant::now())),
                Err(error) => self.fail(&format!("it could not be started: {error}")),
            }
        }
    }

    fn start(&self, pids: &BTreeSet<u32>, wall_ns: u64) -> io::Result<Child> {
        let (folder, segment) = self.counts.place();
        let file = folder.join(profile_name(segment.max(1), wall_ns));
        // This link leads to the running program even after an upgrade has replaced its file.
        Command::new("/proc/self/exe")
            .arg0(std::env::args_os().next().unwrap_or_default())
            .arg(COMMAND)
            .arg(format!("--most-bytes={}", self.keep.segment_bytes() / 2))
            .args(&self.flags)
            .arg(std::path::absolute(file)?)
            .args(pids.iter().map(u32::to_string))
            // Nothing reads its log until it has ended, so a long one would fill the pipe.
            .env_remove("PAGESTALL_LOG")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
    }

    fn is_running(&mut self) -> bool {
        let ended = self
            .running
            .take_if(|it| !matches!(it.0.try_wait(), Ok(None)));
        if let Some((child, began)) = ended
            && let Ok(output) = child.wait_with_output()
            && !output.status.success()
        {
            let said = String::from_utf8_lossy(&output.stderr);
            self.fail(&match (output.status.code(), said.lines().last()) {
                (Some(1), Some(last)) => last.trim_start_matches("pagestall: ").to_owned(),
                _ if began.elapsed() > LONGEST => {
                    format!(
                        "it had not ended after {}",
                        units::seconds(LONGEST.as_secs_f64())
                    )
                }
                _ => format!("it ended with {}", output.status),
            });
        }
        if let Some((child, _)) = self.running.as_mut().filter(|it| it.1.elapsed() > LONGEST) {
            _ = child.kill();
        }
        self.running.is_some()
    }

    /// Counts a failure and lets the same findings trigger again, since its cause may pass.
    fn fail(&mut self, why: &str) {
        self.counts.failed_profiles.fetch_add(1, Relaxed);
        self.trigger.forget_findings();
        say(&format!("a triggered profile failed: {why}"));
    }

    /// Asks a running profile to save what it has so far, and waits for it until `deadline`.
    pub fn finish(self, deadline: Instant) {
        let Some((mut child, _)) = self.running else {
            return;
        };
        _ = kill_process(Pid::from_child(&child), Signal::TERM);
        while matches!(child.try_wait(), Ok(None)) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}
