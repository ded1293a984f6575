//! Reads chosen columns of a Parquet file, and no others.
//!
//! A [`Reader`] fetches their bytes a row group at a time, with look-ahead, and the `parquet` crate
//! decodes them where they lie.
//!
//! ```no_run
//! use pagestall_reader::parquet::ParquetFile;
//! use pagestall_reader::{Method, Options, Reader, Source};
//!
//! let mut reader = Reader::new(Method::Uring, &Options::default())?;
//! let file = ParquetFile::open(&mut reader, &Source::open("trades.parquet")?, Some(&["price"]))?;
//! for batch in file.read(&mut reader) {
//!     println!("{} rows", batch?.num_rows());
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Errors and limits are those of [`ipc`], with a row group's stored bytes or one
//! decoded row for a batch. A page that has a checksum is checked against it.
//!
//! A batch has at most 8,192 rows, and fewer where they are large, so that memory use does not
//! depend on how far the file expands.
//!
//! Columns have the Arrow types that their writer recorded, except that a dictionary is kept only
//! for strings and bytes, and then has keys of at least 32 bits.

mod batches;
mod error;
mod footer;
mod meter;
mod pages;
mod schema;
mod weight;

use std::iter;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use batches::Batches;
use error::guarded;
use parquet::file::metadata::ParquetMetaData;
use schema::Projection;

use crate::ipc::{self, Error, Problem};
use crate::{Chunk, Reader, Request, Source};

/// The chosen columns of one file, with its metadata in memory.
///
/// Threads may share it, each with its own [`Reader`].
pub struct ParquetFile {
    source: Source,
    columns: ParquetColumns,
}

impl ParquetFile {
    /// Whether `source` begins as a Parquet file does.
    pub fn recognises(reader: &mut Reader, source: &Source) -> Result<bool, Error> {
        let head = ipc::footer::head(reader, source).map_err(|problem| problem.of(source))?;
        Ok(head.starts_with(footer::MAGIC) || head.starts_with(footer::ENCRYPTED))
    }

    /// Reads the metadata of `columns`, or of all for `None`. Batches have them in the order named.
    pub fn open(
        reader: &mut Reader,
        source: &Source,
        columns: Option<&[&str]>,
    ) -> Result<Self, Error> {
        Ok(Self {
            columns: ParquetColumns::open(reader, source, columns)?,
            source: source.clone(),
        })
    }

    /// The schema of the chosen columns.
    pub fn schema(&self) -> &SchemaRef {
        self.columns.schema()
    }

    /// Yields every batch in order.
    pub fn read<'a>(
        &'a self,
        reader: &'a mut Reader,
    ) -> impl Iterator<Item = Result<RecordBatch, Error>> {
        let chunks = reader.read(&self.source, self.columns.requests.iter().cloned());
        chunks.enumerate().flat_map(|(index, chunk)| {
            let (batches, error) = match chunk {
                Ok(chunk) => (Some(self.decode(index, chunk)), None),
                Err(error) => (None, Some(Err(Problem::from(error).of(&self.source)))),
            };
            batches.into_iter().flatten().chain(error)
        })
    }

    /// How many row groups there are to [`request`](Self::request) and [`decode`](Self::decode): the
    /// two halves of [`read`](Self::read), for async code or to spread a file over threads.
    pub fn row_group_count(&self) -> usize {
        self.columns.row_group_count()
    }

    /// The bytes that row group `index` needs.
    ///
    /// # Panics
    ///
    /// If there is no such row group.
    pub fn request(&self, index: usize) -> Request {
        self.columns.request(index)
    }

    /// Decodes the batches of row group `index` from the answer to its [`request`](Self::request).
    /// The first error ends the iteration.
    pub fn decode(
        &self,
        index: usize,
        chunk: Chunk,
    ) -> impl Iterator<Item = Result<RecordBatch, Error>> {
        self.columns.decode(&self.source, index, chunk)
    }
}

/// A [`ParquetFile`] that does not keep its file open, for a table of more files than can be open
/// at once.
pub struct ParquetColumns {
    projection: Projection,
    /// As if the file had only the chosen columns.
    metadata: ParquetMetaData,
    requests: Vec<Request>,
}

impl ParquetColumns {
    /// As [`ParquetFile::open`].
    pub fn open(
        reader: &mut Reader,
        source: &Source,
        columns: Option<&[&str]>,
    ) -> Result<Self, Error> {
        let load = || {
            let whole = footer::read(reader, source)?;
            let projection = Projection::new(whole.file_metadata(), columns)?;
            let metadata = footer::project(&whole, &projection)?;
            let groups = metadata.row_groups().iter();
            let requests = groups.map(|group| footer::request(group, source.size()));
            Ok(Self {
                requests: requests.collect::<Result<_, _>>()?,
                projection,
                metadata,
            })
        };
        guarded(load).map_err(|problem| problem.of(source))
    }

    /// As [`ParquetFile::schema`].
    pub fn schema(&self) -> &SchemaRef {
        &self.projection.schema
    }

    /// As [`ParquetFile::row_group_count`].
    pub fn row_group_count(&self) -> usize {
        self.requests.len()
    }

    /// As [`ParquetFile::request`].
    pub fn request(&self, index: usize) -> Request {
        self.requests[index].clone()
    }

    /// As [`ParquetFile::decode`]. `source` is the same file, which may have been opened again.
    pub fn decode<'a>(
        &'a self,
        source: &'a Source,
        index: usize,
        chunk: Chunk,
    ) -> impl Iterator<Item = Result<RecordBatch, Error>> {
        let levels = &self.projection.levels;
        let mut batches = Some(Batches::new(levels, &self.metadata, index, chunk));
        iter::from_fn(move || {
            let rest = batches.as_mut()?;
            let next = guarded(|| rest.next()).transpose();
            if let Some(Ok(batch)) = next {
                return Some(Ok(batch));
            }
            let column = batches.take()?.failed_column();
            next.map(|it| it.map_err(|problem| explain(problem, column, source).of(source)))
        })
    }
}

/// Looks for another cause of a failure to decode `column` than damage to the file.
fn explain(problem: Problem, column: Option<String>, source: &Source) -> Problem {
    // Under mmap, a file that was cut short looks like corrupt data.
    if let Err(error) = source.verify() {
        return error.into();
    }
    match (problem, column) {
        (Problem::Corrupt(_), Some(name)) if footer::is_signed(source) => {
            Problem::UnsupportedColumn {
                name,
                cause: "is encrypted; choose the other columns".into(),
            }
        }
        (Problem::Corrupt(why), Some(name)) => {
            Problem::corrupt(format_args!("in column {name:?}: {why}"))
        }
        (problem, _) => problem,
    }
}
