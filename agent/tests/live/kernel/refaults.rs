//! Refaults against `memory.stat`, for loads whose evictions began before the probes did.
//! With `--nocapture` this prints the table of the manual.

use std::fs;

use pagestall_testkit::attribute::Attribute;
use pagestall_testkit::cast::Cast;
use pagestall_testkit::cgroup::Cgroup;
use pagestall_testkit::check::{near, sum, within};
use pagestall_testkit::daemon::Daemon;
use pagestall_testkit::files::Scratch;
use pagestall_testkit::mounts::Mounts;
use pagestall_testkit::workload::Workload;
use pagestall_testkit::{MIB, env, serial};

const LIMIT_MIB: u64 = 24;

/// Each load with its processes, which have a cgroup to themselves.
const LOADS: [(&str, &[&str]); 9] = [
    ("One file, mapped", &["mapped"]),
    ("One file, by `read`", &["read"]),
    ("Many files of one page", &["many"]),
    ("Slow turnover, mapped", &["slow-mapped"]),
    ("Slow turnover, by `read`", &["slow-read"]),
    (
        "A thrasher, and a first-time reader",
        &["thrasher", "newcomer"],
    ),
    ("Two equal tenants", &["tenant-1", "tenant-2"]),
    ("overlayfs", &["overlay"]),
    ("FUSE", &["fuse"]),
];

#[test]
fn each_load_agrees_with_its_cgroup() {
    let _turn = serial();
    loads_agree(&Scratch::new());
}

pub fn loads_agree(scratch: &Scratch) {
    let cgroups = LOADS.map(|_| Cgroup::memory(Some(LIMIT_MIB)));
    fs::create_dir(scratch.join("lower")).unwrap();
    scratch.sparse_file("lower/data", 2 * LIMIT_MIB);
    let overlay = Mounts::overlay(scratch);
    let (fuse, _server) = Mounts::fuse(scratch, "remote", "--mib 48");
    let file_count = if env::in_guest() { 8_000 } else { 100_000 };
    scratch.sparse_files("many", file_count, 4);
    for name in ["slow-mapped", "slow-read"] {
        scratch.sparse_files(name, 24, 2048);
    }
    for name in [
        "mapped", "read", "thrasher", "newcomer", "tenant-1", "tenant-2",
    ] {
        scratch.sparse_file(name, 2 * LIMIT_MIB);
    }
    // In the window, a slow load reads less than the cache holds.
    let workload = |name: &str, slow_count: u64| {
        let own = scratch.join(name);
        let workload = match name {
            "read" => Workload::new("read").arg(own),
            "many" => Workload::new(&format!("files --count {file_count}")).arg(own),
            "slow-mapped" => {
                Workload::new(&format!("files --mapped --count {slow_count}")).arg(own)
            }
            "slow-read" => Workload::new(&format!("files --count {slow_count}")).arg(own),
            "overlay" => overlay.workload("scan").arg(scratch.join("merged/data")),
            "fuse" => fuse.workload("read").arg(scratch.join("remote/data")),
            _ => Workload::new("scan").arg(own),
        };
        let load = LOADS.iter().position(|(_, names)| names.contains(&name));
        workload
            .arg("--passes=1")
            .arg("--small-pages")
            .inside(&cgroups[load.unwrap()])
    };
    let names = LOADS.iter().flat_map(|(_, names)| names.iter().copied());
    for name in names.clone().filter(|name| *name != "newcomer") {
        workload(name, 24).ready().run();
    }

    let cast = Cast::new(names.map(|name| (name, workload(name, 8))));
    let daemon = Daemon::start("");
    let before = daemon.scrape();
    let counted_before = cgroups.each_ref().map(Cgroup::refault_bytes);
    let scene = cast.play_under(Attribute::json().pids(cast.all()), |cast| {
        LOADS.iter().for_each(|(_, names)| cast.run(names));
    });
    let after = daemon.scrape();

    println!("\n| load | `memory.stat`, MiB | `attribute` | daemon |\n|---|---|---|---|");
    let in_daemon = |metric, name| after.rise(&before, metric, &[("name", name)]);
    let mut rows = Vec::new();
    for (((load, names), cgroup), counted_before) in LOADS.iter().zip(&cgroups).zip(counted_before)
    {
        let counted = cgroup.refault_bytes() - counted_before;
        let processes = Vec::from_iter(names.iter().map(|name| scene.process(name)));
        let reported = sum(&processes, "page_cache.refault_bytes");
        let exported: f64 = names
            .iter()
            .map(|name| in_daemon("page_cache_refault_bytes_total", *name))
            .sum();
        let [a, b, c] = [counted, reported, exported].map(|bytes| bytes / MIB as f64);
        println!("| {load} | {a:.1} | {b:.1} | {c:.1} |");
        // Every process but the first-time reader has read its files before.
        let rereaders = names.iter().filter(|name| **name != "newcomer");
        let reread = rereaders.map(|name| scene.process(name).number("page_cache.inserted_bytes"));
        let truth = if counts_old_evictions() {
            counted
        } else {
            reread.sum()
        };
        rows.push((load, truth, [reported, exported]));
    }
    // The kernel's count lags by a batch of pages on each CPU.
    let lag = (64 * env::cpus().len() as u64 * env::page_bytes()) as f64;
    for (load, truth, ours) in rows {
        within(load, truth, (8 * MIB) as f64..);
        let slack = 0.3 * truth + lag;
        ours.into_iter()
            .for_each(|it| within(load, it, truth - slack..=truth + slack));
    }

    let newcomer = scene.process("newcomer");
    let (again, read) = (
        newcomer.number("page_cache.refault_bytes"),
        newcomer.number("page_cache.inserted_bytes"),
    );
    println!(
        "The first-time reader: {:.1} MiB again of {:.1}",
        again / MIB as f64,
        read / MIB as f64
    );
    within("a first-time reader's", again, ..0.05 * read);
    within(
        "in the daemon",
        in_daemon("page_cache_refault_bytes_total", "newcomer"),
        ..0.05 * read,
    );

    // Whatever comes in pushes as much out. What was cached at the start had no known user.
    let (many, cgroup) = (scene.process("many"), [("cgroup", cgroups[2].path())]);
    let (inserted, limit) = (
        many.number("page_cache.inserted_bytes"),
        (LIMIT_MIB * MIB) as f64,
    );
    near(
        "evicted",
        many.number("memory.cgroup.evicted_bytes"),
        inserted,
        10.0,
    );
    near(
        "exported",
        after.rise(&before, "cgroup_evicted_bytes_total", &cgroup),
        inserted,
        10.0,
    );
    for evicted in [
        many.number("page_cache.evicted_bytes"),
        in_daemon("page_cache_evicted_bytes_total", "many"),
    ] {
        within(
            "the process's",
            evicted,
            0.9 * inserted - limit..=1.1 * inserted,
        );
    }
}

/// MGLRU counts only recent ones before 6.5, when it got this function.
fn counts_old_evictions() -> bool {
    let lru_gen = fs::read_to_string("/sys/kernel/mm/lru_gen/enabled").unwrap_or("0x0000".into());
    lru_gen.trim() == "0x0000" || env::kernel_has("workingset_test_recent")
}
