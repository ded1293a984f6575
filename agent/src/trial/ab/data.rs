//! Generates the data: Arrow files of which a query wants a few scattered columns, and files of
//! random bytes that stand in for another load's.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use arrow_ipc::writer::FileWriter;
use pagestall_reader::ipc::RecordBatch;
use pagestall_reader::ipc::arrow_array::{ArrayRef, Float64Array, Int64Array};

use super::console::Console;
use super::folder::{self, Folder};
use crate::trial::scan::checksum::mix;

const FILES: u64 = 8;
const COLUMNS: u64 = 16;
/// DataFusion's default batch size.
const ROWS: u64 = 8192;
const BATCH_BYTES: u64 = COLUMNS * ROWS * 8;
const CHOSEN: [&str; 6] = ["c1", "c2", "c5", "c8", "c11", "c14"];

pub const LEAST_BYTES: u64 = FILES * BATCH_BYTES;
/// Unless a size is given, the first file ends after this long. A run reads the data about 70
/// times, so this keeps it to two minutes on a slow disk too.
const FILE_TIME: Duration = Duration::from_millis(300);
const SYNC_BATCHES: u64 = 16;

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

/// Writes `bytes` of Arrow files under `parent`. The default size suits the disk's speed and free
/// space, and fits easily in the page cache.
pub fn generate(parent: &Path, bytes: Option<u64>, console: &Console) -> Result<Folder> {
    let fitting = folder::default_bytes(parent)?;
    let total = bytes.unwrap_or(fitting.max(SYNC_BATCHES * LEAST_BYTES));
    let mut folder = Folder::new(parent, total, "lower --size")?;
    console.begin("writing", FILES as usize);
    let mut batches = total / LEAST_BYTES;
    let mut time = bytes.is_none().then_some(FILE_TIME);
    for number in 0..FILES {
        console.step(format!("file {}", number + 1));
        let file = folder.add(".arrow").map_err(Into::into);
        let written = file.and_then(|file| write(&file, number, batches, time.take(), console));
        console.check()?;
        batches = written.with_context(|| folder::unusable(parent))?;
    }
    Ok(folder)
}

/// Writes files of random bytes with the given `sizes`.
pub fn stand_ins(parent: &Path, sizes: &[u64], console: &Console) -> Result<Folder> {
    let mut folder = Folder::new(parent, sizes.iter().sum(), "lower --size")?;
    console.begin("writing", sizes.len());
    let mut words = (0..).map(|it| mix(it).to_le_bytes());
    for size in sizes {
        console.step(String::new());
        let mut fill = || -> Result<()> {
            let mut file = folder.add("")?;
            for at in (0..*size).step_by(BATCH_BYTES as usize) {
                console.check()?;
                let block = words.by_ref().take(BATCH_BYTES.min(size - at) as usize / 8);
                file.write_all(Vec::from_iter(block).as_flattened())?;
                if (at / BATCH_BYTES + 1).is_multiple_of(SYNC_BATCHES) {
                    folder::flush(&file)?;
                }
            }
            Ok(folder::flush(&file)?)
        };
        let filled = fill();
        console.check()?;
        filled.with_context(|| folder::unusable(parent))?;
    }
    Ok(folder)
}

/// Returns how many batches it wrote.
fn write(
    file: &File,
    number: u64,
    batches: u64,
    time: Option<Duration>,
    console: &Console,
) -> Result<u64> {
    let start = Instant::now();
    let buffered = BufWriter::with_capacity(BATCH_BYTES as usize, file);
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
