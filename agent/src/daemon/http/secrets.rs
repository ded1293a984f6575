//! Files with secrets, which are reloaded when they change.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use pagestall_model::Name;

use crate::daemon::logging::say;

const CHECK_EVERY: Duration = Duration::from_secs(1);
const MOST_BYTES: u64 = 1 << 20;

/// A file, with the flag that named it.
pub struct Secret(pub &'static str, pub PathBuf);

type Parse<T, const N: usize> = fn(&[Secret; N], &[Vec<u8>; N]) -> Result<T>;

/// A value that is parsed from `N` files. Changes are found by comparing contents, since a mounted
/// secret is updated by swapping a symbolic link.
pub struct Reloaded<T, const N: usize> {
    files: [Secret; N],
    parse: Parse<T, N>,
    state: Mutex<State<T, N>>,
}

struct State<T, const N: usize> {
    value: Arc<T>,
    /// The contents at the last check, whether or not they were valid.
    found: Result<[Vec<u8>; N], String>,
    checked: Instant,
}

impl<T, const N: usize> Reloaded<T, N> {
    pub fn new(files: [Secret; N], parse: Parse<T, N>) -> Result<Self> {
        let contents = read_all(&files)?;
        let state = Mutex::new(State {
            value: Arc::new(parse(&files, &contents)?),
            found: Ok(contents),
            checked: Instant::now(),
        });
        Ok(Self {
            files,
            parse,
            state,
        })
    }

    /// The last valid value. Invalid contents are ignored, since a renewal may be half done.
    pub fn current(&self) -> Arc<T> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if state.checked.elapsed() >= CHECK_EVERY {
            state.checked = Instant::now();
            let found = read_all(&self.files).map_err(|error| format!("{error:#}"));
            if found != state.found {
                let parsed = found.as_ref().map_err(String::clone).and_then(|contents| {
                    (self.parse)(&self.files, contents).map_err(|error| format!("{error:#}"))
                });
                say(&match parsed {
                    Ok(value) => {
                        state.value = Arc::new(value);
                        format!("reloaded {}", self.files[0])
                    }
                    Err(why) => format!("{why}. The earlier one stays in use"),
                });
                state.found = found;
            }
        }
        state.value.clone()
    }
}

impl std::fmt::Display for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} {}", self.0, Name::from_os(&self.1))
    }
}

fn read_all<const N: usize>(files: &[Secret; N]) -> Result<[Vec<u8>; N]> {
    let mut contents = [const { Vec::new() }; N];
    for (file, bytes) in files.iter().zip(&mut contents) {
        *bytes = read(&file.1).with_context(|| format!("cannot read {file}"))?;
    }
    Ok(contents)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let file = path.metadata()?;
    ensure!(
        file.is_file() && file.len() <= MOST_BYTES,
        "expected an ordinary file of at most 1 MiB"
    );
    let bytes = fs::read(path)?;
    Ok(bytes
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(&bytes)
        .to_vec())
}
