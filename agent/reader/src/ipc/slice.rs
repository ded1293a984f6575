//! Cuts a large batch by rows, so that a file written as one batch still fits a small window.

use arrow_ipc::FieldNode;
use arrow_schema::{DataType, Fields};

use super::layout::Layout;

const LARGE_BYTES: u64 = 4 << 20;
const SLICE_BYTES: u64 = 2 << 20;
/// Slices start at multiples of this, which keeps bitmaps aligned and reads worth their cost.
const ROW_STEP: u64 = 4096;

/// The slices of `batch`, or itself if it is small or cannot be cut without reading it.
pub fn split(batch: Layout, fields: &Fields) -> Vec<Layout> {
    let rows = batch.rows as u64;
    let large = batch.codec.is_none() && batch.bytes() > LARGE_BYTES;
    let Some(bits) = large.then(|| bits_per_row(&batch, fields)).flatten() else {
        return vec![batch];
    };
    let step = SLICE_BYTES * 8 / bits.iter().sum::<u64>().max(1);
    let step = (step - step % ROW_STEP).max(ROW_STEP);
    if step >= rows {
        return vec![batch];
    }
    let slice = |first: u64| {
        let end = rows.min(first + step);
        let mut slice = batch.clone();
        (slice.rows, slice.is_slice) = ((end - first) as i64, true);
        slice.arrays.nodes.fill(FieldNode::new(slice.rows, 0));
        for (range, bits) in slice.arrays.buffers.iter_mut().zip(&bits) {
            *range = range.start + first * bits / 8..range.start + (end * bits).div_ceil(8);
        }
        slice
    };
    (0..rows).step_by(step as usize).map(slice).collect()
}

/// The bits per row of each buffer, if every column is a bitmap and fixed-width values that are
/// long enough for all rows.
fn bits_per_row(batch: &Layout, fields: &Fields) -> Option<Vec<u64>> {
    let mut bits = Vec::new();
    for (field, node) in fields.iter().zip(&batch.arrays.nodes) {
        let value = match field.data_type() {
            _ if node.length() != batch.rows => return None,
            DataType::Boolean => 1,
            DataType::FixedSizeBinary(len) => 8 * *len as u64,
            DataType::Dictionary(key, _) => 8 * key.primitive_width()? as u64,
            other => 8 * other.primitive_width()? as u64,
        };
        bits.extend([u64::from(node.null_count() > 0), value]);
    }
    for (range, bits) in batch.arrays.buffers.iter().zip(&bits) {
        if bits.checked_mul(batch.rows as u64)?.div_ceil(8) > range.end - range.start {
            return None;
        }
    }
    Some(bits)
}
