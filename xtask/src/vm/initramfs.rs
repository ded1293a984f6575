//! The guest's root file system: this machine's programs with their libraries.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::build::{self, Executables};
use crate::paths;
use crate::process::{Run, command};
use crate::setup::apt;

/// Programs that busybox lacks or has with too few options, and their packages.
const TOOLS: [(&str, &str); 7] = [
    ("dash", "dash"),
    ("dmsetup", "dmsetup"),
    ("nsenter", "util-linux"),
    ("prlimit", "util-linux"),
    ("setpriv", "util-linux"),
    ("taskset", "util-linux"),
    ("unshare", "util-linux"),
];

/// The files that every guest gets: where each goes, and where it comes from.
pub struct Contents {
    files: Vec<(PathBuf, PathBuf)>,
    busybox: PathBuf,
}

impl Contents {
    pub fn gather(built: &Executables, extra: &[PathBuf]) -> Result<Self> {
        apt::provide(&TOOLS)?;
        let busybox = apt::borrow("busybox", "busybox-static")?;
        let mut contents = Self {
            files: Vec::new(),
            busybox: busybox.clone(),
        };
        contents.add("bin/busybox", &busybox)?;
        for name in [build::AGENT, build::WORKLOAD, build::TESTS] {
            if let Ok(program) = built.get(name) {
                contents.add(Path::new("usr/bin").join(name), &program)?;
            }
        }
        for (tool, _) in TOOLS {
            let found = paths::which(tool).with_context(|| format!("{tool} is not on PATH"))?;
            contents.add(Path::new("usr/bin").join(tool), &found)?;
        }
        for file in extra {
            let name = file.file_name().unwrap_or_default();
            contents.add(Path::new("extra").join(name), &std::path::absolute(file)?)?;
        }
        Ok(contents)
    }

    fn add(&mut self, destination: impl Into<PathBuf>, source: &Path) -> Result<()> {
        self.files.push((destination.into(), source.to_owned()));
        // ldd fails on static programs and on data, which need nothing more.
        let listing = command("ldd").arg(source).output().context("ldd")?.stdout;
        for word in String::from_utf8_lossy(&listing).split_whitespace() {
            if let Some(relative) = word.strip_prefix('/') {
                self.files.push((relative.into(), word.into()));
            }
        }
        Ok(())
    }

    /// Writes an archive under `dir` whose init loads `modules` and runs the shell script `job`.
    pub fn pack(&self, dir: &Path, modules: &[PathBuf], job: &str) -> Result<PathBuf> {
        let tree = dir.join("root");
        for (destination, source) in &self.files {
            if !tree.join(destination).exists() {
                paths::copy(source, &tree.join(destination))?;
            }
        }
        for (order, module) in modules.iter().enumerate() {
            let bytes = match module.extension().and_then(|suffix| suffix.to_str()) {
                Some("xz") => self.expand("xzcat", module)?,
                Some("gz") => self.expand("zcat", module)?,
                _ => paths::read(module)?,
            };
            paths::write(&tree.join(format!("modules/{order:02}.ko")), bytes)?;
        }
        paths::write(&tree.join("job"), job)?;
        paths::write(&tree.join("init"), include_str!("init.sh"))?;
        fs::set_permissions(tree.join("init"), Permissions::from_mode(0o755))?;

        let archive = dir.join("initramfs.cpio");
        // Tests also run programs as other users, whatever the umask here.
        let script = r#"chmod -R a+rX . && find . | "$0" cpio -o -H newc -R 0:0"#;
        command("sh")
            .args(["-c", script])
            .arg(&self.busybox)
            .current_dir(&tree)
            .stdout(File::create(&archive)?)
            .run()?;
        Ok(archive)
    }

    fn expand(&self, applet: &str, file: &Path) -> Result<Vec<u8>> {
        let output = command(&self.busybox).arg(applet).arg(file).output()?;
        anyhow::ensure!(output.status.success(), "cannot expand {}", file.display());
        Ok(output.stdout)
    }
}
