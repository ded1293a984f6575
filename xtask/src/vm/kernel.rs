//! The kernels that guests boot.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::arch::Arch;
use crate::paths;

pub const DEFAULT_SERIES: [&str; 2] = ["6.1", "6.12"];
const FENTRY: &str = "CONFIG_DYNAMIC_FTRACE_WITH_DIRECT_CALLS=y";

/// What the guest needs, in the order of loading. A kernel may have any of them built in.
const MODULES: &[&str] = &[
    "crc16",
    "crc64",
    "crc64-rocksoft",
    "crct10dif_common",
    "crc-t10dif",
    "t10-pi",
    "nvme-keyring",
    "nvme-auth",
    "nvme-core",
    "nvme",
    "crc32c_generic",
    "mbcache",
    "jbd2",
    "ext4",
    "dax",
    "dm-mod",
    "md-mod",
    "raid0",
    "raid1",
    "dm-crypt",
    "fuse",
    "overlay",
    "libcrc32c",
    "xor-neon",
    "xor",
    "raid6_pq",
    "zstd_compress",
    "btrfs",
];

pub struct Kernel {
    pub name: String,
    pub image: PathBuf,
    pub modules: Vec<PathBuf>,
    /// Its configuration is at hand, and rules out fentry.
    pub lacks_function_probes: bool,
    /// The same for the memory controller of cgroup v1, which is optional from Linux 6.11.
    pub lacks_cgroup_v1: bool,
}

impl Kernel {
    /// Takes the path of an image, or a series of Debian's such as `6.12`.
    pub fn find(spec: &str, arch: Arch) -> Result<Self> {
        let path = Path::new(spec);
        if path.is_file() {
            let name = path.file_name().unwrap_or_default().display().to_string();
            return Self::at(name, std::path::absolute(path)?);
        }
        if !spec.split('.').all(|part| part.parse::<u32>().is_ok()) {
            bail!("{spec} is neither a kernel image nor a series such as 6.12");
        }
        let boot = arch.debs().unpack(&package_of(spec, arch)?)?.join("boot");
        let image = paths::files_under(&boot)?
            .into_iter()
            .find(|file| release(file).is_some())
            .with_context(|| format!("{} holds no kernel", boot.display()))?;
        Self::at(spec.to_owned(), image)
    }

    fn at(name: String, image: PathBuf) -> Result<Self> {
        let config = format!("config-{}", release(&image).unwrap_or_default());
        let config = fs::read_to_string(image.with_file_name(config));
        Ok(Self {
            name,
            lacks_function_probes: config.as_ref().is_ok_and(|it| !it.contains(FENTRY)),
            lacks_cgroup_v1: config.is_ok_and(|it| it.contains("CONFIG_MEMCG_V1 is not set")),
            modules: find_modules(&image, MODULES)?,
            image,
        })
    }

    /// Has the guest also load these, in this order.
    pub fn with_modules(mut self, names: &[&str]) -> Result<Self> {
        self.modules.extend(find_modules(&self.image, names)?);
        Ok(self)
    }
}

fn find_modules(image: &Path, names: &[&str]) -> Result<Vec<PathBuf>> {
    let files = match module_dir(image) {
        Some(dir) => paths::files_under(&dir)?,
        None => Vec::new(),
    };
    let find = |module| {
        let names = ["", ".xz", ".gz"].map(|suffix| format!("{module}.ko{suffix}"));
        let matches = |file: &&PathBuf| names.iter().any(|name| file.ends_with(name));
        files.iter().find(matches).cloned()
    };
    Ok(names.iter().filter_map(find).collect())
}

fn release(image: &Path) -> Option<&str> {
    image.file_name()?.to_str()?.strip_prefix("vmlinuz-")
}

/// `ROOT/boot/vmlinuz-RELEASE` keeps its modules in `ROOT/lib/modules/RELEASE`.
fn module_dir(image: &Path) -> Option<PathBuf> {
    let (root, release) = (image.parent()?.parent()?, release(image)?);
    ["lib/modules", "usr/lib/modules"]
        .into_iter()
        .map(|dir| root.join(dir).join(release))
        .find(|dir| dir.is_dir())
}

/// The newest package of a series: from the cache if it has one, so that a rerun needs no network.
fn package_of(series: &str, arch: Arch) -> Result<String> {
    let (debs, suffix) = (arch.debs(), arch.kernel_suffix());
    let cached = fs::read_dir(debs.dir())
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    if let Some(package) = newest(series, suffix, cached) {
        return Ok(package);
    }
    let offered = debs.search(&format!("^linux-image-.*{suffix}$"))?;
    newest(series, suffix, offered).with_context(|| {
        format!(
            "apt offers no linux-image-{series}.*{suffix} (Debian 12 has 6.1 and 6.12): \
             pass an image with `cargo xtask vm --kernel PATH`"
        )
    })
}

fn newest(
    series: &str,
    suffix: &str,
    packages: impl IntoIterator<Item = String>,
) -> Option<String> {
    let prefix = format!("linux-image-{series}.");
    packages
        .into_iter()
        .filter(|name| name.starts_with(&prefix) && name.ends_with(suffix))
        .max_by_key(|name| {
            let numbers = name.split(|c: char| !c.is_ascii_digit());
            numbers.filter_map(|n| n.parse().ok()).collect::<Vec<u32>>()
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_of_a_series_is_chosen_by_number() {
        let suffix = Arch::X86.kernel_suffix();
        let newest = |series, packages| newest(series, suffix, packages);
        let name = |release| format!("linux-image-{release}{suffix}");
        let offered = ["6.1.0-9", "6.1.0-59", "6.12.122+deb12", "6.12.95+deb12"].map(name);
        assert_eq!(newest("6.1", offered.clone()), Some(name("6.1.0-59")));
        assert_eq!(
            newest("6.12", offered.clone()),
            Some(name("6.12.122+deb12"))
        );
        assert_eq!(newest("5.15", offered), None);
    }
}
