//! Runs the `write` scenario, which compares buffered with direct writes of the same durable files.

use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use pagestall_reader::{Method, Reader};

use super::console::Console;
use super::data::LEAST_BYTES;
use super::errors::CannotSetUp;
use super::folder::{self, Folder};
use super::mode::IoMode;
use super::pressure::MemoryCgroup;
use super::protocol::{Task, WriteTask};
use super::results::{Comparison, Entry, Memory, Setup, Skipped, TrialResult};
use super::rounds::Rounds;
use super::settings::{Scenario, Settings, Stage};
use super::trial::Trial;
use super::watch::Watch;
use super::writer::Data;
use crate::trial::scan::{self, Content, Length, Scan, checksum};

const MIB: u64 = 1 << 20;
/// Engines flush and compact on a few threads.
const MOST_WRITERS: usize = 4;
/// The memory that a direct writer's buffers take.
const BUFFERS: u64 = 10 * MIB;
const DEFAULT_ROOM: u64 = 64 * MIB;

fn writers(settings: &Settings) -> usize {
    settings.threads.min(MOST_WRITERS)
}

/// Returns `None` if both writers were skipped.
pub fn run(
    settings: &Settings,
    watch: &Watch,
    console: &Console,
    skipped: &mut Vec<Skipped>,
) -> Result<Option<Comparison>> {
    let (stage, count) = (Stage::Scenario(Scenario::Write), writers(settings) as u64);
    let limit = (settings.memory_limits.first().copied()).unwrap_or(DEFAULT_ROOM + count * BUFFERS);
    let cannot_set_up = |error: anyhow::Error| CannotSetUp(format!("{error:#}"));
    let fitting = folder::default_bytes(&settings.directory).map_err(cannot_set_up)?;
    let bytes_each = settings.size.unwrap_or(fitting.max(LEAST_BYTES)) / count;
    let folder = Folder::new(&settings.directory, bytes_each * count, "lower --size");
    let mut folder = folder.map_err(cannot_set_up)?;
    (0..count).try_for_each(|_| folder.add("").map(drop))?;
    let pressure = MemoryCgroup::new(limit).map_err(cannot_set_up)?;

    let (data, mut expected) = (Data::new(), 0_u64);
    for file in 0..folder.files.len() {
        data.for_each_piece(file, bytes_each, |offset, piece| {
            expected = expected.wrapping_add(checksum::share(file, offset, piece));
            Ok(console.check()?)
        })?;
    }
    let entry = |direct| {
        Entry::new(
            IoMode::Write { direct },
            Some(limit),
            if direct { BUFFERS as usize } else { 0 },
        )
    };
    let mut entries = Vec::from([false, true].map(entry));
    let rounds = Rounds::begin(stage, settings.repeats, entries.len(), 0, console);
    rounds.run(&mut entries, skipped, |entry| {
        clear(&folder.files)?;
        let task = Task::Write(WriteTask {
            files: folder.files.iter().map(Into::into).collect(),
            bytes_each,
            direct: entry.mode.is_direct(),
        });
        let (mut measured, watched) =
            watch.run(&mut Trial::of([task], Some(&pressure), console)?)?;
        measured.checksum = read_back(&folder.files)?;
        ensure!(
            measured.checksum == expected,
            "what {} wrote reads back wrong",
            entry.name()
        );
        Ok(TrialResult {
            measured,
            cached: Some(0.0),
            watched,
        })
    })?;
    Ok((!entries.is_empty()).then(|| Comparison {
        stage,
        memory: Some(Memory {
            limit,
            room_per_thread: limit / count,
        }),
        without_pressure: (bytes_each * count <= limit && !pressure.has_reached_limit())
            .then_some(bytes_each * count),
        entries,
    }))
}

/// Describes the workload of a run that has only this scenario.
pub fn setup(comparison: &Comparison, settings: &Settings) -> Setup {
    let bytes = comparison.baseline().typical().measured.bytes;
    Setup {
        files: writers(settings),
        generated: true,
        file_bytes: bytes,
        wanted_bytes: bytes,
        columns: None,
        threads: writers(settings),
        workers: 1,
    }
}

/// Frees the last trial's blocks now, so that the next trial is not timed doing it.
fn clear(files: &[PathBuf]) -> Result<()> {
    for file in files.iter().filter(|file| file.exists()) {
        fs::remove_file(file)?;
    }
    Ok(File::open(files[0].parent().unwrap_or(&files[0]))?.sync_all()?)
}

/// The checksum of what is on the disk.
fn read_back(files: &[PathBuf]) -> Result<u64> {
    let (method, options) = (Method::PreadDirect, scan::options());
    let scan = Scan::open(
        files,
        &Content::Bytes,
        method,
        &options,
        files.len(),
        files.len(),
    )?;
    let mut readers = Reader::for_threads(method, &options, files.len())?;
    Ok(scan.run(&mut readers, Length::Passes(1), &|_| {})?.checksum)
}
