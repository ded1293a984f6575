//! The generated data set: Arrow files of which a query wants a few scattered columns.

use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use arrow_ipc::writer::FileWriter;
use pagestall::ipc::RecordBatch;
use pagestall::ipc::arrow_array::{ArrayRef, Float64Array, Int64Array};
use tempfile::TempDir;

use super::console::Console;
use super::leftovers::{self, Claim};
use crate::observe::host::{Root, cgroup::Hierarchy};
use crate::{model::Name, trial::scan::checksum::mix, units};

const FILES: u64 = 8;
const COLUMNS: u64 = 16;
/// DataFusion's default batch size.
const ROWS: u64 = 8192;
const BATCH_BYTES: u64 = COLUMNS * ROWS * 8;
const CHOSEN: [&str; 6] = ["c1", "c2", "c5", "c8", "c11", "c14"];

pub const LEAST_BYTES: u64 = FILES * BATCH_BYTES;
const DEFAULT_BYTES: u64 = 1 << 30;
/// Unless a size is given, the first file ends after this long. A run reads the data about 70
/// times, so this keeps it to two minutes on a slow disk too.
const FILE_TIME: Duration = Duration::from_millis(300);
const SYNC_BATCHES: u64 = 16;
/// Of the temporary directory.
const SUFFIX: &str = ".tmp";

/// Removes its files when dropped.
pub struct Generated {
    _directory: TempDir,
    _claim: Claim,
    pub files: Vec<PathBuf>,
}

impl Generated {
    /// Moves the files out of their temporary directory, over no existing file.
    pub fn keep_in(self, directory: &Path) -> Result<()> {
        let moves = self.files.iter();
        let moves = moves.filter_map(|from| Some((from, directory.join(from.file_name()?))));
        if let Some((_, taken)) = moves.clone().find(|(_, to)| to.symlink_metadata().is_ok()) {
            bail!(
                "{} exists; remove it or name another --dir",
                Name::from_os(taken)
            );
        }
        for (from, to) in moves {
            std::fs::rename(from, &to)
                .with_context(|| format!("cannot write {}", Name::from_os(&to)))?;
        }
        Ok(())
    }
}

pub fn default_columns() -> Vec<String> {
    CHOSEN.map(String::from).into()
}

pub fn check_columns(names: &[String]) -> Result<()> {
    for name in names {
        ensure!(
            (0..COLUMNS).any(|column| *name == format!("c{column}")),
            "the generated files have no column {name:?}; theirs are c0 to c15. Name your own files"
        );
    }
    Ok(())
}

/// Writes `bytes` under `parent`, or else what suits the disk and fits well in the cache.
pub fn generate(parent: &Path, bytes: Option<u64>, console: &Console) -> Result<Generated> {
    let name = Name::from_os(parent);
    let unusable = || format!("cannot write under {name} (name another place with --dir)");
    let disk = rustix::fs::statfs(parent).with_context(unusable)?;
    ensure!(
        disk.f_type as u32 != libc::TMPFS_MAGIC as u32,
        "{name} is in memory (tmpfs), where nothing is cold; name a directory on a disk with --dir"
    );
    let free = disk.f_bavail.saturating_mul(disk.f_bsize as u64);
    let fitting = DEFAULT_BYTES.min(free / 2).min(cache_room() / 2);
    let total = bytes.unwrap_or(fitting.max(SYNC_BATCHES * LEAST_BYTES));
    let needed = total.saturating_add(total / 16);
    ensure!(
        needed <= free,
        "the data needs {} of free space and {name} has {}; lower --size or name another --dir",
        units::bytes(needed),
        units::bytes(free),
    );
    let directory = tempfile::Builder::new()
        .prefix(leftovers::PREFIX)
        .suffix(SUFFIX)
        .tempdir_in(parent);
    let directory = directory.with_context(unusable)?;
    let claim = Claim::on(directory.path());

    console.begin("writing", FILES as usize);
    let mut batches = total / LEAST_BYTES;
    let mut time = bytes.is_none().then_some(FILE_TIME);
    let mut files = Vec::new();
    for number in 0..FILES {
        let path = part(directory.path(), number);
        console.step(Name::from_os(&path).to_string());
        let written = write(&path, number, batches, time.take(), console);
        console.check()?;
        batches = written.with_context(unusable)?;
        files.push(path);
    }
    Ok(Generated {
        _directory: directory,
        _claim: claim,
        files,
    })
}

fn part(directory: &Path, number: u64) -> PathBuf {
    directory.join(format!("part-{number}.arrow"))
}

/// Removes what killed runs generated under `parent`, and nothing else. Returns the folders.
pub fn clear_up(parent: &Path) -> Vec<PathBuf> {
    let mut folders = leftovers::abandoned(parent, |name| name.ends_with(SUFFIX));
    folders.retain(|folder| {
        (0..FILES).for_each(|number| _ = std::fs::remove_file(part(folder, number)));
        std::fs::remove_dir(folder).is_ok()
    });
    folders
}

fn cache_room() -> u64 {
    let root = Root::default();
    let host = root.meminfo();
    let own = Hierarchy::of(&root, "memory")
        .and_then(|hierarchy| hierarchy.memory(&hierarchy.own_directory(&root)?, host));
    own.map_or(host.cache_room, |group| group.cache_room_bytes)
}

/// Returns how many batches it wrote.
fn write(
    path: &Path,
    number: u64,
    batches: u64,
    time: Option<Duration>,
    console: &Console,
) -> Result<u64> {
    let (file, start) = (File::create_new(path)?, Instant::now());
    let buffered = BufWriter::with_capacity(BATCH_BYTES as usize, &file);
    let mut writer = FileWriter::try_new(buffered, &batch(0)?.schema())?;
    let mut written = 0;
    while written < batches {
        console.check()?;
        writer.write(&batch(number << 24 | written)?)?;
        written += 1;
        if let Some(time) = time.filter(|_| written % SYNC_BATCHES == 0) {
            file.sync_data()?;
            if start.elapsed() > time {
                break;
            }
        }
    }
    writer.finish()?;
    writer.flush()?;
    file.sync_data()?;
    Ok(written)
}

/// Random values, so that no layer below can compress them or share blocks.
fn batch(number: u64) -> Result<RecordBatch> {
    let column = |column: u64| {
        let first = (number * COLUMNS + column) * ROWS;
        let random = (first..first + ROWS).map(mix);
        let array: ArrayRef = if column.is_multiple_of(2) {
            Arc::new(Int64Array::from_iter_values(random.map(|x| x as i64)))
        } else {
            let fraction = |x| f64::from_bits(1.0_f64.to_bits() | x >> 12);
            Arc::new(Float64Array::from_iter_values(random.map(fraction)))
        };
        (format!("c{column}"), array)
    };
    Ok(RecordBatch::try_from_iter((0..COLUMNS).map(column))?)
}
