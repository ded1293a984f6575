//! The engines that the scorecard and the slow tests run.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use super::debs::Debs;
use super::{apt, conda, python};
use crate::paths;

/// The variable that tells the tests where [`dir`] is.
pub const VARIABLE: &str = "PAGESTALL_TEST_ENGINES";

/// What Debian lacks, or has only in an old version.
const CONDA_PACKAGES: [&str; 3] = ["mongodb=8.3", "go-nocgo=1.26", "postgresql=18"];

/// Holds the engines that apt does not install: `conda` from conda-forge, `venv` from PyPI, and `prometheus`.
pub fn dir() -> PathBuf {
    paths::cache().join("engines")
}

pub fn install() -> Result<()> {
    apt::install(&["postgresql", "python3", "liblucene8-java"])?;
    apt::provide(&[
        ("db_bench", "rocksdb-tools"),
        ("mariadbd", "mariadb-server-core"),
        ("mariadb", "mariadb-client-core"),
        ("redis-server", "redis-server"),
        ("java", "default-jdk-headless"),
        ("etcd", "etcd-server"),
        ("clickhouse-server", "clickhouse-server"),
        ("node", "nodejs"),
        ("musl-gcc", "musl-tools"),
        ("mkfs.ext4", "e2fsprogs"),
        ("ss", "iproute2"),
        ("sysctl", "procps"),
    ])?;
    // Unpacked and not installed, since its package would also set up a service.
    let prometheus = Debs::Native.program("prometheus", "prometheus")?;
    fs::create_dir_all(dir())?;
    if !dir().join("prometheus").exists() {
        paths::copy(&prometheus, &dir().join("prometheus"))?;
    }
    python::with_packages("xtask/engines.txt", &dir().join("venv"), "/usr/bin/python3")?;
    conda::install(&dir().join("conda"), &CONDA_PACKAGES)
}
