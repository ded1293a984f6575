use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::arena::Lease;
use super::mapping::Mapping;

/// Byte ranges of one file that are wanted in memory at the same time.
///
/// Make one from a range, or collect it from several. They may be empty, overlap and come in any
/// order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    pub(super) parts: Vec<Part>,
}

/// A wanted range, and where it lies in its chunk once that is known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Part {
    pub range: Range<u64>,
    pub at: usize,
}

impl Part {
    pub fn len(&self) -> usize {
        (self.range.end - self.range.start) as usize
    }
}

impl Request {
    /// The ranges, in the order given.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.parts.iter().map(|part| part.range.clone())
    }
}

impl From<Range<u64>> for Request {
    fn from(range: Range<u64>) -> Self {
        std::iter::once(range).collect()
    }
}

impl FromIterator<Range<u64>> for Request {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Self {
        let parts = ranges.into_iter().map(|range| Part { range, at: 0 });
        Self {
            parts: parts.collect(),
        }
    }
}

/// The bytes of one [`Request`]. Dropping it returns its memory to the reader's window; small
/// requests that were read together return theirs when the last is dropped.
///
/// A part's address has the alignment of its file offset, up to 64 bytes.
pub struct Chunk {
    pub(super) memory: Memory,
    pub(crate) parts: Vec<Part>,
}

pub(super) enum Memory {
    Leased(Lease),
    Mapped(Arc<Mapping>),
    /// Memory that is shared with the chunks of joined requests, or with a cache.
    Shared(Arc<Memory>),
}

impl Memory {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Leased(lease) => lease.bytes(),
            Self::Mapped(mapping) => mapping.bytes(),
            Self::Shared(memory) => memory.bytes(),
        }
    }
}

impl AsRef<[u8]> for Memory {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

impl Chunk {
    /// Each range's file offset and bytes, in the request's order.
    pub fn parts(&self) -> impl ExactSizeIterator<Item = (u64, &[u8])> {
        let memory = self.memory();
        let parts = self.parts.iter();
        parts.map(move |part| (part.range.start, &memory[part.at..][..part.len()]))
    }

    /// Each range's bytes, in the request's order, with no copy. The memory is returned when the
    /// last of them is dropped.
    pub fn into_bytes(self) -> Vec<Bytes> {
        let memory = Bytes::from_owner(self.memory);
        let parts = self.parts.iter();
        Vec::from_iter(parts.map(|part| memory.slice(part.at..part.at + part.len())))
    }

    /// What [`Part::at`] indexes. Its address stays the same when the chunk moves.
    pub(crate) fn memory(&self) -> &[u8] {
        self.memory.bytes()
    }
}

impl fmt::Debug for Chunk {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let ranges = self.parts.iter().map(|part| &part.range);
        f.debug_list().entries(ranges).finish()
    }
}
