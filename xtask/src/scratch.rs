//! Directories that programs running as root or as other users write to.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::process::{Run, as_root, command};

/// A new directory that anyone may read, removed on drop whoever owns its contents.
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn under(parent: &Path) -> Result<Self> {
        let dir = fs::create_dir_all(parent)
            .and_then(|()| tempfile::TempDir::with_prefix_in("pagestall-", parent))
            .with_context(|| format!("cannot make a directory in {}", parent.display()))?;
        fs::set_permissions(&dir, Permissions::from_mode(0o755))?;
        Ok(Self(dir.keep()))
    }

    /// Just this directory, which must be new.
    pub fn at(dir: &Path) -> Result<Self> {
        fs::create_dir(dir).with_context(|| {
            format!(
                "cannot make {}; if an earlier run left it, remove it",
                dir.display()
            )
        })?;
        Ok(Self(dir.to_owned()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let remove = || {
            as_root(
                command("rm")
                    .args(["-rf", "--one-file-system"])
                    .arg(&self.0),
            )
        };
        if fs::remove_dir_all(&self.0).is_err()
            && let Err(error) = remove().and_then(|mut remove| remove.run())
        {
            eprintln!("warning: {} is left behind: {error}", self.0.display());
        }
    }
}
