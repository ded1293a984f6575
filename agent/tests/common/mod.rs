//! What both test programs need of the reader crate. Other helpers are in `pagestall-testkit`.
#![allow(dead_code, reason = "each program uses a part")]

pub mod released;

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, UInt8Array};
use arrow_ipc::writer::FileWriter;
use pagestall_reader::ipc::{ArrowFile, Error};
use pagestall_reader::{Chunk, Options, Reader, Request, Source};
use pagestall_testkit::env;
use pagestall_testkit::files::{Scratch, chill, pattern};
use pagestall_testkit::process::{PATIENCE, run};
use proptest::test_runner::{Config, RngSeed};
use rustix::process::{Resource, Rlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};

pub fn options() -> Options {
    let mut options = Options::default();
    // SAFETY: the tests own their files. One cuts a mapped file short, to see that reported.
    unsafe { options.allow_mmap() };
    options
}

pub fn patterned(scratch: &Scratch, len: u64) -> (Source, Vec<u8>) {
    let (path, bytes) = (scratch.join("patterned"), pattern(len));
    fs::write(&path, &bytes).unwrap();
    chill(&path);
    (Source::open(path).unwrap(), bytes)
}

pub fn blocks(source: &Source, size: u64) -> impl Iterator<Item = Request> + use<> {
    let end = source.size();
    let starts = (0..end).step_by(size as usize);
    starts.map(move |start| (start..end.min(start + size)).into())
}

pub fn holds(chunk: &Chunk, file: &[u8]) -> bool {
    let mut parts = chunk.parts();
    parts.all(|(offset, bytes)| *bytes == file[offset as usize..][..bytes.len()])
}

pub fn one_thread() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

pub fn finish<T>(runtime: &Runtime, work: impl Future<Output = T>) -> T {
    let patiently = async { tokio::time::timeout(PATIENCE, work).await };
    runtime.block_on(patiently).expect("the reads end")
}

/// The files of ipc_samples.py.
pub fn samples() -> Scratch {
    let scratch = Scratch::new();
    let script = include_str!("ipc_samples.py");
    run(env::python().args(["-c", script]).arg(scratch.path())).expect_code(0);
    scratch
}

/// Sets both the soft and the hard limit of the child.
pub fn with_limit(command: &mut Command, resource: Resource, amount: u64) -> &mut Command {
    let (current, maximum) = (Some(amount), Some(amount));
    let limit = move || Ok(setrlimit(resource, Rlimit { current, maximum })?);
    // SAFETY: the closure makes one system call and allocates nothing.
    unsafe { command.pre_exec(limit) }
}

pub fn write_batch(path: &Path, batch: &RecordBatch) {
    let mut writer = FileWriter::try_new(File::create(path).unwrap(), &batch.schema()).unwrap();
    writer.write(batch).unwrap();
    writer.finish().unwrap();
}

/// Eight Int64 columns `c0`…, a flag and a byte column, those two with nulls.
pub fn wide_batch(rows: i64) -> RecordBatch {
    let ints = (0..8).map(|column| {
        let values = Int64Array::from_iter_values((0..rows).map(|row| row * 8 + column));
        (format!("c{column}"), Arc::new(values) as ArrayRef)
    });
    let flags = BooleanArray::from_iter((0..rows).map(|r| (r % 11 != 0).then_some(r % 3 == 0)));
    let bytes =
        UInt8Array::from_iter((0..rows).map(|r| (r < 5000 || r % 2 == 0).then_some(r as u8)));
    let rest: [(_, ArrayRef); 2] = [
        ("flag".into(), Arc::new(flags)),
        ("byte".into(), Arc::new(bytes)),
    ];
    RecordBatch::try_from_iter(ints.chain(rest)).unwrap()
}

pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

pub fn decode(
    reader: &mut Reader,
    path: &Path,
    columns: Option<&[&str]>,
) -> Result<Vec<RecordBatch>, Error> {
    let file = ArrowFile::open(reader, &Source::open(path).unwrap(), columns)?;
    file.read(reader).collect()
}
