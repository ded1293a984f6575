//! Waits for a FUSE file system, which the kernel does not mark as I/O.

use pagestall_testkit::cast::Cast;
use pagestall_testkit::check::{near, within};
use pagestall_testkit::files::Scratch;
use pagestall_testkit::mounts::Mounts;
use pagestall_testkit::serial;

#[test]
fn reads_and_opens_wait_for_storage_and_its_server_does_not() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let direct = Mounts::fuse(&scratch, "direct", "--mib 1 --read-ms 100 --direct");
    let cached = Mounts::fuse(&scratch, "cached", "--mib 1 --read-ms 100");
    let opening = Mounts::fuse(&scratch, "opening", "--mib 0 --open-ms 100");
    let read = |mounts: &Mounts, folder| {
        mounts
            .workload("read --block-kib 128 --passes 1")
            .arg(scratch.join(folder).join("data"))
    };
    let cast = Cast::new([
        ("direct", read(&direct.0, "direct")),
        ("cached", read(&cached.0, "cached")),
        (
            "opening",
            opening
                .0
                .workload("files --count 1 --passes 8")
                .arg(scratch.join("opening")),
        ),
    ]);
    let attribute = pagestall_testkit::attribute::Attribute::json();
    let attribute = attribute.pids(cast.all().chain([&direct.1]));
    let scene = cast.play_under(attribute, |cast| cast.run(&["direct", "cached", "opening"]));
    scene.is_sound();
    for name in ["direct", "cached", "opening"] {
        let waited = scene.process(name).number("seconds.disk_io");
        within(name, waited, 0.1..);
        scene.slept_for(name, waited);
        near(
            name,
            scene.process(name).number("counters.remote_seconds"),
            waited,
            2.0,
        );
    }
    let finding = scene
        .report
        .entry("findings", "pids", vec![scene.pid("direct")]);
    assert_eq!(
        (finding.text("kind"), finding.text("reason")),
        ("disk_bound", "remote")
    );
    assert_eq!(
        Some(finding.text("subject")),
        scratch.join("direct").to_str()
    );
    assert_eq!(scene.strangers, 1);
    // Whether it also has to wait for a CPU is up to the machine.
    for finding in scene.report.list("findings") {
        let is_servers = *finding.at("pids") == serde_json::json!([direct.1.pid()]);
        assert!(
            !is_servers || finding.text("kind") == "cpu_starved",
            "{finding}"
        );
    }
}
