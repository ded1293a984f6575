//! The checks that `doctor` makes of the host, each with a remedy if it fails.

use std::fs::File;
use std::io::Read;

use pagestall_model::{Figure, Window, units};
use rustix::fs::{Access, access};
use rustix::process::{Resource, getrlimit};
use rustix::thread::CapabilitySet;

use crate::observe::host::cgroup::Hierarchy;
use crate::observe::host::{Root, capabilities};

pub struct Check {
    pub name: &'static str,
    pub found: String,
    /// `None` when all is well.
    pub remedy: Option<String>,
}

impl Check {
    pub fn passed(name: &'static str, found: impl Into<String>) -> Self {
        Self {
            name,
            found: found.into(),
            remedy: None,
        }
    }

    pub fn failed(name: &'static str, found: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            name,
            found: found.into(),
            remedy: Some(remedy.into()),
        }
    }
}

pub fn of_host(root: &Root) -> Vec<Check> {
    vec![
        privileges(),
        btf(root),
        symbols(root),
        other_processes(),
        cgroups(root),
        io_uring(root),
        locked_memory(),
    ]
}

pub fn of_kernel(window: &Window) -> Vec<Check> {
    let probes = match window.sources.why_missing(Figure::FaultFunctions) {
        None => Check::passed(
            "function_probes",
            "allowed, so faults and page cache inserts are timed exactly",
        ),
        Some(reason) => Check::failed(
            "function_probes",
            reason,
            "everything else works, but exact fault and insert times need a kernel that allows fentry",
        ),
    };
    let locks = if window.host.per_vma_locks {
        Check::passed(
            "per_vma_locks",
            "supported, so page faults rarely wait for mmap_lock",
        )
    } else {
        Check::failed(
            "per_vma_locks",
            "every page fault takes mmap_lock",
            "most faults avoid it on Linux 6.6 and later",
        )
    };
    vec![probes, locks]
}

fn privileges() -> Check {
    match &capabilities::lacking_for_probes()[..] {
        [] => Check::passed("privileges", "CAP_BPF and CAP_PERFMON"),
        lacking => Check::failed(
            "privileges",
            format!("missing {}", lacking.join(" and ")),
            "run pagestall with sudo",
        ),
    }
}

fn btf(root: &Root) -> Check {
    match File::open(root.join("sys/kernel/btf/vmlinux")) {
        Ok(_) => Check::passed("btf", "/sys/kernel/btf/vmlinux"),
        Err(error) => Check::failed(
            "btf",
            format!("no BTF ({error})"),
            "use a kernel built with CONFIG_DEBUG_INFO_BTF=y",
        ),
    }
}

fn symbols(root: &Root) -> Check {
    // Per-CPU symbols come first on some kernels, and the first of those is at zero.
    let mut text = String::new();
    _ = File::open(root.join("proc/kallsyms"))
        .and_then(|file| file.take(4096).read_to_string(&mut text));
    if text
        .lines()
        .any(|line| line.len() > 16 && !line.starts_with("0000000000000000"))
    {
        return Check::passed("kernel_symbols", "readable in /proc/kallsyms");
    }
    Check::failed(
        "kernel_symbols",
        "hidden, so CPU time is not broken down and more off-CPU time counts as `other`",
        "grant CAP_SYSLOG, with kernel.kptr_restrict at most 1",
    )
}

fn other_processes() -> Check {
    if capabilities::has(CapabilitySet::SYS_PTRACE) {
        return Check::passed("process_maps", "other users' mappings can be read");
    }
    Check::failed(
        "process_maps",
        "mapped sizes and user stacks are available only for your own processes",
        "grant CAP_SYS_PTRACE",
    )
}

fn cgroups(root: &Root) -> Check {
    let Some(hierarchy) = Hierarchy::of(root, "memory") else {
        return Check::failed(
            "cgroups",
            "no memory controller, so limits are unknown",
            "mount /sys/fs/cgroup",
        );
    };
    let version = if hierarchy.v2 { "v2" } else { "v1" };
    if hierarchy
        .own_directory(root)
        .is_some_and(|own| access(own, Access::WRITE_OK).is_ok())
    {
        return Check::passed("cgroups", format!("memory controller under {version}"));
    }
    let found = format!(
        "memory controller under {version}, but `ab` cannot create a cgroup for its memory pressure scenario"
    );
    Check::failed("cgroups", found, "run `ab` with sudo")
}

fn io_uring(root: &Root) -> Check {
    match io_uring::IoUring::new(2) {
        Ok(_) => Check::passed("io_uring", "available to `read` and `ab`"),
        Err(error)
            if root
                .sysctl("kernel.io_uring_disabled")
                .is_some_and(|value| value != 0) =>
        {
            Check::failed(
                "io_uring",
                format!("refused ({error})"),
                "set the sysctl kernel.io_uring_disabled to 0",
            )
        }
        Err(error) => Check::failed(
            "io_uring",
            format!("refused ({error})"),
            "allow it in the seccomp profile, or use a kernel that has it",
        ),
    }
}

fn locked_memory() -> Check {
    const ENOUGH: u64 = 64 << 20;
    match getrlimit(Resource::Memlock).current {
        Some(limit) if limit < ENOUGH && !capabilities::has(CapabilitySet::IPC_LOCK) => {
            Check::failed(
                "locked_memory",
                format!(
                    "limited to {}, so the reader may be unable to register its buffers",
                    units::bytes(limit)
                ),
                "raise `ulimit -l`, or grant CAP_IPC_LOCK",
            )
        }
        _ => Check::passed(
            "locked_memory",
            "enough for the reader's registered buffers",
        ),
    }
}
