//! `/proc/PID/mountinfo`.

use std::ffi::OsString;
use std::fmt::Display;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use super::{Root, lines, number};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub device: (u32, u32),
    /// The directory of the file system that is mounted.
    pub root: PathBuf,
    pub point: PathBuf,
    pub kind: String,
    pub options: Vec<String>,
}

/// The mounts that a process sees; none if it is gone.
pub fn of(root: &Root, pid: impl Display) -> Vec<Mount> {
    parse(
        &root
            .read(format!("proc/{pid}/mountinfo"))
            .unwrap_or_default(),
    )
}

pub fn parse(text: &[u8]) -> Vec<Mount> {
    lines(text).filter_map(mount).collect()
}

/// Where `path`, given from the root of the file system on `device`, shows among `mounts`.
pub fn locate(mounts: &[Mount], device: (u32, u32), path: &Path) -> Option<PathBuf> {
    let holders = mounts
        .iter()
        .filter(|mount| mount.device == device && path.starts_with(&mount.root));
    let widest = holders.min_by_key(|mount| mount.root.as_os_str().len())?;
    let below = path.strip_prefix(&widest.root).ok()?;
    Some(
        widest
            .point
            .components()
            .chain(below.components())
            .collect(),
    )
}

fn mount(line: &[u8]) -> Option<Mount> {
    let mut fields = line.split(|byte| *byte == b' ').skip(2);
    let mut device = fields.next()?.split(|byte| *byte == b':');
    let device = (number(device.next()?)?, number(device.next()?)?);
    let (root, point) = (unescape(fields.next()?), unescape(fields.next()?));
    let mut fields = fields
        .skip_while(|field| *field != b"-")
        .skip(1)
        .map(String::from_utf8_lossy);
    Some(Mount {
        device,
        root,
        point,
        kind: fields.next()?.into_owned(),
        options: fields.nth(1)?.split(',').map(str::to_owned).collect(),
    })
}

/// Undoes the kernel's `\040` for spaces and the like.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::new();
    while let [first, rest @ ..] = field {
        let digits = rest.get(..3).filter(|_| *first == b'\\');
        let escaped =
            digits.and_then(|digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok());
        bytes.push(escaped.unwrap_or(*first));
        field = &rest[if escaped.is_some() { 3 } else { 0 }..];
    }
    OsString::from_vec(bytes).into()
}
