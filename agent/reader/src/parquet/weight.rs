//! Estimates the memory that rows take once decoded (their *weight*), without decoding them.
//!
//! A page can expand without bound in three ways: a dictionary's long string is repeated, a
//! delta-encoded string repeats its predecessor, or a run of repetition levels makes a long list.
//! Each is a sequence of integers in the page, which the `parquet` crate decodes for us when it is
//! presented as the page of an INT32 column.

use std::sync::Arc;
use std::vec;

use bytes::Bytes;
use parquet::basic::{Encoding, Type as Physical};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::Int32Type;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor, Type};

/// How many values are looked at together.
const STEP: usize = 4096;

/// The weight of a whole column of a row group, as far as the footer tells it.
pub fn of_column(column: &ColumnChunkMetaData) -> u64 {
    let strings = column.unencoded_byte_array_data_bytes().unwrap_or(0);
    let slots = (column.num_values() as u64).saturating_mul(slot(column.column_descr()));
    match column.column_type() {
        Physical::BYTE_ARRAY => {
            slots.saturating_add(strings.max(column.uncompressed_size()) as u64)
        }
        _ => slots,
    }
}

/// The weight of one value or null, apart from a string's bytes.
fn slot(column: &ColumnDescriptor) -> u64 {
    let value = match column.physical_type() {
        Physical::FIXED_LEN_BYTE_ARRAY => column.type_length().max(8) as u64,
        _ => 8,
    };
    value + 8 * column.max_rep_level() as u64
}

/// Weighs the pages of one column of a row group.
pub struct Scale {
    pub column: ColumnDescPtr,
    /// Whether the column holds strings that may be too large to ignore.
    has_strings: bool,
    /// The length of each entry of the dictionary, as a dictionary of integers.
    lengths: Vec<u8>,
    longest: u64,
}

impl Scale {
    /// Strings are ignored if the footer says that they take at most `negligible` bytes in all.
    pub fn new(column: &ColumnChunkMetaData, negligible: u64) -> Self {
        let stated = column.unencoded_byte_array_data_bytes();
        Self {
            column: column.column_descr_ptr(),
            has_strings: column.column_type() == Physical::BYTE_ARRAY
                && stated.is_none_or(|it| it as u64 > negligible),
            lengths: Vec::new(),
            longest: 0,
        }
    }

    /// The most that a batch of `rows` rows takes from `page`, within a factor of two. A quick upper
    /// bound serves instead if it is at most `room`.
    pub fn weigh(&mut self, page: &Page, rows: u64, room: u64) -> u64 {
        if page.is_dictionary_page() {
            self.note_dictionary(page);
            return 0;
        }
        let (count, stored) = (u64::from(page.num_values()), page.buffer().len() as u64);
        // Bytes that are in the page count by their mean, which is wrong by less than the page.
        let each = slot(&self.column) + u64::from(self.has_strings) * stored / count.max(1);
        let repeated = match page.encoding() {
            Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY => self.longest,
            // For these, pyarrow's footer counts only the bytes that are not repeated.
            Encoding::DELTA_BYTE_ARRAY if self.column.physical_type() == Physical::BYTE_ARRAY => {
                self.longest_prefix(page).unwrap_or(stored)
            }
            _ => 0,
        };
        let is_flat = self.column.max_rep_level() == 0;
        let values = if is_flat { count.min(rows) } else { count };
        let bound = values.saturating_mul(each + repeated);
        if bound <= room || is_flat && repeated == 0 {
            return bound;
        }
        let heaviest = self.heaviest(page, rows, each, repeated > 0);
        heaviest.unwrap_or(bound)
    }

    fn note_dictionary(&mut self, page: &Page) {
        let mut rest = if self.has_strings {
            &page.buffer()[..]
        } else {
            &[]
        };
        while let Some((length, after)) = rest.split_first_chunk()
            && let Some(after) = after.get(u32::from_le_bytes(*length) as usize..)
        {
            self.lengths.extend(length);
            self.longest = self.longest.max(u32::from_le_bytes(*length).into());
            rest = after;
        }
    }

    /// The most that a string of a delta-encoded page repeats of its predecessor.
    fn longest_prefix(&self, page: &Page) -> Option<u64> {
        let mut page = page.clone();
        if self.column.max_rep_level() > 0 {
            take_levels(&mut page, Levels::Repetition)?;
        }
        if self.column.max_def_level() > 0 {
            take_levels(&mut page, Levels::Definition)?;
        }
        // The prefixes' header is a list of variable-length integers. The third is their number.
        let digits = page.buffer().split_inclusive(|&it| it < 0x80).nth(2)?;
        let count = (digits.iter()).rfold(0, |count, it| count << 7 | usize::from(it & 0x7f));
        let count = count.min(page.num_values() as usize);
        let (mut prefixes, mut longest) = (Integers::repeated_bytes(page, &[], 0)?, 0);
        for step in steps(count) {
            prefixes.read(step)?;
            longest = (prefixes.values.iter()).fold(longest, |most, &it| most.max(it as u32));
        }
        Some(longest.into())
    }

