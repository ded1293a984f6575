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
//! Errors and limits are those of [`ipc`](crate::ipc), with a row group for a batch.

use std::io::Cursor;
use std::iter;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};

use crate::ipc::guard::catching;
use crate::ipc::{
    Error, MAX_DECODED_BYTES, MAX_METADATA_BYTES, MAX_VALUES, Problem, fields, footer,
};
use crate::{Chunk, Reader, Request, Source};

const MAGIC: &[u8] = b"PAR1";
const ENCRYPTED: &[u8] = b"PARE";
/// The length of a file's tail: the footer's length field and the closing magic number.
const TAIL: u64 = 8;
const BATCH_ROWS: usize = 8192;

/// The chosen columns of one file, with its metadata in memory.
///
/// Threads may share it, each with its own [`Reader`].
pub struct ParquetFile {
    source: Source,
    metadata: ArrowReaderMetadata,
    mask: ProjectionMask,
    schema: SchemaRef,
    /// Where each chosen column is among those decoded, which come in the file's order.
    order: Vec<usize>,
    requests: Vec<Request>,
}

impl ParquetFile {
    /// Whether `source` begins as a Parquet file does.
    pub fn recognises(reader: &mut Reader, source: &Source) -> Result<bool, Error> {
        let head = footer::head(reader, source).map_err(|problem| problem.of(source))?;
        Ok(head.starts_with(MAGIC) || head.starts_with(ENCRYPTED))
    }

    /// Reads the metadata of `columns`, or of all for `None`. Batches have them in the order named.
    pub fn open(
        reader: &mut Reader,
        source: &Source,
        columns: Option<&[&str]>,
    ) -> Result<Self, Error> {
        guarded(|| Self::load(reader, source, columns)).map_err(|problem| problem.of(source))
    }

    fn load(reader: &mut Reader, source: &Source, names: Option<&[&str]>) -> Result<Self, Problem> {
        let footer = read_footer(reader, source)?;
        let metadata = ParquetMetaDataReader::decode_metadata(&footer).map_err(Problem::corrupt)?;
        let metadata = ArrowReaderMetadata::try_new(Arc::new(metadata), ArrowReaderOptions::new());
        let metadata = metadata.map_err(Problem::corrupt)?;
        let chosen = fields::choose(metadata.schema().fields(), names)?;
        let mask = ProjectionMask::roots(metadata.parquet_schema(), chosen.iter().copied());
        let mut requests = Vec::new();
        for group in metadata.metadata().row_groups() {
            let columns = group.columns().iter().enumerate();
            let wanted = columns
                .filter(|(leaf, _)| mask.leaf_included(*leaf))
                .map(|(_, it)| it);
            let sizes = wanted
                .clone()
                .map(|it| it.uncompressed_size().max(it.compressed_size()) as u64);
            let size = sizes.fold(0, u64::saturating_add);
            Problem::check_limit("a row group's chosen columns", size, MAX_DECODED_BYTES)?;
            Problem::check_limit("a row group's rows", group.num_rows() as u64, MAX_VALUES)?;
            requests.push(
                wanted
                    .map(|it| place(it, source.size()))
                    .collect::<Result<_, _>>()?,
            );
        }
        let mut sorted = chosen.clone();
        sorted.sort_unstable();
        Ok(Self {
            source: source.clone(),
            schema: Arc::new(metadata.schema().project(&chosen)?),
            order: Vec::from_iter(
                chosen
                    .iter()
                    .map(|it| sorted.partition_point(|other| other < it)),
            ),
            metadata,
            mask,
            requests,
        })
    }

