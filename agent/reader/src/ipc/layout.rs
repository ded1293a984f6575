//! One batch's header, checked and cut down to the chosen columns.

use std::ops::Range;

use arrow_ipc::{CompressionType, FieldNode, MetadataVersion};
use arrow_schema::{DataType, Fields, UnionMode};

use super::footer::within;
use super::{MAX_DECODED_BYTES, MAX_VALUES, Problem, fields};
use crate::Request;

/// Arrays in depth-first order, as a header lists them.
#[derive(Clone, Default)]
pub struct Arrays {
    pub nodes: Vec<FieldNode>,
    /// The buffers' ranges in the file.
    pub buffers: Vec<Range<u64>>,
    /// For each of `buffers`, the size of its items. They must be whole.
    pub widths: Vec<u8>,
    /// The number of data buffers of each view array.
    pub variadic: Vec<i64>,
}

#[derive(Clone)]
pub struct Layout {
    pub rows: i64,
    pub version: MetadataVersion,
    pub codec: Option<CompressionType>,
    pub arrays: Arrays,
    /// Part of a larger batch, so its null counts are not known until it is read.
    pub is_slice: bool,
}

impl Layout {
    pub fn new(
        header: arrow_ipc::RecordBatch,
        version: MetadataVersion,
        body: &Range<u64>,
        fields: &Fields,
        chosen: &[usize],
    ) -> Result<Self, Problem> {
        check_count(header.length())?;
        let mut walk = Walk {
            nodes: &mut header.nodes().into_iter().flatten(),
            buffers: &mut header.buffers().into_iter().flatten(),
            variadic: &mut header.variadicBufferCounts().into_iter().flatten(),
            version,
            body,
        };
        let mut columns = vec![Arrays::default(); fields.len()];
        for (field, column) in fields.iter().zip(&mut columns) {
            walk.array(field.data_type(), column)?;
        }
        let mut arrays = Arrays::default();
        for &index in chosen {
            let column = &mut columns[index];
            arrays.nodes.append(&mut column.nodes);
            arrays.buffers.append(&mut column.buffers);
            arrays.widths.append(&mut column.widths);
            arrays.variadic.append(&mut column.variadic);
        }
        let layout = Self {
            rows: header.length(),
            version,
            codec: header.compression().map(|compression| compression.codec()),
            arrays,
            is_slice: false,
        };
        if layout.bytes() > body.end - body.start {
            return Err(Problem::unsupported("a batch's buffers overlap"));
        }
        Ok(layout)
    }

    /// Its size in the file.
    pub fn bytes(&self) -> u64 {
        let lengths = self.arrays.buffers.iter().map(|r| r.end - r.start);
        lengths.fold(0, u64::saturating_add)
    }

    pub fn check_size(&self) -> Result<(), Problem> {
        Problem::check_limit("bytes in a batch", self.bytes(), MAX_DECODED_BYTES)
    }

    pub fn request(&self) -> Request {
        self.arrays.buffers.iter().cloned().collect()
    }
}

fn check_count(count: i64) -> Result<(), Problem> {
    let count = u64::try_from(count).map_err(|_| Problem::corrupt("a length is negative"))?;
    Problem::check_limit("values in an array", count, MAX_VALUES)
}

fn mismatch() -> Problem {
    Problem::corrupt("a batch does not match the schema")
}

/// Assigns the nodes and buffers that a header lists to the schema's arrays.
struct Walk<'a> {
    nodes: &'a mut dyn Iterator<Item = &'a FieldNode>,
    buffers: &'a mut dyn Iterator<Item = &'a arrow_ipc::Buffer>,
    variadic: &'a mut dyn Iterator<Item = i64>,
    version: MetadataVersion,
    body: &'a Range<u64>,
}

impl Walk<'_> {
    fn array(&mut self, data_type: &DataType, out: &mut Arrays) -> Result<(), Problem> {
        use DataType::*;
        let node = *self.nodes.next().ok_or_else(mismatch)?;
        check_count(node.length())?;
        if !(0..=node.length()).contains(&node.null_count()) {
            return Err(Problem::corrupt("an array has more nulls than values"));
        }
        out.nodes.push(node);

        let has_validity = match data_type {
            Null | RunEndEncoded(..) => false,
            Union(..) => self.version < MetadataVersion::V5,
            _ => true,
        };
        if has_validity {
            // Some writers store a validity bitmap even without nulls. It need not be read.
            self.buffer(1, node.null_count() > 0, out)?;
        }
        let item = |data_type: &DataType| data_type.primitive_width().unwrap_or(1) as u8;
        let widths: &[u8] = match data_type {
            Null | RunEndEncoded(..) | Struct(_) | FixedSizeList(..) => &[],
            Utf8 | Binary => &[4, 1],
            LargeUtf8 | LargeBinary => &[8, 1],
            Utf8View | BinaryView => &[16],
            List(_) | Map(..) => &[4],
            LargeList(_) => &[8],
            ListView(_) => &[4, 4],
            LargeListView(_) => &[8, 8],
            Union(_, UnionMode::Dense) => &[1, 4],
            Dictionary(key, _) => &[item(key)],
            other => &[item(other)],
        };
        for &width in widths {
            self.buffer(width, true, out)?;
        }
        match data_type {
            Utf8View | BinaryView => {
                let count = self.variadic.next().ok_or_else(mismatch)?;
                out.variadic.push(count);
                (0..count).try_for_each(|_| self.buffer(1, true, out))?;
            }
            // This is the only buffer that arrow does not realign.
            Union(_, UnionMode::Dense) if out.buffers.last().is_some_and(|r| r.start % 4 != 0) => {
                return Err(Problem::corrupt("a union's offsets are misaligned"));
            }
            _ => {}
        }
        let mut children = fields::children(data_type).into_iter();
        children.try_for_each(|child| self.array(child.data_type(), out))
    }

    fn buffer(&mut self, width: u8, wanted: bool, out: &mut Arrays) -> Result<(), Problem> {
        let buffer = self.buffers.next().ok_or_else(mismatch)?;
        let range = if wanted && buffer.length() != 0 {
            within(self.body, buffer.offset(), buffer.length())
                .ok_or_else(|| Problem::corrupt("a buffer lies outside its batch"))?
        } else {
            0..0
        };
        out.buffers.push(range);
        out.widths.push(width);
        Ok(())
    }
}
