//! Finds the files that other processes are using and copies them, since a trial must not evict
//! their pages.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use pagestall_model::{Name, units};
use pagestall_reader::{Method, Options, Reader, Source};

use super::console::Console;
use super::folder::{self, Folder};
use crate::observe::host::proc::parse_maps;

/// The inode of the first PID namespace, which sees every process.
const FIRST_NAMESPACE: u64 = 0xefff_fffc;
/// The `libc` crate does not define this constant.
const F_SETSIG: libc::c_int = 10;
const STEP: u64 = 1 << 20;
const FLUSH_STEPS: usize = 32;

/// The files that are in use, by their index in `files`, each with a clause that says why.
pub fn find(files: &[PathBuf]) -> BTreeMap<usize, String> {
    let mut search = Search::new(files);
    let namespace = fs::metadata("/proc/self/ns/pid");
    let mut sees_all = namespace.is_ok_and(|it| it.ino() == FIRST_NAMESPACE);
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|it| it.file_name().to_str()?.parse::<u32>().ok());
    for pid in pids.filter(|pid| *pid != std::process::id()) {
        sees_all &= !search
            .search_process(pid)
            .is_err_and(|it| it.kind() == ErrorKind::PermissionDenied);
    }
    for (index, path) in files.iter().enumerate().filter(|_| !sees_all) {
        let why = match lease(path).map_err(|it| it.kind()) {
            Ok(()) => continue,
            Err(ErrorKind::WouldBlock) => "a process that cannot be seen from here has it open",
            Err(_) => "whether another process uses it cannot be seen from here",
        };
        search.found.entry(index).or_insert(why.into());
    }
    search.found
}

/// Takes a write lease and releases it at once. The kernel grants one only on a file that no other
/// process has open or mapped.
fn lease(path: &Path) -> io::Result<()> {
    let file = File::open(path)?;
    // SAFETY: neither call touches memory. If another process opens the file during the lease, we
    // are sent SIGURG, which is ignored by default.
    let failed = unsafe {
        libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG) < 0
            || libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_WRLCK) < 0
    };
    if failed {
        Err(io::Error::last_os_error())
    } else {
        Ok(())
    }
}

struct Search {
    /// By inode: the index, the device and the real path.
    wanted: HashMap<u64, Vec<(usize, u64, PathBuf)>>,
    found: BTreeMap<usize, String>,
}

impl Search {
    fn new(files: &[PathBuf]) -> Self {
        let mut wanted = HashMap::<_, Vec<_>>::new();
        for (index, path) in files.iter().enumerate() {
            if let (Ok(file), Ok(real)) = (path.metadata(), path.canonicalize()) {
                wanted
                    .entry(file.ino())
                    .or_default()
                    .push((index, file.dev(), real));
            }
        }
        let found = BTreeMap::new();
        Self { wanted, found }
    }

    fn search_process(&mut self, pid: u32) -> io::Result<()> {
        let process = PathBuf::from(format!("/proc/{pid}"));
        let name = Name::new(fs::read(process.join("comm"))?.trim_ascii_end());
        // On overlayfs and Btrfs, `maps` shows a different device than `stat`, so an equal file
        // name also counts as a match.
        let (wanted, found) = (&self.wanted, &mut self.found);
        let mut note = |inode, device: Option<u64>, path: &Path, how| {
            for (index, own, real) in wanted.get(&inode).into_iter().flatten() {
                if device == Some(*own) || path.file_name() == real.file_name() {
                    let why = || format!("{name} (pid {pid}) has it {how}");
                    found.entry(*index).or_insert_with(why);
                }
            }
        };
        let maps = fs::read(process.join("maps"))?;
        for mapping in parse_maps(&maps) {
            let device = libc::makedev(mapping.device.0, mapping.device.1);
            let path = Path::new(OsStr::from_bytes(mapping.path.bytes()));
            note(mapping.inode, Some(device), path, "mapped");
        }
        for entry in fs::read_dir(process.join("fd"))?.flatten() {
            // Unlike a `stat` of the file itself, reading `fdinfo` cannot hang on a dead mount.
            let info = fs::read_to_string(process.join("fdinfo").join(entry.file_name()));
            let info = info.unwrap_or_default();
            let inode = info
                .lines()
                .find_map(|it| it.strip_prefix("ino:")?.trim().parse().ok());
            if let Some(inode) = inode.filter(|it| wanted.contains_key(it)) {
                let device = fs::metadata(entry.path()).ok().map(|it| it.dev());
                note(
                    inode,
                    device,
                    &fs::read_link(entry.path()).unwrap_or_default(),
                    "open",
                );
            }
        }
        Ok(())
    }
}

/// Replaces those `files` that are in use with copies under `parent`. Returns the folder of the
/// copies and a note for the report.
pub fn replace_with_copies(
    files: &mut [PathBuf],
    parent: &Path,
    console: &Console,
) -> Result<Option<(Folder, String)>> {
    let used = find(files);
    let Some((first, why)) = used.first_key_value() else {
        return Ok(None);
    };
    let others = match used.len() - 1 {
        0 => String::new(),
        more => format!(
            ", as {} too",
            units::plural(more, "more file is", "more files are")
        ),
    };
    let notice = format!(
        "{} is in use ({why}){others}",
        Name::from_os(&files[*first])
    );
    let sizes = used
        .keys()
        .map(|index| Source::open(&files[*index]).map(|it| it.size()));
    let bytes = sizes.sum::<Result<u64, _>>()?;
    let remedy = "pass --in-place to evict it all the same, which will slow its users,";
    let mut folder = Folder::new(parent, bytes, remedy)
        .with_context(|| format!("{notice}, and cannot be copied"))?;
    console.say(&format!(
        "{notice}, so ab measures on a copy and leaves it alone"
    ));
    console.begin("copying", used.len());
    let mut note = format!("{notice}, so a copy was measured");
    let device = |path: &Path| path.metadata().map(|it| it.dev()).ok();
    if device(parent) != device(&files[*first]) {
        note += ", on another file system (choose one with --dir)";
    }
    for index in used.keys() {
        let source = &Source::open(&files[*index])?;
        let name = Name::from_os(source.path());
        console.step(name.to_string());
        let copied = folder.add("").map_err(Into::into);
        let copied = copied.and_then(|file| copy(source, file, console));
        console.check()?;
        copied.with_context(|| format!("cannot copy {name}"))?;
    }
    for (index, copy) in used.keys().zip(&folder.files) {
        files[*index] = copy.clone();
    }
    Ok(Some((folder, note)))
}

/// Copies with direct reads, so that the original's cached pages are neither added to nor evicted.
fn copy(source: &Source, mut to: File, console: &Console) -> Result<()> {
    let mut reader = Reader::new(Method::PreadDirect, &Options::default())?;
    let starts = (0..source.size()).step_by(STEP as usize);
    let requests = starts.map(|start| (start..source.size().min(start + STEP)).into());
    for (count, chunk) in reader.read(source, requests).enumerate() {
        console.check()?;
        (chunk?.parts()).try_for_each(|(_, bytes)| to.write_all(bytes))?;
        if (count + 1).is_multiple_of(FLUSH_STEPS) {
            folder::flush(&to)?;
        }
    }
    Ok(folder::flush(&to)?)
}
