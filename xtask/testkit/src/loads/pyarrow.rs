//! The mmap collapse with a real engine: pyarrow processes that leave their cgroup little cache.

use crate::attribute::Attribute;
use crate::cgroup::{Cgroup, counter};
use crate::files::Scratch;
use crate::json::Json;
use crate::workload::{Gated, Workload};
use crate::{MIB, env, process};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/loads/arrow_scan.py");

/// Eight files of 64 MiB.
pub fn generate(scratch: &Scratch) {
    process::run(env::python().args([SCRIPT, "generate"]).arg(scratch.path())).expect_code(0);
}

/// An engine of eight threads over two files of its own, in `cgroup` from its first instruction.
fn engine(scratch: &Scratch, cgroup: &Cgroup, number: usize) -> Gated {
    let mut python = env::python();
    python.args([SCRIPT, "scan"]);
    python.args([0, 1].map(|file| scratch.join(format!("part-{}.arrow", 2 * number + file))));
    Workload::under(
        crate::cgroup::inside(cgroup.directory(), &python),
        "--seconds 6",
    )
    .ready()
}

/// Four engines with 20 MiB of cache. Gives the report, and the kernel's count of refaults.
pub fn collapse(scratch: &Scratch, attribute: Attribute) -> (Json, f64) {
    generate(scratch);
    let cgroup = Cgroup::memory(None);
    let engines = [0, 1, 2, 3].map(|number| engine(scratch, &cgroup, number));
    let used = std::fs::read_to_string(cgroup.file("memory.usage_in_bytes", "memory.current"));
    let cache = cgroup.stat("memory.stat", "cache", "file") as u64;
    cgroup.limit_memory(used.unwrap().trim().parse::<u64>().unwrap() - cache + 20 * MIB);
    let watching = attribute
        .args(["--cgroup"])
        .args([cgroup.directory()])
        .watch();
    engines.iter().for_each(Gated::go);
    engines.iter().for_each(|engine| drop(engine.truth()));
    (watching.report(), cgroup.refault_bytes())
}

/// One pass over all the files. Gives the report, and the kernel's count of the bytes read.
pub fn scan(scratch: &Scratch, attribute: Attribute) -> (Json, f64) {
    let mut python = env::python();
    python.args([SCRIPT, "scan"]);
    python.args((0..8).map(|file| scratch.join(format!("part-{file}.arrow"))));
    let engine = Workload(python).ready();
    let read = || counter(format!("/proc/{}/io", engine.pid()), "read_bytes:");
    let (watching, before) = (attribute.pids([&engine]).watch(), read());
    engine.run();
    (watching.report(), read() - before)
}
