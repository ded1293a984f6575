//! The capabilities that this process has.

use rustix::thread::{CapabilitySet, capabilities};

pub fn has(capability: CapabilitySet) -> bool {
    capabilities(None).is_ok_and(|sets| sets.effective.contains(capability))
}

/// Which of the capabilities needed to load the probes are lacking.
pub fn lacking_for_probes() -> Vec<&'static str> {
    let needed = [
        (CapabilitySet::BPF, "CAP_BPF"),
        (CapabilitySet::PERFMON, "CAP_PERFMON"),
    ];
    let lacking = needed
        .into_iter()
        .filter(|(capability, _)| !has(*capability) && !has(CapabilitySet::SYS_ADMIN));
    lacking.map(|(_, name)| name).collect()
}

/// Whether executing this binary raised the caller's privileges, through file capabilities or
/// setuid.
pub fn are_raised_by_exec() -> bool {
    // SAFETY: no preconditions.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}
