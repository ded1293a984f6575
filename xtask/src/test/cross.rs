//! The agent builds for arm64.

use anyhow::{Result, ensure};

use crate::{build, paths};

/// `e_machine` in an ELF header: where it is, and its value for arm64.
const MACHINE: std::ops::Range<usize> = 18..20;
const EM_AARCH64: u16 = 183;

pub fn check() -> Result<()> {
    let mut build = build::for_arm64("cross")?;
    // Nothing runs it.
    build
        .args(["--config", "profile.dev.opt-level=0"])
        .args(["--config", "profile.dev.package.'*'.opt-level=0"]);
    let agent = build::executables(&mut build)?.get(build::AGENT)?;
    ensure!(
        paths::read(&agent)?.get(MACHINE) == Some(&EM_AARCH64.to_le_bytes()),
        "{} is no arm64 program",
        agent.display()
    );
    Ok(())
}
