//! Whose loss an eviction is, when its file was warmed by somebody else.

use std::fs;

use pagestall_testkit::attribute::Attribute;
use pagestall_testkit::cast::Cast;
use pagestall_testkit::cgroup::Cgroup;
use pagestall_testkit::check::{near, within};
use pagestall_testkit::daemon::Daemon;
use pagestall_testkit::files::{Scratch, cached_bytes};
use pagestall_testkit::mounts::Mounts;
use pagestall_testkit::workload::Workload;
use pagestall_testkit::{MIB, serial};

const FILE_MIB: u64 = 6;
const FILE: f64 = (FILE_MIB * MIB) as f64;

#[test]
fn a_loss_goes_to_those_who_use_the_file_or_else_to_the_cgroup() {
    let (_turn, scratch, cgroup) = (serial(), Scratch::new(), Cgroup::memory(Some(64)));
    fs::create_dir(scratch.join("lower")).unwrap();
    fs::create_dir(scratch.join("loaded")).unwrap();
    let early = ["mapped", "open", "lower/mapped", "lower/open", "nobodys"];
    let early = early.map(|name| scratch.sparse_file(name, FILE_MIB));
    let late = scratch.sparse_file("loaded/0", FILE_MIB);
    let overlay = Mounts::overlay(&scratch);
    for file in &early {
        Workload::new("read --passes 1")
            .arg(file)
            .inside(&cgroup)
            .ready()
            .run();
    }
    // These never get past their gates, so all that shows is a mapping or a descriptor.
    let users = [
        ("mapper", Workload::new("scan"), "mapped"),
        ("opener", Workload::new("read"), "open"),
        ("overlay-mapper", overlay.workload("scan"), "merged/mapped"),
        ("overlay-opener", overlay.workload("read"), "merged/open"),
        ("late-mapper", Workload::new("scan"), "loaded/0"),
    ];
    let paths = users
        .each_ref()
        .map(|(name, _, file)| (*name, scratch.join(file)));
    let users = users.map(|(name, workload, file)| (name, workload.arg(scratch.join(file))));
    let others = [
        (
            "loader",
            Workload::new("files --count 1 --passes 1").arg(scratch.join("loaded")),
        ),
        (
            "streamer",
            Workload::new("read --passes 1").arg(scratch.sparse_file("stream", 256)),
        ),
    ];
    let cast = Cast::new(
        users
            .into_iter()
            .chain(others)
            .map(|(name, it)| (name, it.inside(&cgroup))),
    );
    // This one has only the mappings to go by.
    let daemon = Daemon::start("--disable-hook open_files");
    let scene = cast.play_under(Attribute::json().pids(cast.all()), |cast| {
        cast.run(&["loader"]);
        cast.run(&["streamer"]);
    });
    let metrics = daemon.scrape();
    // Only now, since whoever looks at a file uses it too.
    for file in early.iter().chain([&late]) {
        assert_eq!(cached_bytes(file), 0.0, "{file:?}");
    }

    for (name, path) in paths {
        let process = scene.process(name);
        near(name, process.number("page_cache.evicted_bytes"), FILE, 10.0);
        near(
            name,
            process
                .entry("files", "path", path.to_str())
                .number("evicted_bytes"),
            FILE,
            10.0,
        );
        assert_eq!(process.text("evicted_by.0.name"), "streamer");
        if name.ends_with("mapper") {
            near(
                name,
                metrics.sum("page_cache_evicted_bytes_total", &[("name", name)]),
                FILE,
                10.0,
            );
        }
    }
    let loader = scene.process("loader");
    within(
        "the loader's",
        loader.number("page_cache.evicted_bytes"),
        ..0.1 * FILE,
    );
    near(
        "nobody's",
        loader.number("memory.cgroup.unclaimed_evicted_bytes"),
        FILE,
        10.0,
    );
    let of_cgroup = metrics.sum("cgroup_evicted_bytes_total", &[("cgroup", cgroup.path())]);
    near(
        "the cgroup's",
        of_cgroup,
        loader.number("memory.cgroup.evicted_bytes"),
        2.0,
    );
}

/// More files than a CPU keeps counts of at once, so that some reach the table by either way.
#[test]
fn each_of_many_files_loses_what_came_in_and_did_not_stay() {
    const KIB: u64 = 256;
    let (_turn, scratch, cgroup) = (serial(), Scratch::new(), Cgroup::memory(Some(16)));
    let folder = scratch.sparse_files("many", 200, KIB);
    let reader = Workload::new("files --count 200 --passes 1").arg(&folder);
    let cast = Cast::new([("reader", reader.inside(&cgroup))]);
    let scene = cast.play_under(Attribute::json().pids(cast.all()), |cast| {
        cast.run(&["reader"])
    });
    let process = scene.process("reader");
    // The limit cannot hold these beside the later ones.
    for number in 0..100 {
        let path = folder.join(number.to_string());
        let file = process.entry("files", "path", path.to_str());
        let gone = (KIB << 10) as f64 - cached_bytes(&path);
        assert_eq!(file.number("evicted_bytes"), gone, "{path:?}");
    }
    within(
        "in all",
        process.number("page_cache.evicted_bytes"),
        (34 * MIB) as f64..,
    );
}
