//! Encodes values as CBOR and decodes them, within limits on the memory that a record may claim.

use std::collections::BTreeMap;

use minicbor::data::Type;
use minicbor::{Decoder, Encoder};
use pagestall_model::Name;

use super::limits::{Limit, MAX_RECORD_MEMORY};

pub type Output = Encoder<Vec<u8>>;
pub type Result<T> = std::result::Result<T, DecodeError>;

#[derive(Debug, PartialEq, Eq)]
pub enum DecodeError {
    Malformed,
    Over(Limit),
}

impl From<minicbor::decode::Error> for DecodeError {
    fn from(_: minicbor::decode::Error) -> Self {
        Self::Malformed
    }
}

pub trait Stored: Sized {
    /// Results of the encoder are dropped here, since writing to memory cannot fail.
    fn put(&self, output: &mut Output);

    fn take(input: &mut Input) -> Result<Self>;

    /// Roughly the memory that it holds beyond its own size.
    fn heap_bytes(&self) -> u64 {
        0
    }
}

pub struct Input<'a> {
    pub cbor: Decoder<'a>,
    /// The sum of all the additive numbers read so far, for the check against overflow.
    pub total: u128,
    memory: u64,
}

impl<'a> Input<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self {
            cbor: Decoder::new(bytes),
            total: 0,
            memory: 0,
        }
    }

    /// Counts `bytes` against the record's memory limit before they are allocated.
    fn reserve(&mut self, bytes: u64) -> Result<()> {
        self.memory = self.memory.saturating_add(bytes);
        match self.memory {
            ..=MAX_RECORD_MEMORY => Ok(()),
            _ => Err(DecodeError::Over(Limit::RecordMemory)),
        }
    }

    /// Reads a value that reports never add up, such as an id or a size, without counting it in
    /// `total`.
    pub fn unsummed<T: Stored>(&mut self) -> Result<T> {
        let before = self.total;
        let value = T::take(self);
        self.total = before;
        value
    }

    /// Calls `each` with every key of a map. It must read or skip the value.
    pub fn named(&mut self, mut each: impl FnMut(&mut Self, &'a str) -> Result<()>) -> Result<()> {
        for _ in 0..self.cbor.map()?.ok_or(DecodeError::Malformed)? {
            let key = self.cbor.str()?;
            each(self, key)?;
        }
        Ok(())
    }
}

