//! Names for generated code, from the `/tmp/perf-PID.map` that its runtime writes.

use std::collections::{BTreeSet, HashMap};
use std::fs::{File, Metadata};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use pagestall_model::{Name, Runtime};
use rustix::fs::{Mode, OFlags};

use super::binaries::{OpenFile, path_of};
use crate::observe::host::Root;

const MAX_BYTES: u64 = 256 << 20;
const LONGEST_LINE: u64 = 4096;

pub struct PerfMap {
    pub runtime: Option<Runtime>,
    source: Option<Source>,
}

/// Where to find a perf map. It is read at the end, when it is most complete. Its directory is held
/// open, because the process may have exited by then.
struct Source {
    folder: File,
    pid: u64,
    owner: u64,
    started: SystemTime,
}

impl PerfMap {
    pub fn find(root: &Root, task: u32, runtime: Option<Runtime>) -> Self {
        let source = || {
            let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
            let folder = root.join(format!("proc/{task}/root/tmp"));
            let (pid, owner) = root.own_pid_and_user(task)?;
            Some(Source {
                folder: rustix::fs::open(folder, flags, Mode::empty()).ok()?.into(),
                pid,
                owner,
                started: SystemTime::now().checked_sub(root.age(task)?)?,
            })
        };
        Self {
            runtime,
            source: source(),
        }
    }

    pub fn names(&self, wanted: &BTreeSet<u64>) -> HashMap<u64, Name> {
        let file = self.source.as_ref().and_then(|source| {
            let path = path_of(&source.folder).join(format!("perf-{}.map", source.pid));
            // Anybody can write there, and an earlier process may have had the pid.
            let is_its = |file: &Metadata| {
                let margin = Duration::from_secs(2);
                [0, source.owner].contains(&file.uid().into())
                    && file
                        .modified()
                        .is_ok_and(|it| it >= source.started - margin)
            };
            OpenFile::open(&path, OFlags::NOFOLLOW, is_its)
        });
        let parsed = file.map(|it| parse(BufReader::new(it.0.take(MAX_BYTES)), wanted));
        parsed.unwrap_or_default()
    }
}

/// Later lines win, because runtimes discard code and reuse its addresses.
fn parse(mut input: impl BufRead, wanted: &BTreeSet<u64>) -> HashMap<u64, Name> {
    let (mut names, mut line) = (HashMap::new(), Vec::new());
    while let Ok(1..) = input
        .by_ref()
        .take(LONGEST_LINE)
        .read_until(b'\n', &mut line)
    {
        if let Some((start, end, name)) = entry(&line)
            && wanted.range(start..end).next().is_some()
        {
            let name = Name::new(name);
            names.extend(wanted.range(start..end).map(|at| (*at, name.clone())));
        }
        if !line.ends_with(b"\n") {
            _ = input.skip_until(b'\n');
        }
        line.clear();
    }
    names
}

fn entry(line: &[u8]) -> Option<(u64, u64, &[u8])> {
    let mut fields = line.trim_ascii().splitn(3, |byte| *byte == b' ');
    let mut number = || {
        let text = str::from_utf8(fields.next()?).ok()?;
        u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
    };
    let (start, size) = (number()?, number()?);
    Some((start, start.checked_add(size)?, fields.next()?.trim_ascii()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_line_costs_only_its_name() {
        let long = format!("50 8 {}\n", "x".repeat(10_000));
        let text = [
            b"10 8 old\n0x10 0x4 new one\r\n\xff\0\n20 ffffffffffffffff wraps\n30 8\n",
            long.as_bytes(),
            b"40 8 last",
        ];
        let wanted = [0x10, 0x14, 0x18, 0x20, 0x30, 0x40, 0x50].into();
        let names = parse(&text.concat()[..], &wanted);
        let name = |at| names.get(at).map(Name::text).unwrap_or_default();
        let all = Vec::from_iter(wanted.iter().map(name));
        assert_eq!(all[..6], ["new one", "old", "", "", "", "last"]);
        assert!(all[6].starts_with("xxx") && all[6].len() < 4096);
    }
}
