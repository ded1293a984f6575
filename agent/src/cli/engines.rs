//! The `--engines` option, which adds descriptions of engines to the built-in ones.

use std::ffi::OsString;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use pagestall_diagnose::engines::{self, Engine};
use pagestall_model::Name;

const FOLDER: &str = "/etc/pagestall/engines";
const MOST_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// A file that describes an engine, or a folder of such .toml files [default: /etc/pagestall/engines]
    #[arg(long, value_name = "PATH", env = "PAGESTALL_ENGINES")]
    engines: Vec<PathBuf>,
}

impl Args {
    /// The same option, for a child process.
    pub fn flags(&self) -> Vec<OsString> {
        let flags = self
            .engines
            .iter()
            .map(|it| ["--engines".into(), it.into()]);
        flags.flatten().collect()
    }

    pub fn install(&self) -> Result<()> {
        let usual = Some(Path::new(FOLDER)).filter(|it| self.engines.is_empty() && it.is_dir());
        let mut files = Vec::new();
        for path in self.engines.iter().map(PathBuf::as_path).chain(usual) {
            if !path.is_dir() {
                files.push(path.to_owned());
                continue;
            }
            let mut listed: Vec<_> = fs::read_dir(path)
                .and_then(|entries| entries.map(|it| Ok(it?.path())).collect())
                .with_context(|| format!("cannot list {}", Name::from_os(path)))?;
            listed.retain(|it| is_description(it));
            listed.sort();
            files.extend(listed);
        }
        let read = |path: &PathBuf| {
            read(path)
                .with_context(|| format!("cannot use {} as an engine's file", Name::from_os(path)))
        };
        engines::install(files.iter().map(read).collect::<Result<_>>()?);
        Ok(())
    }
}

/// Hidden files are left out, since editors and macOS keep theirs under names such as `.#ours.toml`
/// and `._ours.toml`.
fn is_description(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    !name.starts_with(b".") && name.to_ascii_lowercase().ends_with(b".toml")
}

fn read(path: &Path) -> Result<Engine> {
    let metadata = path.metadata()?;
    ensure!(
        metadata.is_file() && metadata.len() <= MOST_BYTES,
        "it is not a regular file of at most 1 MiB"
    );
    let mut text = String::new();
    fs::File::open(path)?
        .read_to_string(&mut text)
        .context("save it as UTF-8")?;
    Engine::parse(&text)
}