    /// The schema of the chosen columns.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Yields every batch in order.
    pub fn read<'a>(
        &'a self,
        reader: &'a mut Reader,
    ) -> impl Iterator<Item = Result<RecordBatch, Error>> {
        let chunks = reader.read(&self.source, self.requests.iter().cloned());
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
        self.requests.len()
    }

    /// The bytes that row group `index` needs.
    ///
    /// # Panics
    ///
    /// If there is no such row group.
    pub fn request(&self, index: usize) -> Request {
        self.requests[index].clone()
    }

    /// Decodes the batches of row group `index` from the answer to its [`request`](Self::request).
    /// The first error ends the iteration.
    pub fn decode(
        &self,
        index: usize,
        chunk: Chunk,
    ) -> impl Iterator<Item = Result<RecordBatch, Error>> {
        let starts = Vec::from_iter(chunk.parts().map(|(start, _)| start));
        let fetched = Fetched(Vec::from_iter(starts.into_iter().zip(chunk.into_bytes())));
        let builder =
            ParquetRecordBatchReaderBuilder::new_with_metadata(fetched, self.metadata.clone())
                .with_projection(self.mask.clone())
                .with_row_groups(vec![index])
                .with_batch_size(BATCH_ROWS);
        let mut batches = Some(guarded(|| builder.build().map_err(Problem::corrupt)));
        let next = move || {
            let next = batches.take()?.and_then(|mut rest| {
                let batch = guarded(|| Ok(rest.next().transpose()?))?;
                let batch = batch.map(|batch| batch.project(&self.order)).transpose()?;
                batches = Some(Ok(rest));
                Ok(batch)
            });
            next.transpose()
        };
        iter::from_fn(next).map(|batch| {
            // Under mmap, a file that was cut short looks like corrupt data.
            batch.map_err(|problem| {
                self.source
                    .verify()
                    .err()
                    .map_or(problem, Problem::from)
                    .of(&self.source)
            })
        })
    }
}

fn read_footer(reader: &mut Reader, source: &Source) -> Result<Vec<u8>, Problem> {
    let size = source.size();
    let tail = footer::fetch(reader, source, size.saturating_sub(TAIL)..size)?;
    let length = match tail.split_first_chunk() {
        Some((length, MAGIC)) => u64::from(u32::from_le_bytes(*length)),
        Some((_, ENCRYPTED)) => return Err(Problem::NotParquet("it is encrypted")),
        _ => {
            return Err(Problem::NotParquet(
                "it does not end in PAR1, so it is cut short or still being written",
            ));
        }
    };
    Problem::check_limit("its footer", length, MAX_METADATA_BYTES)?;
    let start = size.checked_sub(TAIL + length);
    let start = start.ok_or_else(|| Problem::corrupt("its footer is longer than the file"))?;
    footer::fetch(reader, source, start..size - TAIL)
}

fn place(column: &ColumnChunkMetaData, file_size: u64) -> Result<Range<u64>, Problem> {
    if column.file_path().is_some_and(|it| !it.is_empty()) {
        return Err(Problem::NotParquet(
            "its data is in other files; name those",
        ));
    }
    let start = column
        .dictionary_page_offset()
        .unwrap_or(column.data_page_offset());
    let range = u64::try_from(start)
        .ok()
        .zip(u64::try_from(column.compressed_size()).ok());
    let range = range.map(|(start, len)| start..start + len);
    (range.filter(|range| range.end <= file_size))
        .ok_or_else(|| Problem::corrupt("a column lies outside the file"))
}

/// The `parquet` crate panics on some corrupt input.
fn guarded<T>(work: impl FnOnce() -> Result<T, Problem>) -> Result<T, Problem> {
    catching(work).unwrap_or_else(|| Err(Problem::corrupt("its pages contradict their headers")))
}

/// One row group's chosen columns, each with its offset.
struct Fetched(Vec<(u64, Bytes)>);

impl Fetched {
    /// The bytes from `start` to the end of its column, if there are at least `length`.
    fn rest(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let rest = self.0.iter().find_map(|(offset, bytes)| {
            let at = usize::try_from(start.checked_sub(*offset)?).ok()?;
            (bytes.len().checked_sub(at)? >= length).then(|| bytes.slice(at..))
        });
        rest.ok_or_else(|| ParquetError::General("a page lies outside its column".into()))
    }
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        let ends = self
            .0
            .iter()
            .map(|(offset, bytes)| offset + bytes.len() as u64);
        ends.max().unwrap_or(0)
    }
}

impl ChunkReader for Fetched {
    type T = Cursor<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.rest(start, 1).map(Cursor::new)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        Ok(self.rest(start, length)?.slice(..length))
    }
}