/// Writes a map with text for keys.
pub fn put_named<T: Stored>(output: &mut Output, entries: impl Iterator<Item = (&'static str, T)>) {
    let entries = Vec::from_iter(entries);
    _ = output.map(entries.len() as u64);
    for (key, value) in entries {
        _ = output.str(key);
        value.put(output);
    }
}

/// Stores a struct as a map with the given keys, leaving out fields that have their default value.
///
/// `sums` are the fields that reports add up, `others` are names, ids and sizes, and `apart` are
/// not stored in the map. A field in none of the lists is a compile error. An unknown key is
/// skipped.
macro_rules! fields {
    ($type:ident {
        $(sums { $($sum_key:literal: $sum:ident,)+ })?
        $(others { $($other_key:literal: $other:ident,)+ })?
        $(apart { $($apart:ident,)+ })?
    }) => {
        impl Stored for $type {
            fn put(&self, output: &mut Output) {
                let Self { $($($sum,)+)? $($($other,)+)? $($($apart: _,)+)? } = self;
                let zero = Self::default();
                let set = [$($(*$sum != zero.$sum,)+)? $($(*$other != zero.$other,)+)?];
                _ = output.map(set.iter().filter(|set| **set).count() as u64);
                let mut set = set.into_iter();
                let mut key = |output: &mut Output, key| {
                    set.next() == Some(true) && output.str(key).is_ok()
                };
                $($(if key(output, $sum_key) { $sum.put(output) })+)?
                $($(if key(output, $other_key) { $other.put(output) })+)?
            }

            fn take(input: &mut Input) -> Result<Self> {
                let mut value = Self::default();
                input.named(|input, key| {
                    match key {
                        $($($sum_key => value.$sum = Stored::take(input)?,)+)?
                        $($($other_key => value.$other = input.unsummed()?,)+)?
                        _ => input.cbor.skip()?,
                    }
                    Ok(())
                })?;
                Ok(value)
            }

            fn heap_bytes(&self) -> u64 {
                0 $($(+ self.$sum.heap_bytes())+)? $($(+ self.$other.heap_bytes())+)?
            }
        }
    };
}
pub(super) use fields;

macro_rules! plain {
    ($($type:ident),+) => {$(
        impl Stored for $type {
            fn put(&self, output: &mut Output) {
                _ = output.$type(*self);
            }

            fn take(input: &mut Input) -> Result<Self> {
                Ok(input.cbor.$type()?)
            }
        }
    )+};
}
plain!(bool, u32, f64);

impl Stored for u64 {
    fn put(&self, output: &mut Output) {
        _ = output.u64(*self);
    }

    fn take(input: &mut Input) -> Result<Self> {
        let value = input.cbor.u64()?;
        input.total += u128::from(value);
        Ok(value)
    }
}

impl Stored for i64 {
    fn put(&self, output: &mut Output) {
        _ = output.i64(*self);
    }

    fn take(input: &mut Input) -> Result<Self> {
        let value = input.cbor.i64()?;
        // It counts double, since a signed number has half the range.
        input.total += 2 * u128::from(value.unsigned_abs());
        Ok(value)
    }
}

impl Stored for Name {
    fn put(&self, output: &mut Output) {
        _ = output.bytes(self.bytes());
    }

    fn take(input: &mut Input) -> Result<Self> {
        let name = Name::new(input.cbor.bytes()?);
        input.reserve(name.heap_bytes())?;
        Ok(name)
    }

    fn heap_bytes(&self) -> u64 {
        self.bytes().len() as u64 + 16
    }
}

/// Strings are pagestall's own text, which views print unescaped. Control characters are removed on
/// reading, so that a crafted file cannot drive a terminal.
impl Stored for String {
    fn put(&self, output: &mut Output) {
        _ = output.str(self);
    }

    fn take(input: &mut Input) -> Result<Self> {
        Ok(input.cbor.str()?.replace(Name::is_unsafe, " "))
    }
}

impl<T: Stored> Stored for Option<T> {
    fn put(&self, output: &mut Output) {
        match self {
            Some(value) => value.put(output),
            None => _ = output.null(),
        }
    }

    fn take(input: &mut Input) -> Result<Self> {
        match input.cbor.datatype()? {
            Type::Null => Ok(input.cbor.null().map(|()| None)?),
            _ => T::take(input).map(Some),
        }
    }

    fn heap_bytes(&self) -> u64 {
        self.as_ref().map_or(0, T::heap_bytes)
    }
}

impl<T: Stored> Stored for Box<T> {
    fn put(&self, output: &mut Output) {
        T::put(self, output);
    }

    fn take(input: &mut Input) -> Result<Self> {
        input.reserve(size_of::<T>() as u64)?;
        T::take(input).map(Self::new)
    }

    fn heap_bytes(&self) -> u64 {
        size_of::<T>() as u64 + T::heap_bytes(self)
    }
}

pub fn put_list<T: Stored>(output: &mut Output, items: &[T]) {
    _ = output.array(items.len() as u64);
    items.iter().for_each(|item| item.put(output));
}

impl<T: Stored> Stored for Vec<T> {
    fn put(&self, output: &mut Output) {
        put_list(output, self);
    }

    fn take(input: &mut Input) -> Result<Self> {
        let length = input.cbor.array()?.ok_or(DecodeError::Malformed)?;
        input.reserve(length.saturating_mul(size_of::<T>() as u64))?;
        (0..length).map(|_| T::take(input)).collect()
    }

    fn heap_bytes(&self) -> u64 {
        size_of_val(&self[..]) as u64 + self.iter().map(T::heap_bytes).sum::<u64>()
    }
}

/// Estimates a `BTreeMap`'s memory. Its nodes have eleven slots, and are about half full.
fn tree_bytes<K, V>(length: u64) -> u64 {
    let places = match length {
        0 => 0,
        _ => length.saturating_mul(2).max(11),
    };
    places.saturating_mul(size_of::<(K, V)>() as u64)
}

impl<K: Stored + Ord, V: Stored> Stored for BTreeMap<K, V> {
    fn put(&self, output: &mut Output) {
        _ = output.map(self.len() as u64);
        for (key, value) in self {
            key.put(output);
            value.put(output);
        }
    }

    fn take(input: &mut Input) -> Result<Self> {
        let length = input.cbor.map()?.ok_or(DecodeError::Malformed)?;
        input.reserve(tree_bytes::<K, V>(length))?;
        let entry = |_| Ok((input.unsummed()?, V::take(input)?));
        (0..length).map(entry).collect()
    }

    fn heap_bytes(&self) -> u64 {
        let held = self
            .iter()
            .map(|(key, it)| key.heap_bytes() + it.heap_bytes());
        tree_bytes::<K, V>(self.len() as u64) + held.sum::<u64>()
    }
}
