//! Incidents as they happen, for standard output, `/incidents`, the front page and the metrics.
//!
//! A thread of their own gets a copy of each window, so that neither judging, nor reading a triggered
//! profile, nor a slow disk holds up collection. The [`tracker`] says which incidents began, went on or
//! ended. Each change goes to the [`board`] that the routes read and to the record's [`index`], from
//! which the board is filled after a restart. Beginnings and ends are also [`lines`] of JSON.

mod board;
mod index;
mod lines;
mod tracker;

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use pagestall_diagnose::{Incident, Refinement};
use pagestall_model::{Selection, Window};

pub use self::board::{Board, Entry, ongoing_link};
use self::index::Index;
use self::lines::Lines;
use self::tracker::{Change, Phase, Tracker};
use super::record::Counts;

/// How many windows may wait to be judged.
const QUEUE: usize = 16;
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

enum Input {
    Window(Box<Window>),
    Profile(PathBuf),
}

/// The collector's end of the thread.
pub struct Herald {
    inputs: SyncSender<Input>,
    changed: Receiver<Vec<Incident>>,
    /// Lines that standard output did not take.
    pub dropped_lines: Arc<AtomicU64>,
}

impl Herald {
    pub fn start(board: Arc<Board>, record: Option<Arc<Counts>>) -> Result<Self> {
        let (inputs, received) = mpsc::sync_channel(QUEUE);
        let (sender, changed) = mpsc::sync_channel(QUEUE);
        let lines = Lines::start().context("cannot start the thread for standard output")?;
        let dropped_lines = lines.dropped.clone();
        let run = move || {
            let mut index = record.map(Index::new);
            board.restore(index.iter().flat_map(Index::entries));
            let mut publish = |changes: Vec<Change>| {
                for change in &changes {
                    let entry = board.post(change);
                    index.iter_mut().for_each(|it| it.note(&entry));
                    let event = match change.phase {
                        Phase::Began => "incident_start",
                        Phase::WentOn => continue,
                        Phase::Ended => "incident_end",
                    };
                    let mut line = board.json(&entry);
                    line["event"] = event.into();
                    lines.write(&line);
                }
                if !changes.is_empty() {
                    _ = sender.try_send(changes.into_iter().map(|it| it.incident).collect());
                }
            };
            let mut tracker = Tracker::default();
            for input in received {
                match input {
                    Input::Window(window) => {
                        board.expire(window.start.wall_ns);
                        publish(tracker.add(&window));
                    }
                    // A profile holds only detail, so an unreadable one is skipped.
                    Input::Profile(file) => {
                        if let Ok(file) = File::open(file)
                            && let Ok(profile) = pagestall_store::read(file, Selection::default())
                        {
                            publish(tracker.refine(Refinement::of(&profile)));
                        }
                    }
                }
            }
            publish(tracker.finish());
            lines.finish();
        };
        let thread = thread::Builder::new().name("incidents".into()).spawn(run);
        thread.context("cannot start the thread for incidents")?;
        Ok(Self {
            inputs,
            changed,
            dropped_lines,
        })
    }

    /// Passes on a trimmed window. One that is dropped is a gap, as it is in a record.
    pub fn add(&self, window: &Window) {
        _ = self.inputs.try_send(Input::Window(window.clone().into()));
    }

    pub fn add_profile(&self, file: PathBuf) {
        _ = self.inputs.try_send(Input::Profile(file));
    }

    /// The incidents that have changed since the last call.
    pub fn changed(&self) -> impl Iterator<Item = Incident> {
        self.changed.try_iter().flatten()
    }

    /// Ends the incidents that are going on, without waiting long for a disk or a reader that is stuck.
    pub fn finish(self) {
        drop(self.inputs);
        while self.changed.recv_timeout(SHUTDOWN_TIMEOUT).is_ok() {}
    }
}
