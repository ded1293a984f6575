//! Presents one input file as a numbered list of read requests.

use anyhow::{Result, anyhow};
use pagestall_reader::ipc::{ArrowColumns, ArrowFile, Error, Problem, RecordBatch, SchemaRef};
use pagestall_reader::parquet::{ParquetColumns, ParquetFile};
use pagestall_reader::{Chunk, Reader, Request, Source};
use serde::{Deserialize, Serialize};

use super::checksum::mix;
use super::file::InputFile;
use super::table::is_partition_key;

const PAGE: u64 = 4096;

/// What to read of each file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Content {
    /// Every column of an Arrow file, and every byte of any other.
    Everything,
    Bytes,
    Columns(Vec<String>),
    RandomBlocks {
        size: u64,
        /// By default, as many as the file has.
        count: Option<u64>,
        seed: u64,
    },
    /// Random blocks that differ in each pass: one for each `every` bytes of a file.
    Scattered {
        size: u64,
        every: u64,
    },
}

pub struct Input {
    pub file: InputFile,
    /// Why the file is read as bytes, if the user may have expected columns.
    pub note: Option<String>,
    shape: Shape,
    /// Whether each pass makes the same requests.
    pub repeats: bool,
}

enum Shape {
    Sequential { step: u64 },
    Random { size: u64, count: u64, seed: u64 },
    Arrow(ArrowColumns),
    Parquet(ParquetColumns),
}

impl Input {
    /// Reads the file's metadata. A file that is read as plain bytes gets requests of `step` bytes.
    pub fn open(
        file: InputFile,
        content: &Content,
        step: u64,
        reader: &mut Reader,
    ) -> Result<Self> {
        let (source, mut note) = (file.source()?, None);
        let shape = match *content {
            Content::Columns(ref names) => {
                let names: Vec<_> = names.iter().map(String::as_str).collect();
                let shape = if ParquetFile::recognises(reader, &source)? {
                    ParquetColumns::open(reader, &source, Some(&names)).map(Shape::Parquet)
                } else {
                    ArrowColumns::open(reader, &source, Some(&names)).map(Shape::Arrow)
                };
                shape.map_err(explain)?
            }
            Content::Everything if ArrowFile::recognises(reader, &source)? => {
                let file = ArrowColumns::open(reader, &source, None);
                Shape::Arrow(file.map_err(|error| anyhow!("{error} (--raw reads it as bytes)"))?)
            }
            Content::Everything => {
                let (what, path) = (ArrowFile::look_alike(reader, &source)?, source.path());
                note =
                    what.map(|what| format!("{path:?} is read as bytes, not as columns: {what}"));
                Shape::Sequential { step }
            }
            Content::Bytes => Shape::Sequential { step },
            Content::RandomBlocks { size, count, seed } => {
                let blocks = source.size().div_ceil(size);
                let count = count.filter(|_| blocks > 0).unwrap_or(blocks);
                let seed = mix(seed);
                Shape::Random { size, count, seed }
            }
            Content::Scattered { size, every } => Shape::Random {
                size,
                count: source.size().div_ceil(every),
                seed: 0,
            },
        };
        Ok(Self {
            file,
            note,
            shape,
            repeats: !matches!(content, Content::Scattered { .. }),
        })
    }

    /// `None` if it is read as bytes.
    pub fn schema(&self) -> Option<&SchemaRef> {
        match &self.shape {
            Shape::Arrow(file) => Some(file.schema()),
            Shape::Parquet(file) => Some(file.schema()),
            _ => None,
        }
    }

    /// Decodes the answer to request `index` and calls `take` with each batch. It does nothing for
    /// a file that is read as bytes.
    pub fn decode(
        &self,
        source: &Source,
        index: usize,
        chunk: Chunk,
        mut take: impl FnMut(RecordBatch),
    ) -> Result<()> {
        match &self.shape {
            Shape::Arrow(file) => take(file.decode(source, index, chunk)?),
            Shape::Parquet(file) => file
                .decode(source, index, chunk)
                .try_for_each(|it| it.map(&mut take))?,
            _ => {}
        }
        Ok(())
    }

