//! No output costs another, or an earlier one.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::ipc::files_in;
use crate::replay::{directory, report, shown};
use crate::support::attribute::Attribute;
use crate::support::check::mentions;
use crate::support::files::Scratch;
use crate::support::mounts::Mounts;
use crate::support::process::run;
use crate::support::workload::Workload;
use crate::support::{env, serial};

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

#[test]
fn a_file_that_is_replaced_keeps_its_links_and_its_mode() {
    let (scratch, saved) = (Scratch::new(), directory().join("thrash.pagestall"));
    let [file, soft, hard] = ["file", "soft", "hard"].map(|name| scratch.join(name));
    fs::write(&file, vec![b'x'; 1 << 20]).unwrap();
    fs::set_permissions(&file, Permissions::from_mode(0o640)).unwrap();
    symlink(&file, &soft).unwrap();
    run(report(&saved).arg("-o").arg(&soft)).expect_code(0);
    assert_eq!(fs::read_to_string(&file).unwrap(), shown(&saved, "text"));
    fs::hard_link(&file, &hard).unwrap();
    run(report(&saved).args(["-f", "json", "-o"]).arg(&hard)).expect_code(0);
    assert_eq!(fs::read_to_string(&file).unwrap(), shown(&saved, "json"));
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert!(soft.is_symlink() && files_in(scratch.path()).len() == 3);
}

#[test]
fn two_outputs_cannot_be_one_file() {
    let (scratch, saved) = (Scratch::new(), directory().join("thrash.pagestall"));
    let both = run(report(&saved)
        .args(["-o", "x", "--folded", "./x"])
        .current_dir(scratch.path()));
    mentions(&both.expect_code(1).stderr, &["different file"]);
    let redirected = File::create(scratch.join("y")).unwrap();
    let ended = report(&saved)
        .arg("--folded")
        .arg(scratch.join("y"))
        .stdout(redirected)
        .output();
    mentions(
        &String::from_utf8_lossy(&ended.unwrap().stderr),
        &["different file"],
    );
}
