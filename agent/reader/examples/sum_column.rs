//! Sums one Int64 column of an Arrow IPC file with io_uring and O_DIRECT.
//!
//! `cargo run --example sum_column -- FILE COLUMN`

use anyhow::{Context, Result, bail};
use pagestall_reader::ipc::ArrowFile;
use pagestall_reader::ipc::arrow_array::cast::AsArray;
use pagestall_reader::ipc::arrow_array::types::Int64Type;
use pagestall_reader::{Method, Options, Reader, Source};

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [path, column] = &arguments[..] else {
        bail!("usage: sum_column FILE COLUMN");
    };
    // Both are made to be kept: a reader for each thread, the metadata for each file.
    let mut reader = Reader::new(Method::Uring, &Options::default())?;
    let file = ArrowFile::open(&mut reader, &Source::open(path)?, Some(&[column]))?;

    let mut sum = 0_i128;
    for batch in file.read(&mut reader) {
        // The values lie where the drive put them. Dropping the batch frees that for the next read.
        let batch = batch?;
        let values = batch.column(0).as_primitive_opt::<Int64Type>();
        let values = values.context("the column is not Int64")?;
        sum += values.iter().flatten().map(i128::from).sum::<i128>();
    }
    for fallback in reader.fallbacks() {
        eprintln!("fallback: {fallback}");
    }
    println!("{sum}");
    Ok(())
}
