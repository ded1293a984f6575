use std::fmt;
use std::path::{Path, PathBuf};

use crate::Source;

/// A [`Problem`] with a file. Its message names both.
#[derive(Debug)]
pub struct Error {
    path: PathBuf,
    problem: Problem,
}

impl Error {
    /// The file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What is wrong with it.
    pub fn problem(&self) -> &Problem {
        &self.problem
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.problem {
            Problem::Read(error) => error.fmt(f),
            problem => write!(f, "{:?} {problem}", self.path),
        }
    }
}

impl std::error::Error for Error {}

/// Why a file's columns cannot be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages explain the variants")]
pub enum Problem {
    #[error(transparent)]
    Read(#[from] crate::Error),

    #[error("is not an Arrow IPC file: {0}")]
    OtherFormat(&'static str),

    #[error("is big-endian, and only little-endian byte order is supported")]
    BigEndian,

    #[error("is cut short or still being written: it lacks an Arrow file's closing magic")]
    CutShort,

    #[error("is corrupt: {0}")]
    Corrupt(String),

    #[error(
        "claims {size} for {what}, over the limit of {limit}; if that is right, write it again in \
         smaller parts"
    )]
    #[non_exhaustive]
    TooLarge {
        what: &'static str,
        size: u64,
        limit: u64,
    },

    #[error("has no column {name:?}; {}", hint(name, known))]
    #[non_exhaustive]
    UnknownColumn { name: String, known: Vec<String> },

    #[error("has a column {name:?} that {cause}")]
    #[non_exhaustive]
    UnsupportedColumn { name: String, cause: String },

    #[error("cannot be read as Parquet: {0}")]
    NotParquet(&'static str),

    #[error("needs a feature that is not supported: {0}")]
    Unsupported(String),
}

/// The `known` names that are nearest to `name`, and all of them if they are few.
fn hint(name: &str, known: &[String]) -> String {
    const LISTED: usize = 20;
    const NEAREST: usize = 5;
    let short = |name: &str| String::from_iter(name.chars().take(64));
    let wanted = short(name.trim()).to_lowercase();
    let likeness =
        |other: &str| strsim::normalized_damerau_levenshtein(&wanted, &other.trim().to_lowercase());
    let mut nearest = Vec::from_iter(
        known
            .iter()
            .map(|it| short(it))
            .map(|it| (likeness(&it), it)),
    );
    let all = Vec::from_iter(nearest.iter().take(LISTED).map(|(_, name)| name.clone()));
    nearest.sort_by(|a, b| b.0.total_cmp(&a.0));
    let guess = match nearest.first() {
        Some((likeness, name)) if *likeness >= 0.6 => format!("did you mean {name:?}? Its"),
        _ => "its".to_owned(),
    };
    if known.len() <= LISTED {
        return format!("{guess} columns are {all:?}");
    }
    let nearest = Vec::from_iter(nearest.iter().take(NEAREST).map(|(_, name)| name));
    format!("{guess} nearest of {} columns are {nearest:?}", known.len())
}

/// Arrow's messages quote names from the file, and some run to several lines.
pub(crate) fn one_line(message: impl fmt::Display) -> String {
    let message = message.to_string();
    let line = message.lines().next().unwrap_or_default().chars().take(300);
    line.map(|c| if c.is_control() { '?' } else { c }).collect()
}

impl Problem {
    pub(crate) fn of(self, source: &Source) -> Error {
        Error {
            path: source.path().into(),
            problem: self,
        }
    }

    pub(crate) fn corrupt(why: impl fmt::Display) -> Self {
        Self::Corrupt(one_line(why))
    }

    /// For a file that may well be valid.
    pub(crate) fn unsupported(why: impl fmt::Display) -> Self {
        Self::Unsupported(one_line(why))
    }

    pub(crate) fn check_limit(what: &'static str, size: u64, limit: u64) -> Result<(), Self> {
        if size > limit {
            return Err(Self::TooLarge { what, size, limit });
        }
        Ok(())
    }
}

#[doc(hidden)]
impl From<arrow_schema::ArrowError> for Problem {
    fn from(error: arrow_schema::ArrowError) -> Self {
        use arrow_schema::ArrowError::*;
        match error {
            NotYetImplemented(_)
            | OffsetOverflowError(_)
            | DictionaryKeyOverflowError
            | RunEndIndexOverflowError => Self::unsupported(error),
            _ => Self::corrupt(error),
        }
    }
}
