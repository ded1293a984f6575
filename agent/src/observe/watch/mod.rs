//! Watches one subject (the host, some processes, a cgroup or a command) for a limited time.
//!
//! [`watch`] starts the probes, and only then announces that it is ready and starts the command, so
//! the command's whole life is observed. It collects a window every second, until the time is up,
//! the subject exits or a signal arrives. All three end with a last snapshot and a complete result.
//!
//! The result is a sequence of entries in a fixed order: a description of the watch, the windows,
//! the checks against the kernel's own totals, the stacks if any, and the end. The caller gets each
//! entry as it is made, and the same entries are summed into the returned [`Period`]. A saved file
//! therefore gives the same report as the live run.

mod command;
mod living;
mod lookup;
mod progress;
mod reconcile;
mod signals;
mod subject;

use std::time::{Duration, Instant};

use anyhow::Result;
use pagestall_model::{About, Entry, Period, Window};

pub use self::command::{CannotStart, Child};
use self::living::Living;
use self::progress::Progress;
use self::reconcile::Reconciler;
pub use self::signals::Signals;
pub use self::subject::Subject;
use super::probes::{Options, Probes, Stacks};
use super::stacks::StackLog;
use super::windows::{self, Pace, Wake, Watcher};

const PACE: Pace = Pace {
    every: Duration::from_secs(1),
    extra_snapshot_after: Some(Duration::from_millis(200)),
};

pub struct Plan {
    pub subject: Subject,
    /// How long to watch. `None` means until the command exits.
    pub duration: Option<Duration>,
    pub options: Options,
}

/// Watches until the time is up, the subject exits or a signal comes, and shows each entry to
/// `keep` as it is made. A command may still be running afterwards.
pub fn watch(
    plan: Plan,
    signals: &mut Signals,
    keep: &mut dyn FnMut(&Entry),
) -> Result<(Period, Option<Child>)> {
    let (mut about, wanted) = (plan.subject.about(), plan.options.stacks);
    let probes = Probes::start(plan.options)?;
    let feed = probes.take_stack_feed();
    about.unwound = feed.as_ref().is_some_and(|feed| feed.copied);
    if let Some(why) = probes
        .why_not_copy
        .filter(|_| wanted == Some(Stacks::Copied))
    {
        log::warn!(
            "user stacks are walked by frame pointers only, because {why}. Pass --unwind to copy them anyway"
        );
    }
    let stacks = feed.map(StackLog::start).transpose()?;
    let is_command = matches!(plan.subject, Subject::Command { .. });
    let mut watch = Watch {
        reconciler: Reconciler::begin(&probes)?,
        began: Instant::now(),
        progress: Progress::ready(&about.scope, plan.duration, is_command),
        about: Some(about),
        duration: plan.duration,
        signals,
        child: None,
        living: None,
        stacks,
        probes: &probes,
        period: Period::default(),
        keep,
    };
    match plan.subject {
        Subject::Command {
            words,
            stdout_to_stderr,
        } => {
            let child = watch.child.insert(Child::start(&words, stdout_to_stderr)?);
            watch.living = Some(child.living()?);
        }
        Subject::Processes { living, .. } => {
            watch.living = Some(living);
        }
        Subject::Host | Subject::Cgroup(_) => {}
    }
    windows::collect(&probes, &PACE, &mut watch)?;

    watch.add(Entry::Checks(watch.reconciler.checks(&watch.period.window)));
    let Watch {
        mut period,
        child,
        stacks,
        ..
    } = { watch };
    let mut add = |entry, period: &mut Period| {
        keep(&entry);
        period.add(entry);
    };
    if let Some(log) = stacks {
        log.add(probes.open_waits());
        drop(probes);
        let stacks = log.finish(&period).unwrap_or_else(|| {
            log::warn!(
                "the report has no stacks, because reading a target's memory or binaries timed out"
            );
            Vec::new()
        });
        add(Entry::Stacks(stacks), &mut period);
    }
    add(Entry::End(period.end), &mut period);
    Ok((period.finish(), child))
}

struct Watch<'a> {
    /// Held until the first window gives the start time.
    about: Option<About>,
    began: Instant,
    duration: Option<Duration>,
    signals: &'a mut Signals,
    child: Option<Child>,
    /// The processes whose last exit ends the watch.
    living: Option<Living>,
    progress: Progress,
    reconciler: Reconciler,
    stacks: Option<StackLog>,
    probes: &'a Probes,
    period: Period,
    keep: &'a mut dyn FnMut(&Entry),
}

impl Watch<'_> {
    fn add(&mut self, entry: Entry) {
        (self.keep)(&entry);
        self.period.add(entry);
    }
}

impl Watcher for Watch<'_> {
    fn wait(&mut self, due: Instant) -> Result<Wake> {
        let end = self.duration.map(|duration| self.began + duration);
        let end = end.filter(|end| *end <= due);
        let show = &mut || self.progress.show(self.began.elapsed());
        let cut_short = (self.signals).wait(end.unwrap_or(due), self.living.as_mut(), show)?;
        if !cut_short && end.is_none() {
            return Ok(Wake::Due);
        }
        let exited = self.child.as_mut().and_then(Child::reap);
        self.reconciler.before_last_snapshot(exited);
        Ok(Wake::Last)
    }

    fn preview(&mut self, window: &Window) {
        self.reconciler.note(window);
    }

    fn take(&mut self, window: Result<Window>) -> Result<()> {
        let window = window?;
        if let Some(about) = self.about.take() {
            let start = window.start;
            self.add(Entry::About(About { start, ..about }));
        }
        if let Some(log) = &self.stacks {
            log.add(self.probes.ended_waits());
        }
        self.reconciler.note(&window);
        self.add(Entry::Window(Box::new(window)));
        Ok(())
    }
}
