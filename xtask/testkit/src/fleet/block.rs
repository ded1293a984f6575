//! Writes a block of Prometheus's database, in which many series can share the same samples.
//!
//! That takes seconds for a fleet's hour, where promtool would have to parse every sample.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::Path;

use serde_json::json;

use super::chunk::{self, uvarint, varint};

/// The value by which Prometheus knows that a series has ended.
const STALE: f64 = f64::from_bits(0x7ff0_0000_0000_0002);
const SAMPLES_PER_CHUNK: usize = 120;
const ULID: &str = "01000000000000000000000000";

/// A value every `step` seconds from `start` on, where the series is present.
pub struct Samples {
    pub start: i64,
    pub step: i64,
    pub values: Vec<Option<f64>>,
}

/// Samples that are in the block.
#[derive(Clone, Copy)]
pub struct Stored(usize);

pub struct Block {
    chunks: Vec<u8>,
    /// How the index refers to the chunks of each [`Stored`].
    references: Vec<Vec<u8>>,
    symbols: HashMap<String, u32>,
    series: Vec<(Vec<[u32; 2]>, Stored)>,
}

impl Block {
    pub fn new() -> Self {
        Self {
            chunks: vec![0x85, 0xbd, 0x40, 0xdd, 1, 0, 0, 0],
            references: Vec::new(),
            symbols: HashMap::new(),
            series: Vec::new(),
        }
    }

    pub fn store(&mut self, samples: &Samples) -> Stored {
        let mut points = Vec::new();
        for (index, value) in samples.values.iter().enumerate() {
            let has_ended = index > 0 && samples.values[index - 1].is_some();
            let value = value.or(has_ended.then_some(STALE));
            points.extend(value.map(|it| (index as i64, it)));
        }
        let runs = points.chunk_by(|a, b| a.0 + 1 == b.0);
        let chunks = Vec::from_iter(runs.flat_map(|run| run.chunks(SAMPLES_PER_CHUNK)));

        let (mut references, mut previous) = (Vec::new(), None);
        uvarint(&mut references, chunks.len() as u64);
        let time = |index| (samples.start + index * samples.step) * 1000;
        for points in chunks {
            let (first, last) = (time(points[0].0), time(points[points.len() - 1].0));
            let offset = self.chunks.len() as i64;
            match previous.replace((last, offset)) {
                None => {
                    varint(&mut references, first);
                    uvarint(&mut references, (last - first) as u64);
                    uvarint(&mut references, offset as u64);
                }
                Some((ended, before)) => {
                    uvarint(&mut references, (first - ended) as u64);
                    uvarint(&mut references, (last - first) as u64);
                    varint(&mut references, offset - before);
                }
            }
            let values = Vec::from_iter(points.iter().map(|it| it.1));
            let data = chunk::encode(first, samples.step * 1000, &values);
            uvarint(&mut self.chunks, data.len() as u64);
            // 1 is the XOR encoding.
            checksummed(&mut self.chunks, &[&[1], &data[..]].concat());
        }
        self.references.push(references);
        Stored(self.references.len() - 1)
    }

    pub fn symbol(&mut self, text: &str) -> u32 {
        let next = self.symbols.len() as u32;
        *self.symbols.entry(text.to_owned()).or_insert(next)
    }

    /// `labels` are pairs of symbols.
    pub fn add(&mut self, labels: Vec<[u32; 2]>, samples: Stored) {
        self.series.push((labels, samples));
    }

    /// The times are those of the first and the last sample, in seconds.
    pub fn write(self, database: &Path, start: i64, end: i64) {
        let folder = database.join(ULID);
        fs::create_dir_all(folder.join("chunks")).unwrap();
        let meta = json!({
            "version": 1,
            "ulid": ULID,
            "minTime": start * 1000,
            "maxTime": end * 1000 + 1,
            "compaction": {"level": 1, "sources": [ULID]},
        });
        fs::write(folder.join("meta.json"), meta.to_string()).unwrap();
        fs::write(folder.join("chunks/000001"), &self.chunks).unwrap();
        fs::write(folder.join("index"), self.index()).unwrap();
    }

    fn index(mut self) -> Vec<u8> {
        let symbols = self.sort();
        let mut index = vec![0xba, 0xaa, 0xd7, 0x00, 2];
        let mut table = Vec::new();
        symbols.iter().for_each(|it| string(&mut table, it));
        let symbols_at = section(&mut index, symbols.len(), &table);

        let series_at = index.len() as u64;
        // The list of all series goes by an empty name and value, which sort first.
        let mut postings = BTreeMap::<[u32; 2], Vec<u8>>::new();
        for (labels, Stored(samples)) in &self.series {
            index.resize(index.len().next_multiple_of(16), 0);
            let id = (index.len() as u32 / 16).to_be_bytes();
            for label in labels.iter().chain([&[0, 0]]) {
                postings.entry(*label).or_default().extend(id);
            }
            let mut entry = vec![labels.len() as u8];
            for symbol in labels.as_flattened() {
                uvarint(&mut entry, (*symbol).into());
            }
            entry.extend(&self.references[*samples]);
            uvarint(&mut index, entry.len() as u64);
            checksummed(&mut index, &entry);
        }

        index.resize(index.len().next_multiple_of(4), 0);
        let (postings_at, mut table) = (index.len() as u64, Vec::new());
        for (label, ids) in &postings {
            table.push(2);
            for symbol in label {
                string(&mut table, &symbols[*symbol as usize]);
            }
            uvarint(&mut table, section(&mut index, ids.len() / 4, ids));
        }
        let table_at = section(&mut index, postings.len(), &table);
        // Prometheus no longer reads the two sections on labels.
        let contents = [symbols_at, series_at, 0, 0, postings_at, table_at];
        checksummed(&mut index, contents.map(u64::to_be_bytes).as_flattened());
        index
    }

    /// Renumbers the symbols in their order, returns them, and sorts the series by them.
    fn sort(&mut self) -> Vec<String> {
        self.symbol("");
        let symbols = BTreeMap::from_iter(self.symbols.drain());
        let mut ranks = vec![0; symbols.len()];
        for (rank, symbol) in symbols.values().enumerate() {
            ranks[*symbol as usize] = rank as u32;
        }
        for (labels, _) in &mut self.series {
            for symbol in labels.as_flattened_mut() {
                *symbol = ranks[*symbol as usize];
            }
            labels.sort_unstable();
        }
        self.series.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        symbols.into_keys().collect()
    }
}

fn string(out: &mut Vec<u8>, text: &str) {
    uvarint(out, text.len() as u64);
    out.extend(text.as_bytes());
}

/// Appends `count` entries, and returns where they are.
fn section(out: &mut Vec<u8>, count: usize, entries: &[u8]) -> u64 {
    let start = out.len() as u64;
    out.extend((entries.len() as u32 + 4).to_be_bytes());
    checksummed(out, &[&(count as u32).to_be_bytes(), entries].concat());
    start
}

/// Appends `bytes` and their CRC-32C.
fn checksummed(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend(bytes);
    out.extend(crc32c::crc32c(bytes).to_be_bytes());
}
