//! A memory limit inside our own, under cgroup v1 or v2.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};

use crate::process::command;

/// Removed when dropped: declare it before the processes in it.
pub struct Limit(PathBuf, &'static str);

impl Limit {
    pub fn new(mib: u64) -> Result<Self> {
        let memberships = fs::read_to_string("/proc/self/cgroup")?;
        let own = |mark, mount: &str| {
            let (_, path) = memberships.lines().find_map(|line| line.split_once(mark))?;
            Some(Path::new(mount).join(path))
        };
        // Under v2 a cgroup with processes hands no controller down, so an ancestor has to.
        let hands_down = |directory: &&Path| {
            let enabled = fs::read_to_string(directory.join("cgroup.subtree_control"));
            enabled.is_ok_and(|enabled| enabled.contains("memory"))
        };
        let (parent, limit, swap) = match own(":memory:/", "/sys/fs/cgroup/memory") {
            Some(v1) => (Some(v1), "memory.limit_in_bytes", "memory.swappiness"),
            None => {
                let v2 = own("0::/", "/sys/fs/cgroup").unwrap_or_default();
                let parent = v2.ancestors().find(hands_down).map(PathBuf::from);
                (parent, "memory.max", "memory.swap.max")
            }
        };
        let parent = parent.context("no cgroup offers the memory controller")?;
        let directory = parent.join(format!("pagestall-bench-{}", std::process::id()));
        fs::create_dir(&directory)
            .with_context(|| format!("cannot make {}", directory.display()))?;
        let made = Self(directory, limit);
        made.set(mib << 20)?;
        // Absent without swap accounting.
        _ = fs::write(made.0.join(swap), "0");
        Ok(made)
    }

    pub fn set(&self, bytes: u64) -> Result<()> {
        fs::write(self.0.join(self.1), bytes.to_string()).context("cannot limit memory")
    }

    pub fn refault_bytes(&self) -> Result<f64> {
        let stat = fs::read_to_string(self.0.join("memory.stat"))?;
        let pages = stat
            .lines()
            .find_map(|it| it.strip_prefix("workingset_refault_file "));
        // SAFETY: no preconditions.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as f64;
        Ok(pages
            .context("memory.stat counts no refaults")?
            .parse::<f64>()?
            * page)
    }

    /// The same program and arguments, under the limit from their first instruction.
    pub fn around(&self, inner: &Command) -> Command {
        let mut shell = command("sh");
        shell.args(["-c", r#"echo 0 > "$0/cgroup.procs" && exec "$@""#]);
        shell
            .arg(&self.0)
            .arg(inner.get_program())
            .args(inner.get_args());
        shell
    }
}

impl Drop for Limit {
    fn drop(&mut self) {
        // A killed process takes a moment to leave.
        let removed = (0..100).any(|attempt| {
            thread::sleep(Duration::from_millis(attempt));
            fs::remove_dir(&self.0).is_ok()
        });
        if !removed {
            eprintln!("warning: {} is left behind", self.0.display());
        }
    }
}
