//! The arguments and value parsers that `read` and `ab` share.

use std::ffi::OsStr;
use std::num::NonZero;
use std::os::unix::ffi::OsStrExt;

use clap::builder::{PossibleValue, PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use pagestall_reader::{Advice, Method};

use crate::trial::scan::Content;

#[derive(clap::Args)]
pub struct Columns {
    /// Read only these columns of Arrow or Parquet files
    #[arg(long, value_name = "A,B", value_parser = names)]
    columns: Vec<Names>,
    /// Read one more column, by its exact name. Use it for names with commas, or with leading or
    /// trailing spaces
    #[arg(long, value_name = "NAME")]
    column: Vec<String>,
}

#[derive(Clone)]
struct Names(Vec<String>);

impl Columns {
    pub fn content(self) -> Option<Content> {
        let listed = self.columns.into_iter().flat_map(|names| names.0);
        let names: Vec<_> = listed.chain(self.column).collect();
        (!names.is_empty()).then_some(Content::Columns(names))
    }
}

fn names(text: &str) -> Result<Names, &'static str> {
    let names = text.split(',').map(str::trim).filter(|it| !it.is_empty());
    let names: Vec<_> = names.map(String::from).collect();
    if names.is_empty() {
        return Err("expected column names, such as price,size");
    }
    Ok(Names(names))
}

fn named<T: Copy + Send + Sync>(
    all: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(all.iter().map(|it| name(*it))).try_map(move |text| {
        let mut all = all.iter().copied();
        let found = all.find(|it| name(*it).eq_ignore_ascii_case(&text));
        found.ok_or("unknown name")
    })
}

/// Allows spaces around a value, as after the commas of a list.
#[derive(Clone)]
pub struct Trimmed<P>(pub P);

impl<P: TypedValueParser> TypedValueParser for Trimmed<P> {
    type Value = P::Value;

    fn parse_ref(
        &self,
        command: &clap::Command,
        argument: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<P::Value, clap::Error> {
        let trimmed = OsStr::from_bytes(value.as_bytes().trim_ascii());
        self.0.parse_ref(command, argument, trimmed)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        self.0.possible_values()
    }
}

pub fn method() -> impl TypedValueParser<Value = Method> {
    Trimmed(named(Method::ALL, Method::name))
}

pub fn advice() -> impl TypedValueParser<Value = Advice> {
    named(Advice::ALL, Advice::name)
}

pub fn up_to(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

pub fn cpus() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}
