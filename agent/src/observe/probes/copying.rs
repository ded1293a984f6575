//! Whether user stacks may be copied on this kernel, and how many.

use pagestall_ledger::sampling::Allowance;

use super::btf::Btf;

/// One thread unwinds for all CPUs, so beyond this many each gets a smaller share.
const FULL_SHARE_CPUS: u32 = 8;
/// The on-CPU stacks that are captured each second, on a CPU with a full share.
const SAMPLES_PER_SECOND: u32 = 100;

pub const WHY_NOT: &str = "copying stacks can freeze this kernel (5.19 to 6.3 with hardened usercopy; \
     fixed in 6.1.36 and 6.3.10)";

/// Whether copying stacks can deadlock this kernel. With hardened usercopy, affected kernels read
/// user memory from an interrupt under a lock that the interrupted code may hold. The fix,
/// d319f344561d, cannot be detected in BTF, so this goes by the version.
pub fn can_freeze(btf: &Btf) -> bool {
    let system = rustix::system::uname();
    let texts = [system.release(), system.version()].map(|it| it.to_string_lossy());
    btf.function_arguments("__check_object_size").is_some() && lacks_fix(&texts[0], &texts[1])
}

fn lacks_fix(release: &str, build: &str) -> bool {
    let numbers = |text: &str| {
        let mut parts = text.split(|c: char| !c.is_ascii_digit());
        [0; 3].map(|_| {
            parts
                .next()
                .and_then(|it| it.parse::<u32>().ok())
                .unwrap_or(0)
        })
    };
    // Debian's release string always has a patch level of 0. The real version is in the build
    // string.
    let debian = build.split_once("Debian ").map(|(_, rest)| rest);
    matches!(
        numbers(debian.unwrap_or(release)),
        [5, 19, _] | [6, 0 | 2, _] | [6, 1, ..36] | [6, 3, ..10]
    )
}

fn share_divisor(cpus: u32) -> u32 {
    cpus.div_ceil(FULL_SHARE_CPUS).next_power_of_two()
}

/// The limit on the stacks of waits: about 120 a second on a CPU with a full share.
pub fn allowance(cpus: u32) -> Allowance {
    Allowance {
        burst: 256 / share_divisor(cpus),
        interval_shift: 23 + share_divisor(cpus).ilog2(),
    }
}

/// One on-CPU sample in this many has its stack captured.
pub fn sample_stride(cpus: u32, sample_hz: u32) -> u32 {
    (sample_hz * share_divisor(cpus)).div_ceil(SAMPLES_PER_SECOND)
}

#[cfg(test)]
mod tests {
    use super::lacks_fix;

    #[test]
    fn only_kernels_between_the_fault_and_its_fix_are_spared() {
        for (release, build, lacks) in [
            ("5.15.0-91-generic", "#101-Ubuntu SMP", false),
            ("5.19.0-50-generic", "#50-Ubuntu SMP", true),
            ("6.1.25-37.47.amzn2023.x86_64", "#1 SMP", true),
            ("6.1.36", "#1 SMP", false),
            ("6.1.0-9-amd64", "#1 SMP Debian 6.1.27-1 (2023-05-08)", true),
            (
                "6.1.0-18-amd64",
                "#1 SMP Debian 6.1.76-1 (2024-02-01)",
                false,
            ),
            ("6.2.16", "", true),
            ("6.3.9-arch1-1", "", true),
            ("6.3.10", "", false),
            ("6.4.0", "", false),
        ] {
            assert_eq!(lacks_fix(release, build), lacks, "{release}");
        }
    }
}
