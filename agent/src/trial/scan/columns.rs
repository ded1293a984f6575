//! The query that a scan runs: the null count and the sum of each column.

use std::collections::{HashMap, HashSet};

use pagestall_reader::ipc::arrow_array::cast::AsArray;
use pagestall_reader::ipc::arrow_array::types::*;
use pagestall_reader::ipc::arrow_array::{Array, ArrowPrimitiveType};
use pagestall_reader::ipc::arrow_schema::{DataType, Schema};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sum {
    Signed(i64),
    Unsigned(u64),
    Float(f64),
}

impl Sum {
    fn as_float(self) -> f64 {
        match self {
            Self::Signed(sum) => sum as f64,
            Self::Unsigned(sum) => sum as f64,
            Self::Float(sum) => sum,
        }
    }

    /// Handles mixed types, since two files may have columns of one name and different types.
    fn plus(self, other: Self) -> Self {
        use Sum::*;
        match (self, other) {
            (Signed(a), Signed(b)) => Signed(a.wrapping_add(b)),
            (Unsigned(a), Unsigned(b)) => Unsigned(a.wrapping_add(b)),
            (Signed(a), Unsigned(b)) | (Unsigned(b), Signed(a)) => {
                Signed(a.wrapping_add_unsigned(b))
            }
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
        let sum = if data_type.is_signed_integer() {
            Some(Sum::Signed(0))
        } else if data_type.is_unsigned_integer() {
            Some(Sum::Unsigned(0))
        } else {
            data_type.is_floating().then_some(Sum::Float(0.0))
        };
        Self { nulls: 0, sum }
    }

    pub fn of(array: &dyn Array) -> Self {
        let sum = match array.data_type() {
            DataType::Int8 => Some(signed::<Int8Type>(array)),
            DataType::Int16 => Some(signed::<Int16Type>(array)),
            DataType::Int32 => Some(signed::<Int32Type>(array)),
            DataType::Int64 => Some(signed::<Int64Type>(array)),
            DataType::UInt8 => Some(unsigned::<UInt8Type>(array)),
            DataType::UInt16 => Some(unsigned::<UInt16Type>(array)),
            DataType::UInt32 => Some(unsigned::<UInt32Type>(array)),
            DataType::UInt64 => Some(unsigned::<UInt64Type>(array)),
            DataType::Float16 => Some(float::<Float16Type>(array)),
            DataType::Float32 => Some(float::<Float32Type>(array)),
            DataType::Float64 => Some(float::<Float64Type>(array)),
            _ => None,
        };
        let nulls = match array.data_type() {
            DataType::Null => array.len(),
            _ => array.null_count(),
        } as u64;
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

fn signed<T: ArrowPrimitiveType<Native: Into<i64>>>(array: &dyn Array) -> Sum {
    Sum::Signed(fold::<T, i64>(array, |sum, run| {
        sum.wrapping_add(lanes(run, i64::wrapping_add))
    }))
}

fn unsigned<T: ArrowPrimitiveType<Native: Into<u64>>>(array: &dyn Array) -> Sum {
    Sum::Unsigned(fold::<T, u64>(array, |sum, run| {
        sum.wrapping_add(lanes(run, u64::wrapping_add))
    }))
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
