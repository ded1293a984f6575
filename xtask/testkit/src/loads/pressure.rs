//! Processes that share a memory limit.

use crate::attribute::Attribute;
use crate::cast::{Cast, Scene};
use crate::cgroup::Cgroup;
use crate::files::{Scratch, cached_bytes};
use crate::process::wait_for;
use crate::workload::Workload;
use crate::{MIB, env, procfs};

pub const EQUALS: [&str; 4] = ["equal-1", "equal-2", "equal-3", "equal-4"];

pub const LIMIT_MIB: u64 = 32;

pub const FILE_MIB: u64 = 16;

pub struct Thrash {
    pub scene: Scene,
    pub cgroup: String,
    pub refault_bytes: f64,
    pub private_bytes: f64,
    /// What was left in the cache of the four files.
    pub cached_bytes: f64,
}

/// Four equal processes, watched as a cgroup, whose files together are twice its limit.
pub fn equals(scratch: &Scratch, attribute: Attribute) -> Thrash {
    let cgroup = Cgroup::memory(Some(LIMIT_MIB));
    let cast = Cast::new(EQUALS.map(|name| {
        let scan = Workload::new("scan --random --threads 2 --small-pages");
        (
            name,
            scan.arg(scratch.cold_file(name, FILE_MIB)).inside(&cgroup),
        )
    }));
    let attribute = attribute.args(["--cgroup"]).args([cgroup.directory()]);
    let scene = cast.play_under(attribute, |cast| {
        cast.beside(&EQUALS, || {
            until_refaulted(&cgroup, 128);
            // For some hundreds of samples.
            let ran = || {
                cast.all()
                    .map(|it| procfs::cpu_seconds(it.pid()))
                    .sum::<f64>()
            };
            wait_for("CPU time", || (ran() >= 3.0).then_some(()));
        })
    });
    Thrash {
        scene,
        cgroup: cgroup.path().into(),
        refault_bytes: cgroup.refault_bytes(),
        private_bytes: cgroup.stat("memory.stat", "rss", "anon"),
        cached_bytes: EQUALS
            .iter()
            .map(|name| cached_bytes(&scratch.join(name)))
            .sum(),
    }
}

fn until_refaulted(cgroup: &Cgroup, mib: u64) {
    wait_for("refaults", || {
        (cgroup.refault_bytes() >= (mib * MIB) as f64).then_some(())
    });
}

/// A streaming reader beside a small tenant, "engine", until `mib` have refaulted.
pub fn neighbours(scratch: &Scratch, attribute: Attribute, mib: u64) -> Scene {
    let cgroup = Cgroup::memory(Some(LIMIT_MIB));
    // Mapped pages in steady use are safe from a reader as slow as an emulated one, so there the tenant
    // reads, in small requests so that refaults cost it time on any disk. The pauses keep what the
    // backup reads during one of its passes above the limit, and below the 256 MiB after which the
    // kernel forgets an eviction.
    let (tenant, backup) = if env::in_guest() {
        (
            "read --no-readahead --block-kib 32 --pause-ms 2",
            "read --pause-ms 4",
        )
    } else {
        ("scan --random --advice random --work-micros 2000", "read")
    };
    let table = scratch.cold_file("table", 12);
    let cast = Cast::new([
        ("engine", Workload::new(tenant).arg(&table).inside(&cgroup)),
        (
            "backup",
            Workload::new(backup)
                .arg(scratch.sparse_file("archive", 1 << 16))
                .inside(&cgroup),
        ),
    ]);
    cast.play_under(attribute.pids([&cast["engine"]]), |cast| {
        cast.beside(&["backup", "engine"], || until_refaulted(&cgroup, mib))
    })
}
