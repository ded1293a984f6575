//! Finds the data files in a table's folder, as Spark, Hive, DuckDB and pyarrow lay one out.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};

/// Checksums, files that are still being written, and markers of folders from an object store.
const SKIPPED_ENDINGS: [&str; 4] = [".crc", ".tmp", "._COPYING_", "_$folder$"];
/// The logs of table formats that keep replaced files beside the current ones.
const LOGS: [&str; 2] = ["_delta_log", ".hoodie"];

/// The files that the user named, with each folder replaced by the files in it.
#[derive(Default)]
pub struct Listing {
    pub files: Vec<PathBuf>,
    pub notes: Vec<String>,
}

impl Listing {
    pub fn of(paths: &[PathBuf]) -> Result<Self> {
        let mut listing = Self::default();
        for path in paths {
            match path.is_dir() {
                true => listing.add_folder(path)?,
                false => listing.files.push(path.clone()),
            }
        }
        Ok(listing)
    }

    /// Adds each file once, in the order of their paths. Symbolic links are visited last, so that a
    /// file keeps its own path, which holds its partition keys.
    fn add_folder(&mut self, root: &Path) -> Result<()> {
        let (mut seen, mut files) = (HashSet::new(), Vec::new());
        let real_root = root.canonicalize().with_context(|| unreadable(root))?;
        let mut unvisited = BTreeSet::from([(false, root.to_owned(), real_root.clone())]);
        while let Some((is_linked, path, real)) = unvisited.pop_first() {
            if !seen.insert(real.clone()) {
                continue;
            }
            let metadata = path.metadata().with_context(|| unreadable(&path))?;
            // Hive writes an empty file for a bucket without rows.
            if metadata.is_file() && metadata.len() > 0 {
                files.push(path);
                continue;
            } else if !metadata.is_dir() {
                continue;
            }
            let entries = fs::read_dir(&path).and_then(Iterator::collect::<io::Result<Vec<_>>>);
            for entry in entries.with_context(|| unreadable(&path))? {
                let (name, child) = (entry.file_name(), entry.path());
                if LOGS.iter().any(|log| name == *log) {
                    self.notes.push(format!(
                        "{child:?} is not read, so files that the table has replaced or deleted \
                         are counted too"
                    ));
                }
                if is_skipped(&name) {
                    continue;
                } else if !child.is_symlink() {
                    unvisited.insert((is_linked, child, real.join(name)));
                    continue;
                }
                let target = child.canonicalize().with_context(|| unreadable(&child))?;
                // A link that leads upwards would bring in the neighbouring tables.
                if !real.starts_with(&target) && !real_root.starts_with(&target) {
                    unvisited.insert((true, child, target));
                }
            }
        }
        ensure!(
            !files.is_empty(),
            "{root:?} is a directory without data files; empty files, and names that begin with . \
             or _, are skipped"
        );
        files.sort_unstable();
        self.files.append(&mut files);
        Ok(())
    }
}

fn unreadable(path: &Path) -> String {
    format!("cannot read {path:?}")
}

fn is_skipped(name: &OsStr) -> bool {
    let name = name.as_bytes();
    // The name of a partition key may begin with an underscore, and its value may end in anything.
    name.starts_with(b".")
        || !name.contains(&b'=')
            && (name.starts_with(b"_")
                || SKIPPED_ENDINGS
                    .iter()
                    .any(|it| name.ends_with(it.as_bytes())))
}

/// Whether `file` lies under a folder named `column=VALUE`.
pub fn is_partition_key(column: &str, file: &Path) -> bool {
    let prefix = format!("{column}=");
    let mut folders = file.parent().into_iter().flatten();
    folders.any(|it| {
        percent_encoding::percent_decode(it.as_bytes())
            .collect::<Vec<_>>()
            .starts_with(prefix.as_bytes())
    })
}
