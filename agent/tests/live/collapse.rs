//! The mmap collapse, with a real engine: pyarrow processes that leave their cgroup little cache.
//! Here are its figures; the replay tests have its findings.

use pagestall_testkit::attribute::Attribute;
use pagestall_testkit::check::{self, near, sum, within};
use pagestall_testkit::files::Scratch;
use pagestall_testkit::loads::pyarrow::{collapse, generate, scan};
use pagestall_testkit::{MIB, serial};

#[test]
fn the_collapse_agrees_with_the_kernel() {
    let _turn = serial();
    let (report, refault_bytes) = collapse(&Scratch::new(), Attribute::json());
    check::reconciles(&report);
    let processes = report.list("processes");
    processes.iter().for_each(check::adds_up);
    let room = processes[0].number("memory.cgroup.cache_room_bytes") / MIB as f64;
    within("MiB left for cache", room, 10.0..=25.0);
    near(
        "refaults",
        sum(&processes, "page_cache.refault_bytes"),
        refault_bytes,
        10.0,
    );
}

#[test]
fn a_cold_scan_and_a_warm_one_insert_what_they_read() {
    let (_turn, scratch) = (serial(), Scratch::new());
    generate(&scratch);
    let [cold, warm] = [(); 2].map(|()| scan(&scratch, Attribute::json()));
    let wanted = (8 * 64 * MIB * 6 / 16) as f64;
    within("read cold", cold.1, wanted..);
    assert!(cold.0.text("processes.0.files.0.path").ends_with(".arrow"));
    // Nothing promises that every page of the first is still cached for the second.
    for (report, read) in [cold, warm] {
        let inserted = report.number("processes.0.page_cache.inserted_bytes");
        within(
            "inserted",
            inserted,
            read - 0.02 * wanted..=read + 0.02 * wanted,
        );
    }
}
