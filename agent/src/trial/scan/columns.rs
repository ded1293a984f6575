//! The query that a scan runs: the null count and the sum of each column.

use std::collections::{HashMap, HashSet};

use pagestall_reader::ipc::arrow_array::cast::AsArray;
use pagestall_reader::ipc::arrow_array::types::*;
use pagestall_reader::ipc::arrow_array::{Array, ArrowPrimitiveType};
use pagestall_reader::ipc::arrow_schema::{DataType, Schema};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sum {
    Integer(i128),
    Float(f64),
}

impl Sum {
    fn as_float(self) -> f64 {
        match self {
            Self::Integer(sum) => sum as f64,
            Self::Float(sum) => sum,
        }
    }

    /// Handles mixed types, since two files may have columns of one name and different types.
    fn plus(self, other: Self) -> Self {
        use Sum::*;
        match (self, other) {
            (Integer(a), Integer(b)) => Integer(a + b),
            (a, b) => Float(a.as_float() + b.as_float()),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Totals {
    pub nulls: u64,
    /// `None` unless the column holds integers or floats.
    pub sum: Option<Sum>,
}

impl Totals {
    /// The totals of a column without rows.
    pub fn empty(data_type: &DataType) -> Self {
        let sum = if data_type.is_integer() {
            Some(Sum::Integer(0))
        } else {
            data_type.is_floating().then_some(Sum::Float(0.0))
        };
        Self { nulls: 0, sum }
    }

    pub fn of(array: &dyn Array) -> Self {
        let sum = match array.data_type() {
            DataType::Int8 => Some(narrow::<Int8Type>(array)),
            DataType::Int16 => Some(narrow::<Int16Type>(array)),
            DataType::Int32 => Some(narrow::<Int32Type>(array)),
            DataType::Int64 => Some(wide::<Int64Type>(array, |it| it as u64, 1 << 63)),
            DataType::UInt8 => Some(narrow::<UInt8Type>(array)),
            DataType::UInt16 => Some(narrow::<UInt16Type>(array)),
            DataType::UInt32 => Some(narrow::<UInt32Type>(array)),
            DataType::UInt64 => Some(wide::<UInt64Type>(array, |it| it, 0)),
            DataType::Float16 => Some(float::<Float16Type>(array)),
            DataType::Float32 => Some(float::<Float32Type>(array)),
            DataType::Float64 => Some(float::<Float64Type>(array)),
            _ => None,
        };
        // Dictionaries, runs and unions keep nulls among their values.
        let nulls = array.logical_null_count() as u64;
        Self { nulls, sum }
    }

    pub fn add(&mut self, other: Self) {
        self.nulls = self.nulls.saturating_add(other.nulls);
        self.sum = self.sum.zip(other.sum).map(|(a, b)| a.plus(b));
    }
}

/// The columns' names, made unique by adding `#2`, `#3`… to repeats. A number is skipped if another
/// column already has the resulting name.
pub fn distinct_names(schema: &Schema) -> Vec<String> {
    let own: HashSet<_> = schema.fields().iter().map(|field| field.name()).collect();
    let mut last = HashMap::new();
    let names = schema.fields().iter().map(|field| {
        let number = last.entry(field.name()).or_insert(0);
        loop {
            *number += 1;
            match format!("{}#{number}", field.name()) {
                _ if *number == 1 => break field.name().clone(),
                name if !own.contains(&name) => break name,
                _ => {}
            }
        }
    });
    names.collect()
}

/// Folds each run of values that are not null.
fn fold<T: ArrowPrimitiveType, S: Default>(
    array: &dyn Array,
    add: impl Fn(S, &[T::Native]) -> S,
) -> S {
    let values = array.as_primitive::<T>().values();
    match array.nulls() {
        None => add(S::default(), values),
        Some(nulls) => (nulls.valid_slices()).fold(S::default(), |sum, (start, end)| {
            add(sum, &values[start..end])
        }),
    }
}

/// The most values that are added in 64 bits. Neither 32-bit values nor halves can overflow in it.
const BLOCK: usize = 1 << 30;

fn narrow<T: ArrowPrimitiveType<Native: Into<i64>>>(array: &dyn Array) -> Sum {
    Sum::Integer(fold::<T, i128>(array, |sum, run| {
        let blocks = run.chunks(BLOCK);
        blocks.fold(sum, |sum, it| {
            sum + i128::from(lanes(it, i64::wrapping_add))
        })
    }))
}

/// The exact sum of 64-bit integers. `bias` is what must be added to one to make it unsigned.
fn wide<T: ArrowPrimitiveType>(
    array: &dyn Array,
    bits: impl Fn(T::Native) -> u64,
    bias: u64,
) -> Sum {
    Sum::Integer(fold::<T, i128>(array, |sum, run| {
        run.chunks(BLOCK).fold(sum, |sum, block| {
            let biased = sum_unsigned(block.iter().map(|&it| bits(it) ^ bias));
            sum + biased - i128::from(bias) * block.len() as i128
        })
    }))
}

fn sum_unsigned(values: impl Iterator<Item = u64>) -> i128 {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn avx2(values: impl Iterator<Item = u64>) -> i128 {
            by_halves(values)
        }
        // SAFETY: the CPU has AVX2.
        return unsafe { avx2(values) };
    }
    by_halves(values)
}

/// Recovers the carries from the sum of the upper halves. Unlike 128-bit additions, it vectorises.
#[inline(always)]
fn by_halves(values: impl Iterator<Item = u64>) -> i128 {
    let (mut wrapped, mut upper) = (0_u64, 0_u64);
    for value in values {
        wrapped = wrapped.wrapping_add(value);
        upper = upper.wrapping_add(value >> 32);
    }
    (i128::from(upper) << 32) + i128::from(wrapped.wrapping_sub(upper << 32))
}

fn float<T: ArrowPrimitiveType<Native: Into<f64>>>(array: &dyn Array) -> Sum {
    Sum::Float(fold::<T, f64>(array, |sum, run| {
        sum + lanes(run, |a: f64, b| a + b)
    }))
}

/// Sums in independent lanes, without which floats cannot be vectorised.
fn lanes<V: Copy + Into<S>, S: Copy + Default>(values: &[V], add: impl Fn(S, S) -> S) -> S {
    let (rows, rest) = values.as_chunks::<8>();
    let mut sums = [S::default(); 8];
    for row in rows {
        for lane in 0..8 {
            sums[lane] = add(sums[lane], row[lane].into());
        }
    }
    let rest = rest.iter().map(|&value| value.into());
    sums.into_iter().chain(rest).fold(S::default(), add)
}
