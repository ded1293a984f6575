//! Finds the intact records in a stream of bytes, skipping whatever lies between them.

use std::io::Read;

use infer::archive;

use super::Error;
use super::frame::{self, HEADER_BYTES, Header, VERSION};
use super::limits::{Limit, MAX_RECORD_BYTES};

/// A file with no header within this many bytes of its start is not a saved file.
const SEARCHED_BYTES: u64 = 1 << 20;
const READ_BYTES: usize = 64 << 10;
/// Archives and compressed files, by their usual extension.
pub const PACKED: [(&str, infer::Matcher); 11] = [
    ("tar", archive::is_tar),
    ("gz", archive::is_gz),
    ("xz", archive::is_xz),
    ("zst", archive::is_zst),
    ("zip", archive::is_zip),
    ("bz2", archive::is_bz2),
    ("lz4", archive::is_lz4),
    ("lz", archive::is_lz),
    ("7z", archive::is_7z),
    ("rar", archive::is_rar),
    ("cpio", archive::is_cpio),
];

pub struct Record {
    pub offset: u64,
    pub header: Header,
    pub payload: Vec<u8>,
}

pub struct Records<R> {
    input: R,
    buffer: Vec<u8>,
    /// How much of the buffer has been passed.
    used: usize,
    /// How much of the file has been passed.
    pub offset: u64,
    /// The bytes checksummed in payloads that proved damaged. Those are searched for headers, so a
    /// crafted file could otherwise take quadratic time.
    checked_in_vain: u64,
}

impl<R: Read> Records<R> {
    /// Fails unless the file is of our kind, in a format that we know.
    pub fn open(input: R) -> Result<Self, Error> {
        let mut records = Self {
            input,
            buffer: Vec::new(),
            used: 0,
            offset: 0,
            checked_in_vain: 0,
        };
        let start = records.peek(SEARCHED_BYTES as usize)?;
        // An archive may hold our records as they are, and would pass for a damaged file.
        if let Some(kind) = packing(start) {
            return Err(Error::Packed(kind));
        }
        if (0..start.len()).any(|at| Header::parse(&start[at..]).is_some()) {
            return Ok(records);
        }
        Err(match frame::version(start) {
            Some(version) if version > VERSION => Error::Newer(version),
            _ if start.is_empty() => Error::Empty,
            _ if frame::MARKER.iter().zip(start).all(|(a, b)| a == b) => Error::NothingWhole,
            _ => Error::OtherKind(other_kind(start)),
        })
    }

    pub fn next(&mut self) -> Result<Option<Record>, Error> {
        loop {
            let bytes = self.peek(HEADER_BYTES)?;
            if bytes.is_empty() {
                return Ok(None);
            }
            if let Some(header) = Header::parse(bytes)
                && let Some(payload) = self.payload(&header)?
            {
                let offset = self.offset;
                self.pass(HEADER_BYTES + payload.len());
                return Ok(Some(Record {
                    offset,
                    header,
                    payload,
                }));
            }
            self.pass(1);
        }
    }

    pub fn is_at_end(&mut self) -> Result<bool, Error> {
        Ok(self.peek(1)?.is_empty())
    }

    /// `None` if it is cut or damaged.
    fn payload(&mut self, header: &Header) -> Result<Option<Vec<u8>>, Error> {
        if header.version > VERSION {
            return Err(Error::Newer(header.version));
        }
        if header.stored_bytes.max(header.unpacked_bytes) > MAX_RECORD_BYTES {
            return Err(Error::TooLarge(Limit::RecordBytes));
        }
        if self.checked_in_vain > 4 * (self.offset + u64::from(MAX_RECORD_BYTES)) {
            return Err(Error::TooLarge(Limit::Damage));
        }
        let length = HEADER_BYTES + header.stored_bytes as usize;
        let Some(payload) = self.peek(length)?.get(HEADER_BYTES..length) else {
            return Ok(None);
        };
        if crc32fast::hash(payload) == header.checksum {
            return Ok(Some(payload.to_vec()));
        }
        self.checked_in_vain += length as u64;
        Ok(None)
    }

    /// The next `length` bytes, or as many as are left.
    fn peek(&mut self, length: usize) -> Result<&[u8], Error> {
        let lacking = length.saturating_sub(self.buffer.len() - self.used);
        if lacking > 0 {
            // Compact only when half is used, or searching a long payload would copy it repeatedly.
            if self.used >= self.buffer.len() / 2 {
                self.buffer.drain(..std::mem::take(&mut self.used));
            }
            let mut more = self.input.by_ref().take(lacking.max(READ_BYTES) as u64);
            more.read_to_end(&mut self.buffer)?;
        }
        let rest = &self.buffer[self.used..];
        Ok(&rest[..length.min(rest.len())])
    }

    fn pass(&mut self, length: usize) {
        self.used += length;
        self.offset += length as u64;
    }
}

/// The kind of archive or compressed file that begins with `start`, if it is one.
fn packing(start: &[u8]) -> Option<&'static str> {
    let start = &start[..start.len().min(READ_BYTES)];
    let (kind, _) = PACKED.iter().find(|(_, fits)| fits(start))?;
    (!start.starts_with(&frame::MARKER)).then_some(kind)
}

/// Recognises the kinds of file that are often given by mistake, and says what to do about each.
fn other_kind(start: &[u8]) -> &'static str {
    let text = start.strip_prefix(b"\xef\xbb\xbf").unwrap_or(start);
    match text.trim_ascii_start() {
        [b'{' | b'<', ..] | [b'V', b'e', b'r', b'd', b'i', b'c', b't', ..] => {
            "it looks like a finished report, which cannot be read back; save the measurements with \
             `pagestall attribute --save FILE`"
        }
        _ if start
            .windows(5)
            .take(16)
            .any(|part| *part == frame::MARKER[1..6]) =>
        {
            "it was corrupted by a text-mode transfer; copy it again as binary"
        }
        _ => "it is not a saved file; make one with `pagestall attribute --save FILE`",
    }
}
