//! The worker's side of the `write` scenario: it generates the data and writes the files.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::thread;

use anyhow::{Context, Result};
use pagestall_model::Name;
use pagestall_reader::Writer;

use super::protocol::{Measured, WriteTask};
use crate::trial::scan::checksum;

const PIECE: usize = 256 << 10;

/// Random bytes to write. Every page gets a unique number, so that storage cannot deduplicate them.
#[derive(Clone)]
pub struct Data(Vec<u8>);

impl Data {
    pub fn new() -> Self {
        let words = (0..PIECE as u64 / 8).map(|it| checksum::mix(it).to_le_bytes());
        Self(Vec::from_iter(words).into_flattened())
    }

    /// Calls `take` with the offset and the bytes of each piece of file number `file`.
    pub fn for_each_piece(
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

impl WriteTask {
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
            data.for_each_piece(index, self.bytes_each, |_, piece| Ok(writer.append(piece)?))?;
            let fallbacks = writer.fallbacks();
            writer.finish()?;
            return Ok(fallbacks);
        }
        let buffered = || -> Result<()> {
            let mut file = File::create(path)?;
            data.for_each_piece(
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
