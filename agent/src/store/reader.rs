//! Adds up the entries of a file, and notes what could not be read.

use std::io::Read;
use std::ops::Range;

use zstd::stream::raw::{DParameter, Decoder, InBuffer, Operation, OutBuffer};

use super::codec::{Fault, Input, Stored};
use super::frame::{HEADER_BYTES, Header, kind};
use super::records::{Record, Records};
use super::{Error, Limit, MAX_FRAMES, MAX_REPORT_MEMORY, MAX_TOTAL};
use crate::model::{About, Entry, Period, Selection, Stack, Window};
use crate::units::plural;

/// A stream may look back 8 MiB.
const MAX_WINDOW_LOG: u32 = 23;
const MAX_DAMAGE_NOTES: usize = 4;

pub fn read(input: impl Read, selection: Selection) -> Result<Period, Error> {
    read_within(input, selection, MAX_REPORT_MEMORY)
}

pub(super) fn read_within(
    input: impl Read,
    selection: Selection,
    memory: u64,
) -> Result<Period, Error> {
    let mut records = Records::open(input)?;
    let mut period = Period::of(selection);
    let mut entries = Entries::default();
    let (mut unread, mut read_to) = (Vec::<Range<u64>>::new(), 0);
    let (mut missing, mut unweighed, mut ended) = (0, 0, false);
    while !ended && let Some(record) = records.next()? {
        let expected = entries.next_sequence;
        let entry = match entries.decode(&record)? {
            Decoded::Unreadable => continue,
            Decoded::OfLaterRelease => None,
            Decoded::Entry(entry) => Some(entry),
        };
        if record.offset > read_to {
            unread.push(read_to..record.offset);
        } else {
            missing += record.header.sequence - expected;
        }
        read_to = record.offset + (HEADER_BYTES + record.payload.len()) as u64;
        let Some(entry) = entry else { continue };
        ended = matches!(entry, Entry::End(_));
        unweighed += heap_bytes(&entry);
        period.add(entry);
        if unweighed > memory / 16 {
            unweighed = 0;
            if period.window.heap_bytes() + period.stacks.heap_bytes() > memory {
                return Err(Error::TooLarge(Limit::ReportMemory));
            }
        }
    }
    if period.timeline.is_empty() {
        return Err(Error::NothingWhole);
    }
    let ending = if !ended {
        Some("the file ends early: it was cut, or is still being written")
    } else {
        (!records.is_at_end()?).then_some("more follows the file's end, and was not read")
    };
    unread.extend((records.offset > read_to).then_some(read_to..records.offset));
    period.damage = describe(&unread, missing as usize);
    period.damage.extend(ending.map(String::from));
    Ok(period.finish())
}

fn heap_bytes(entry: &Entry) -> u64 {
    match entry {
        Entry::Window(window) => window.heap_bytes(),
        Entry::Stacks(stacks) => stacks.heap_bytes(),
        Entry::About(_) | Entry::Checks(_) | Entry::End(_) => 0,
    }
}

fn describe(unread: &[Range<u64>], missing: usize) -> Vec<String> {
    let (shown, rest) = unread.split_at(unread.len().min(MAX_DAMAGE_NOTES));
    let note =
        |bytes: &Range<u64>| format!("bytes {} to {} cannot be read", bytes.start, bytes.end);
    let rest = (!rest.is_empty()).then(|| format!("nor can {} more places", rest.len()));
    let missing =
        (missing > 0).then(|| plural(missing, "record is missing", "records are missing"));
    shown.iter().map(note).chain(rest).chain(missing).collect()
}

/// What one record leaves for the next.
#[derive(Default)]
struct Entries {
    stream: Option<Decoder<'static>>,
    next_sequence: u32,
    total: u128,
}

enum Decoded {
    Entry(Entry),
    OfLaterRelease,
    Unreadable,
}

impl Entries {
    fn decode(&mut self, record: &Record) -> Result<Decoded, Error> {
        let header = &record.header;
        // A copy of an earlier one would count twice.
        if header.sequence < self.next_sequence {
            return Ok(Decoded::Unreadable);
        }
        let Some(unpacked) = self.unpack(header, &record.payload) else {
            self.stream = None;
            return Ok(Decoded::Unreadable);
        };
        self.next_sequence = header.sequence.saturating_add(1);
        let mut input = Input::new(&unpacked);
        let entry = match entry(header, &mut input) {
            Ok(entry) => entry,
            Err(Fault::Malformed) => return Ok(Decoded::Unreadable),
            Err(Fault::Over(limit)) => return Err(Error::TooLarge(limit)),
        };
        self.total += input.total;
        if self.total > MAX_TOTAL {
            return Err(Error::TooLarge(Limit::Total));
        }
        Ok(entry.map_or(Decoded::OfLaterRelease, Decoded::Entry))
    }

    fn unpack(&mut self, header: &Header, payload: &[u8]) -> Option<Vec<u8>> {
        if header.begins_stream {
            let stream = self.stream.insert(Decoder::new().ok()?);
            (stream.set_parameter(DParameter::WindowLogMax(MAX_WINDOW_LOG))).ok()?;
        } else if header.sequence != self.next_sequence {
            return None;
        }
        let length = header.unpacked_bytes as usize;
        // With room for a byte too many, a call ends only when its input does.
        let mut unpacked = Vec::with_capacity(length + 1);
        let mut input = InBuffer::around(payload);
        let output = &mut OutBuffer::around(&mut unpacked);
        self.stream.as_mut()?.run(&mut input, output).ok()?;
        (input.pos() == payload.len() && unpacked.len() == length).then_some(unpacked)
    }
}

fn entry(header: &Header, input: &mut Input) -> Result<Option<Entry>, Fault> {
    let start = header.moment;
    Ok(Some(match header.kind {
        kind::ABOUT => Entry::About(About {
            start,
            ..Stored::take(input)?
        }),
        kind::WINDOW => {
            let window = Window {
                start,
                ..Stored::take(input)?
            };
            let page = window.host.page_bytes;
            if window.duration_ns == 0 || !page.is_power_of_two() || page > 1 << 20 {
                return Err(Fault::Malformed);
            }
            Entry::Window(Box::new(window))
        }
        kind::STACKS => {
            let stacks: Vec<Stack> = Stored::take(input)?;
            if (stacks.iter()).any(|stack| stack.user.len() + stack.kernel.len() > MAX_FRAMES) {
                return Err(Fault::Over(Limit::Frames));
            }
            Entry::Stacks(stacks)
        }
        kind::CHECKS => Entry::Checks(Stored::take(input)?),
        kind::END => Entry::End(start),
        _ => return Ok(None),
    }))
}
