//! No output costs another, or an earlier one.

use std::fs::{self};

use pagestall_testkit::attribute::Attribute;
use pagestall_testkit::check::mentions;
use pagestall_testkit::files::{Scratch, files_in};
use pagestall_testkit::mounts::Mounts;
use pagestall_testkit::workload::Workload;
use pagestall_testkit::{env, serial};

#[test]
fn a_full_disk_leaves_the_old_file() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let mounts = Mounts::new(
        scratch.path(),
        "mkdir small && mount -t tmpfs -o size=1 none small",
    );
    let (old, target) = (scratch.join("small/old"), Workload::new("nap").start());
    fs::write(mounts.reach(&old), "earlier").unwrap();
    for flag in ["--output", "--save", "--flamegraph"] {
        let attribute =
            Attribute::under(mounts.command(env::binary())).args(["attribute", "--duration=.2s"]);
        let finished = attribute.pids([&target]).args([flag]).args([&old]).run();
        mentions(&finished.expect_code(1).stderr, &["small/old", "No space"]);
        assert_eq!(fs::read_to_string(mounts.reach(&old)).unwrap(), "earlier");
        assert_eq!(files_in(&mounts.reach(&scratch.join("small"))).len(), 1);
    }
}