    pub fn request_count(&self) -> u64 {
        match &self.shape {
            Shape::Sequential { step } => self.file.size.div_ceil(*step),
            Shape::Random { count, .. } => *count,
            Shape::Arrow(file) => file.batch_count() as u64,
            Shape::Parquet(file) => file.row_group_count() as u64,
        }
    }

    pub fn request_in(&self, pass: u64, index: u64) -> Request {
        self.request(
            index
                + if self.repeats {
                    0
                } else {
                    pass * self.request_count()
                },
        )
    }

    fn request(&self, index: u64) -> Request {
        let end = self.file.size;
        let block = |index: u64, size: u64| (index * size..end.min((index + 1) * size)).into();
        match self.shape {
            Shape::Sequential { step } => block(index, step),
            Shape::Random { size, seed, .. } => {
                block(mix(seed.wrapping_add(index)) % end.div_ceil(size), size)
            }
            Shape::Arrow(ref file) => file.request(index as usize),
            Shape::Parquet(ref file) => file.request(index as usize),
        }
    }

    /// The requests for an Arrow file's dictionaries, which are in addition to the numbered ones.
    pub fn dictionary_requests(&self) -> &[Request] {
        match &self.shape {
            Shape::Arrow(file) => file.dictionary_requests(),
            _ => &[],
        }
    }

    pub fn requests(&self) -> impl Iterator<Item = Request> {
        let numbered = (0..self.request_count()).map(|index| self.request(index));
        self.dictionary_requests().iter().cloned().chain(numbered)
    }

    pub fn least_window(&self, max_gap: u64) -> u64 {
        match self.shape {
            Shape::Sequential { step } => step,
            Shape::Random { .. } if self.request_count() == 0 => 0,
            Shape::Random { size, .. } => {
                size.min(self.file.size).next_multiple_of(PAGE) + u64::from(size % PAGE != 0) * PAGE
            }
            Shape::Arrow(_) | Shape::Parquet(_) => {
                let footprints = self.requests().map(|request| footprint(&request, max_gap));
                footprints.max().unwrap_or(0)
            }
        }
    }

    /// The bytes that one pass reads. It is too high if a random read picks the last, shorter
    /// block.
    pub fn bytes(&self) -> u64 {
        match self.shape {
            Shape::Sequential { .. } => self.file.size,
            Shape::Random { size, count, .. } => size.saturating_mul(count),
            Shape::Arrow(_) | Shape::Parquet(_) => {
                self.requests().map(|request| bytes_of(&request)).sum()
            }
        }
    }
}

/// Says so if the column that a file lacks is one of its partition keys.
fn explain(error: Error) -> anyhow::Error {
    match error.problem() {
        Problem::UnknownColumn { name, .. } if is_partition_key(name, error.path()) => anyhow!(
            "{name:?} is a partition key: its value is in the path {:?} and not in the file, so \
             there is nothing to read; leave it out of --columns",
            error.path()
        ),
        _ => error.into(),
    }
}

fn bytes_of(request: &Request) -> u64 {
    request.ranges().map(|range| range.end - range.start).sum()
}

/// An upper bound on the memory that `request` takes: its pages, and the gaps that may be read too.
fn footprint(request: &Request, max_gap: u64) -> u64 {
    let mut ranges: Vec<_> = request.ranges().filter(|range| !range.is_empty()).collect();
    ranges.sort_unstable_by_key(|range| range.start);
    let (mut total, mut covered) = (0, None);
    for range in ranges {
        let (start, end) = (range.start / PAGE * PAGE, range.end.next_multiple_of(PAGE));
        let from = covered.filter(|&to| start <= to + max_gap).unwrap_or(start);
        total += end.saturating_sub(from);
        covered = Some(end.max(from));
    }
    total
}
