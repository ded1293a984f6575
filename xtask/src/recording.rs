//! Keeps the saved files that scenes print when they are recorded.

use anyhow::Result;

use crate::paths;

/// Writes the file on this line to `agent/tests/saved`. False if the line has none.
pub fn keep(line: &str) -> Result<bool> {
    let Some((name, digits)) = line
        .strip_prefix("@@saved ")
        .and_then(|it| it.split_once(' '))
    else {
        return Ok(false);
    };
    let byte = |pair| Ok(u8::from_str_radix(str::from_utf8(pair)?, 16)?);
    let bytes = digits.trim().as_bytes().chunks(2).map(byte);
    let file = paths::root().join(format!("agent/tests/saved/{name}.pagestall"));
    paths::write(&file, bytes.collect::<Result<Vec<_>>>()?).map(|()| true)
}
