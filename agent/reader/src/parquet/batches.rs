//! Decodes one row group in batches of bounded size.
//!
//! The `parquet` crate makes batches of a fixed number of rows, however large those are. So the
//! number is chosen from the mean size of a row, and a [`Meter`] stops the decoder before a batch
//! grows much larger than that predicts. The row group is then decoded again in smaller batches,
//! and the rows that were already yielded are dropped.

use std::sync::Arc;

use arrow_array::RecordBatch;
use parquet::arrow::FieldLevels;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};

use super::error::classify;
use super::meter::Meter;
use super::pages::{Fetched, Group};
use super::weight;
use crate::Chunk;
use crate::ipc::{MAX_DECODED_BYTES, Problem};

const MOST_ROWS: u64 = 8192;
/// The size of a batch of mean rows.
const USUAL_BYTES: u64 = 8 << 20;
/// A very wide table gets more, since each column of each batch has a fixed cost in time.
const USUAL_BYTES_PER_LEAF: u64 = 16 << 10;
/// How many times its usual size a batch may have. It is generous because starting again is slow.
const SLACK: u64 = 8;

pub struct Batches<'a> {
    levels: &'a FieldLevels,
    file: &'a ParquetMetaData,
    group: &'a RowGroupMetaData,
    fetched: Arc<Fetched>,
    meter: Arc<Meter>,
    decoder: Option<ParquetRecordBatchReader>,
    /// The rows that `decoder` has made.
    decoded: u64,
    /// The rows that the caller has had. Batch sizes are powers of two, so a smaller batch never
    /// straddles this point.
    yielded: u64,
}

impl<'a> Batches<'a> {
    pub fn new(
        levels: &'a FieldLevels,
        file: &'a ParquetMetaData,
        index: usize,
        chunk: Chunk,
    ) -> Self {
        let group = file.row_group(index);
        let sizes = group.columns().iter().map(weight::of_column);
        let row_bytes = sizes.fold(0, u64::saturating_add) / (group.num_rows() as u64).max(1);
        let rows = (usual_bytes(group) / row_bytes.max(1)).clamp(1, MOST_ROWS);
        Self {
            levels,
            file,
            group,
            fetched: Arc::new(Fetched::new(chunk)),
            meter: meter(group, 1 << rows.ilog2()),
            decoder: None,
            decoded: 0,
            yielded: 0,
        }
    }

    pub fn next(&mut self) -> Result<Option<RecordBatch>, Problem> {
        loop {
            match self.decode() {
                Ok(Some(batch)) => {
                    self.decoded += batch.num_rows() as u64;
                    if self.decoded > self.yielded {
                        self.yielded = self.decoded;
                        return Ok(Some(batch));
                    }
                }
                Ok(None) => return self.check_row_count().map(|()| None),
                Err(problem) => {
                    let size = self.meter.excess().ok_or(problem)?;
                    if self.meter.rows == 1 {
                        Problem::check_limit("decoded bytes in a row", size, MAX_DECODED_BYTES)?;
                    }
                    self.meter = meter(self.group, self.meter.rows.div_ceil(4));
                    (self.decoder, self.decoded) = (None, 0);
                }
            }
        }
    }

    /// The top-level column of which a page could not be read, if that is what failed.
    pub fn failed_column(&self) -> Option<String> {
        self.meter.failed_column()
    }

    fn decode(&mut self) -> Result<Option<RecordBatch>, Problem> {
        let decoder = match &mut self.decoder {
            Some(decoder) => decoder,
            absent => {
                let group = Group {
                    file: self.file,
                    data: Some((self.group, &self.fetched, &self.meter)),
                };
                let (levels, rows) = (self.levels, self.meter.rows as usize);
                let new =
                    ParquetRecordBatchReader::try_new_with_row_groups(levels, &group, rows, None);
                absent.insert(new.map_err(classify)?)
            }
        };
        self.meter.begin_batch();
        decoder.next().transpose().map_err(classify)
    }

    /// No checksum covers the counts in the pages' headers.
    fn check_row_count(&self) -> Result<(), Problem> {
        let (found, stated) = (self.decoded, self.group.num_rows() as u64);
        if found == stated || self.group.num_columns() == 0 {
            return Ok(());
        }
        Err(Problem::corrupt(format_args!(
            "a row group has {found} rows where the footer says {stated}"
        )))
    }
}

fn usual_bytes(group: &RowGroupMetaData) -> u64 {
    USUAL_BYTES.max(USUAL_BYTES_PER_LEAF * group.num_columns() as u64)
}

fn meter(group: &RowGroupMetaData, rows: u64) -> Arc<Meter> {
    let limit = match rows {
        1 => MAX_DECODED_BYTES,
        _ => SLACK * usual_bytes(group),
    };
    Arc::new(Meter::new(rows, limit, group.num_columns()))
}
