//! The guest's root file system: programs with their libraries.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::arch::Arch;
use crate::build::{self, Executables};
use crate::paths;
use crate::process::{Run, command};
use crate::setup::apt;
use crate::setup::debs::{self, Debs};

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

/// What those and our own programs need on arm64, where `ldd` cannot tell us.
const ARM64_LIBRARIES: [&str; 8] = [
    "libc6",
    "libcap-ng0",
    "libdevmapper1.02.1",
    "libgcc-s1",
    "libpcre2-8-0",
    "libselinux1",
    "libsmartcols1",
    "libudev1",
];

/// The files that every guest gets: where each goes, and where it comes from.
pub struct Contents {
    files: Vec<(PathBuf, PathBuf)>,
    /// This machine's, which packs them.
    busybox: PathBuf,
}

impl Contents {
    pub fn gather(arch: Arch, built: &Executables, extra: &[PathBuf]) -> Result<Self> {
        let mut contents = Self {
            files: Vec::new(),
            busybox: debs::borrow("busybox", "busybox-static")?,
        };
        match arch {
            Arch::X86 => contents.add_native_tools()?,
            Arch::Arm64 => contents.add_arm64_tools()?,
        }
        for name in [build::AGENT, build::WORKLOAD, build::LIVE, build::REPLAY] {
            if let Ok(program) = built.get(name) {
                contents.add(Path::new("usr/bin").join(name), &program)?;
            }
        }
        for file in extra {
            let name = file.file_name().unwrap_or_default();
            contents.add(Path::new("extra").join(name), &std::path::absolute(file)?)?;
        }
        Ok(contents)
    }

    fn add_native_tools(&mut self) -> Result<()> {
        apt::provide(&TOOLS)?;
        self.add("bin/busybox", &self.busybox.clone())?;
        TOOLS.iter().try_for_each(|(tool, _)| {
            let found = paths::which(tool).with_context(|| format!("{tool} is not on PATH"))?;
            self.add(Path::new("usr/bin").join(tool), &found)
        })
    }

    fn add_arm64_tools(&mut self) -> Result<()> {
        let debs = Debs::Arm64;
        self.add("bin/busybox", &debs.program("busybox", "busybox-static")?)?;
        for (tool, package) in TOOLS {
            let found = debs.program(tool, package)?;
            self.add(Path::new("usr/bin").join(tool), &found)?;
        }
        for package in ARM64_LIBRARIES {
            for file in paths::files_under(&debs.unpack(package)?)? {
                let is_library = |dir: &Path| dir.ends_with("lib/aarch64-linux-gnu");
                if let Some(name) = file.file_name()
                    && file.parent().is_some_and(is_library)
                {
                    self.files.push((Path::new("lib").join(name), file));
                }
            }
        }
        Ok(())
    }

    /// Adds every file under `source`, as data.
    pub fn add_tree(&mut self, destination: &str, source: &Path) -> Result<()> {
        for file in paths::files_under(source)? {
            let inside = Path::new(destination).join(file.strip_prefix(source)?);
            self.files.push((inside, file));
        }
        Ok(())
    }

    /// Adds a program with its libraries.
    pub fn add(&mut self, destination: impl Into<PathBuf>, source: &Path) -> Result<()> {
        self.files.push((destination.into(), source.to_owned()));
        self.files.extend(libraries(source)?);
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

/// The libraries that `program` loads: where each goes under another root, and where it is here.
pub fn libraries(program: &Path) -> Result<Vec<(PathBuf, PathBuf)>> {
    // ldd fails on static and foreign programs, and on data.
    let listing = command("ldd").arg(program).output().context("ldd")?.stdout;
    let listing = String::from_utf8_lossy(&listing);
    let places = |word: &str| Some((word.strip_prefix('/')?.into(), word.into()));
    Ok(listing.split_whitespace().filter_map(places).collect())
}
