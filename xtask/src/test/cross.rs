//! The agent builds for arm64.

use anyhow::{Result, ensure};

use crate::process::cargo;
use crate::setup::{apt, toolchain};
use crate::{build, paths};

const TARGET: &str = "aarch64-unknown-linux-gnu";
const GCC: &str = "aarch64-linux-gnu-gcc";
/// `e_machine` in an ELF header: where it is, and its value for arm64.
const MACHINE: std::ops::Range<usize> = 18..20;
const EM_AARCH64: u16 = 183;

pub fn check() -> Result<()> {
    if paths::which(GCC).is_none() {
        apt::install(&["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"])?;
    }
    let mut build = cargo(["build", "--locked", "--package", build::AGENT]);
    build
        .args(["--target", TARGET])
        // Nothing runs it.
        .args(["--config", "profile.dev.opt-level=0"])
        .args(["--config", "profile.dev.package.'*'.opt-level=0"])
        // `-Zbuild-std` makes build scripts rerun, which would spoil the other stages' builds.
        .env("CARGO_TARGET_DIR", paths::target().join("cross"))
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", GCC)
        .env("CC_aarch64_unknown_linux_gnu", GCC);
    if !toolchain::has_std_for(TARGET)? {
        toolchain::allow_build_std(build.arg("-Zbuild-std"))?;
    }
    let agent = build::executables(&mut build)?.get(build::AGENT)?;
    ensure!(
        paths::read(&agent)?.get(MACHINE) == Some(&EM_AARCH64.to_le_bytes()),
        "{} is no arm64 program",
        agent.display()
    );
    Ok(())
}