    /// Cuts `page` into blocks of `rows` rows, and returns the weight of the heaviest. It is `None`
    /// for a damaged page, and for the obsolete encoding of levels, which cannot expand much.
    fn heaviest(&self, page: &Page, rows: u64, each: u64, repeats: bool) -> Option<u64> {
        let (mut levels, mut strings) = (Integers::default(), Integers::default());
        let (mut page, most_level) = (page.clone(), self.column.max_rep_level());
        if most_level > 0 {
            levels = Integers::levels(
                &take_levels(&mut page, Levels::Repetition)?,
                page.num_values(),
                most_level,
            )?;
        }
        let (count, defined) = (page.num_values() as usize, self.column.max_def_level());
        if repeats {
            strings = Integers::repeated_bytes(page, &self.lengths, defined)?;
        }
        let (mut heaviest, mut weight, mut begun) = (0, 0_u64, 0);
        for step in steps(count) {
            levels.read(step)?;
            strings.read(step)?;
            let mut lengths = strings.values.iter();
            for at in 0..step {
                if levels.values.get(at).is_none_or(|&level| level == 0) {
                    if begun == rows {
                        (weight, begun) = (0, 0);
                    }
                    begun += 1;
                }
                let length = match strings.definitions.get(at) {
                    Some(&level) if level != defined => 0,
                    _ => lengths.next().map_or(0, |&it| it as u32),
                };
                weight = weight.saturating_add(each + u64::from(length));
                heaviest = weight.max(heaviest);
            }
        }
        Some(heaviest)
    }
}

fn steps(count: usize) -> impl Iterator<Item = usize> {
    (0..count).step_by(STEP).map(move |at| STEP.min(count - at))
}

/// The two kinds of levels, in the order in which they precede a page's values.
#[derive(Clone, Copy)]
enum Levels {
    Repetition,
    Definition,
}

/// Removes run-length encoded levels from the start of a data page.
fn take_levels(page: &mut Page, kind: Levels) -> Option<Bytes> {
    use Levels::*;
    use Page::{DataPage, DataPageV2};
    let (buf, start, length) = match (page, kind) {
        (
            DataPage {
                buf,
                rep_level_encoding: Encoding::RLE,
                ..
            },
            Repetition,
        )
        | (
            DataPage {
                buf,
                def_level_encoding: Encoding::RLE,
                ..
            },
            Definition,
        ) => {
            let length = u32::from_le_bytes(*buf.first_chunk()?);
            (buf, 4, length)
        }
        (
            DataPageV2 {
                buf,
                rep_levels_byte_len: length,
                ..
            },
            Repetition,
        )
        | (
            DataPageV2 {
                buf,
                def_levels_byte_len: length,
                ..
            },
            Definition,
        ) => (buf, 0, std::mem::take(length)),
        _ => return None,
    };
    let end = start + length as usize;
    (end <= buf.len()).then(|| buf.split_to(end).slice(start..))
}

/// A sequence of integers in a page, read a step at a time. By default it is empty.
#[derive(Default)]
struct Integers {
    reader: Option<ColumnReaderImpl<Int32Type>>,
    definitions: Vec<i16>,
    values: Vec<i32>,
}

impl Integers {
    /// Repetition levels. They are encoded as a dictionary's keys are, less the width in front.
    fn levels(encoded: &[u8], count: u32, most: i16) -> Option<Self> {
        let identity = (0..=i32::from(most)).flat_map(i32::to_le_bytes);
        let page = Page::DataPage {
            buf: [&[most.ilog2() as u8 + 1], encoded].concat().into(),
            num_values: count,
            encoding: Encoding::RLE_DICTIONARY,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        Self::new(identity.collect(), page, 0)
    }

    /// For each string of `page`, the bytes that it takes from the dictionary with these `lengths`,
    /// or from its predecessor. A delta-encoded page begins with the latter.
    fn repeated_bytes(mut page: Page, lengths: &[u8], defined: i16) -> Option<Self> {
        if let Page::DataPage { encoding, .. } | Page::DataPageV2 { encoding, .. } = &mut page
            && *encoding == Encoding::DELTA_BYTE_ARRAY
        {
            *encoding = Encoding::DELTA_BINARY_PACKED;
            return Self::new(Vec::new(), page, defined);
        }
        Self::new(lengths.to_vec(), page, defined)
    }

    fn new(dictionary: Vec<u8>, page: Page, defined: i16) -> Option<Self> {
        let dictionary = Page::DictionaryPage {
            num_values: (dictionary.len() / 4) as u32,
            buf: dictionary.into(),
            encoding: Encoding::PLAIN,
            is_sorted: false,
        };
        let integer = Type::primitive_type_builder("", Physical::INT32).build();
        let column = ColumnDescriptor::new(Arc::new(integer.ok()?), defined, 0, "".into());
        let pages = Box::new(Listed(vec![dictionary, page].into_iter()));
        Some(Self {
            reader: Some(ColumnReaderImpl::new(Arc::new(column), pages)),
            ..Self::default()
        })
    }

    fn read(&mut self, count: usize) -> Option<()> {
        self.definitions.clear();
        self.values.clear();
        if let Some(reader) = &mut self.reader {
            let definitions = Some(&mut self.definitions);
            (reader.read_records(count, definitions, None, &mut self.values)).ok()?;
        }
        Some(())
    }
}

/// Pages in memory.
struct Listed(vec::IntoIter<Page>);

impl Iterator for Listed {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next().map(Ok)
    }
}

impl PageReader for Listed {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        self.next().transpose()
    }

    /// Only a reader of lists, or one that skips rows, looks ahead.
    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        Err(ParquetError::NYI("looking ahead".into()))
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.get_next_page().map(drop)
    }
}
