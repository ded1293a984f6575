//! Runs the `write` scenario, which compares buffered with direct writes of the same durable files.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Context, Result, ensure};
use pagestall_model::Name;
use pagestall_reader::{Method, Reader, Writer};
use serde::{Deserialize, Serialize};

use super::console::Console;
use super::contest::Impossible;
use super::folder::{self, Folder};
use super::pod::{Measured, Task};
use super::pressure::Pressure;
use super::results::{Contest, Entry, Memory, Part, Record, Setup, Skipped, Way};
use super::rounds::Rounds;
use super::trial::Trial;
use super::watch::Watch;
use super::{Scenario, Settings};
use crate::trial::scan::{self, Content, Length, Scan, checksum};

const MIB: u64 = 1 << 20;
/// Engines flush and compact on a few threads.
const MOST_WRITERS: usize = 4;
const PIECE: usize = 256 << 10;
/// The memory that a direct writer's buffers take.
const BUFFERS: u64 = 10 * MIB;
const DEFAULT_ROOM: u64 = 64 * MIB;

/// What a worker is to write. Each file gets a thread of its own.
#[derive(Serialize, Deserialize)]
pub struct Writing {
    files: Vec<OsString>,
    bytes_each: u64,
    pub direct: bool,
}

/// Random bytes to write. Every page gets a unique number, so that storage cannot deduplicate them.
#[derive(Clone)]
pub struct Data(Vec<u8>);

impl Data {
    pub fn new() -> Self {
        let words = (0..PIECE as u64 / 8).map(|it| checksum::mix(it).to_le_bytes());
        Self(Vec::from_iter(words).into_flattened())
    }

    /// Calls `take` with the offset and the bytes of each piece of file number `file`.
    fn pour(
        &self,
        file: usize,
        bytes: u64,
        mut take: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut piece = self.0.clone();
        for offset in (0..bytes).step_by(PIECE) {
            for (at, page) in (offset..).zip(piece.chunks_mut(4096)) {
                page[..8].copy_from_slice(&(at ^ (file as u64) << 56).to_le_bytes());
            }
            take(offset, &piece[..PIECE.min((bytes - offset) as usize)])?;
        }
        Ok(())
    }
}

impl Writing {
    pub fn run(&self, data: &Data) -> Result<Measured> {
        let fallbacks = thread::scope(|scope| {
            let start =
                |(index, path)| scope.spawn(move || self.write(index, Path::new(path), data));
            let threads = Vec::from_iter(self.files.iter().enumerate().map(start));
            let join = |it: thread::ScopedJoinHandle<_>| it.join().expect("a writer panicked");
            threads.into_iter().map(join).collect::<Result<Vec<_>>>()
        })?;
        Ok(Measured {
            bytes: self.files.len() as u64 * self.bytes_each,
            fallbacks: fallbacks.into_iter().flatten().collect(),
            ..Measured::default()
        })
    }

    /// Writes one file, and makes both it and its name durable. Returns the fallbacks that were
    /// used.
    fn write(&self, index: usize, path: &Path, data: &Data) -> Result<Vec<String>> {
        if self.direct {
            let mut writer = Writer::create(path)?;
            data.pour(index, self.bytes_each, |_, piece| Ok(writer.append(piece)?))?;
            let fallbacks = writer.fallbacks();
            writer.finish()?;
            return Ok(fallbacks);
        }
        let buffered = || -> Result<()> {
            let mut file = File::create(path)?;
            data.pour(
                index,
                self.bytes_each,
                |_, piece| Ok(file.write_all(piece)?),
            )?;
            file.sync_all()?;
            Ok(File::open(path.parent().unwrap_or(path))?.sync_all()?)
        };
        buffered().with_context(|| format!("cannot write {}", Name::from_os(path)))?;
        Ok(Vec::new())
    }
}

fn writers(settings: &Settings) -> usize {
    settings.threads.min(MOST_WRITERS)
}

/// Returns `None` if both writers were skipped.
pub fn run(
    settings: &Settings,
    watch: &Watch,
    console: &Console,
    skipped: &mut Vec<Skipped>,
) -> Result<Option<Contest>> {
    let (part, count) = (Part::Scenario(Scenario::Write), writers(settings) as u64);
    let limit = (settings.memory_limits.first().copied()).unwrap_or(DEFAULT_ROOM + count * BUFFERS);
    let impossible = |error: anyhow::Error| Impossible(format!("{error:#}"));
    let fitting = folder::default_bytes(&settings.directory).map_err(impossible)?;
    let bytes_each = settings.size.unwrap_or(fitting.max(super::LEAST_BYTES)) / count;
    let folder = Folder::new(&settings.directory, bytes_each * count, "lower --size");
    let mut folder = folder.map_err(impossible)?;
    (0..count).try_for_each(|_| folder.add("").map(drop))?;
    let pressure = Pressure::new(limit).map_err(impossible)?;

    let (data, mut expected) = (Data::new(), 0_u64);
    for file in 0..folder.files.len() {
        data.pour(file, bytes_each, |offset, piece| {
            expected = expected.wrapping_add(checksum::share(file, offset, piece));
            Ok(console.check()?)
        })?;
    }
    let entry = |direct| {
        Entry::new(
            Way::Write { direct },
            Some(limit),
            if direct { BUFFERS as usize } else { 0 },
        )
    };
    let mut entries = Vec::from([false, true].map(entry));
    let rounds = Rounds::begin(part, settings.repeats, entries.len(), 0, console);
    rounds.run(&mut entries, skipped, |entry| {
        clear(&folder.files)?;
        let task = Task::Write(Writing {
            files: folder.files.iter().map(Into::into).collect(),
            bytes_each,
            direct: entry.way.is_direct(),
        });
        let (mut measured, watched) =
            watch.run(&mut Trial::of([task], Some(&pressure), console)?)?;
        measured.checksum = read_back(&folder.files)?;
        ensure!(
            measured.checksum == expected,
            "what {} wrote reads back wrong",
            entry.name()
        );
        Ok(Record {
            measured,
            cached: Some(0.0),
            watched,
        })
    })?;
    Ok((!entries.is_empty()).then(|| Contest {
        part,
        memory: Some(Memory {
            limit,
            room_per_thread: limit / count,
        }),
        without_pressure: (bytes_each * count <= limit && !pressure.was_felt())
            .then_some(bytes_each * count),
        entries,
    }))
}

/// Describes the workload of a run that has only this scenario.
pub fn setup(contest: &Contest, settings: &Settings) -> Setup {
    let bytes = contest.baseline().typical().measured.bytes;
    Setup {
        files: writers(settings),
        generated: true,
        file_bytes: bytes,
        wanted_bytes: bytes,
        columns: None,
        threads: writers(settings),
        pods: 1,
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
    let scan = Scan::open(files, &Content::Bytes, method, &options, files.len())?;
    let mut readers = Reader::for_threads(method, &options, files.len())?;
    Ok(scan.run(&mut readers, Length::Passes(1), &|_| {})?.checksum)
}
