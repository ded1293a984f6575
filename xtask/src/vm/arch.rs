//! What differs between the guests of each architecture.

use anyhow::Result;

use crate::build::{self, Executables};
use crate::setup::debs::Debs;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Arch {
    #[value(name = "x86-64", alias = "x86_64", alias = "amd64")]
    X86,
    #[value(alias = "aarch64")]
    Arm64,
}

impl Arch {
    pub fn debs(self) -> Debs {
        match self {
            Self::X86 => Debs::Native,
            Self::Arm64 => Debs::Arm64,
        }
    }

    /// How the names of Debian's cloud kernels end.
    pub fn kernel_suffix(self) -> &'static str {
        match self {
            Self::X86 => "-cloud-amd64-unsigned",
            Self::Arm64 => "-cloud-arm64-unsigned",
        }
    }

    /// The emulator, and its package.
    pub fn qemu(self) -> (&'static str, &'static str) {
        match self {
            Self::X86 => ("qemu-system-x86_64", "qemu-system-x86"),
            Self::Arm64 => ("qemu-system-aarch64", "qemu-system-arm"),
        }
    }

    /// A CPU, and a second serial port for the job. Later CPUs have features that are slow to
    /// emulate.
    pub fn hardware(self) -> &'static str {
        match self {
            Self::X86 => "-cpu Nehalem -serial stdio",
            Self::Arm64 => {
                "-machine virt -cpu cortex-a72 -chardev stdio,id=job -device pci-serial,chardev=job"
            }
        }
    }

    /// The kernel hands `JOB_PORT` on to init.
    pub fn boot_options(self) -> &'static str {
        match self {
            // Every other clock is an emulated device, and the hooks read the clock at each switch.
            // A busy host makes timers look broken.
            Self::X86 => "console=ttyS0 JOB_PORT=ttyS1 clocksource=tsc tsc=reliable no_timer_check",
            Self::Arm64 => "console=ttyAMA0 JOB_PORT=ttyS0",
        }
    }

    /// Builds the programs and any `more` targets for a guest.
    pub fn build(self, more: &[&str]) -> Result<Executables> {
        match self {
            Self::X86 => build::dev(more),
            Self::Arm64 => {
                let mut cargo = build::for_arm64("arm64")?;
                cargo.args([
                    "--package",
                    build::WORKLOAD,
                    "--package",
                    build::SCENES,
                    "--bins",
                ]);
                build::executables(cargo.args(more))
            }
        }
    }
}
