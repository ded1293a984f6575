//! Turns the `parquet` crate's errors and panics into problems.

use std::fmt::Display;

use crate::ipc::Problem;
use crate::ipc::guard::catching;

/// Tells what the `parquet` crate does not support from damage. Its errors differ only in their
/// words by the time that they leave its Arrow reader.
pub fn classify(error: impl Display) -> Problem {
    const UNSUPPORTED: [&str; 6] = [
        "NYI: ",
        "not supported",
        "unsupported ",
        "Unexpected Encoding",
        "Unexpected CompressionCodec",
        "index overflow decoding byte array",
    ];
    let message = error.to_string();
    let why = message.trim_start_matches("Parquet argument error: ");
    let why = why.trim_start_matches("Parquet error: ");
    match UNSUPPORTED.iter().any(|words| why.contains(words)) {
        true => Problem::unsupported(why),
        false => Problem::corrupt(why),
    }
}

/// The `parquet` crate panics on some corrupt input.
pub fn guarded<T>(work: impl FnOnce() -> Result<T, Problem>) -> Result<T, Problem> {
    catching(work).unwrap_or_else(|| Err(Problem::corrupt("its pages contradict their headers")))
}
