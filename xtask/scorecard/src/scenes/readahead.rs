//! Lookups on a loop device that reads far ahead.

use std::fs;
use std::process::Command;

use pagestall_testkit::cgroup::Cgroup;
use pagestall_testkit::process::run;
use pagestall_testkit::workload::Workload;
use pagestall_testkit::{MIB, env};

use super::speed::speed;
use crate::fault::{Play, Variant};

/// Detached, and given its readahead back, when dropped.
struct Loop {
    device: String,
    read_ahead: String,
}

impl Loop {
    fn setting(&self) -> String {
        format!(
            "/sys/block/{}/queue/read_ahead_kb",
            self.device.trim_start_matches("/dev/")
        )
    }
}

impl Drop for Loop {
    fn drop(&mut self) {
        _ = fs::write(self.setting(), &self.read_ahead);
        _ = Command::new("losetup")
            .args(["--detach", &self.device])
            .status();
    }
}

pub fn lookups(play: &Play) -> f64 {
    let (files, image) = (play.join("files"), play.sparse_file("image", 600));
    fs::create_dir(&files).unwrap();
    fs::write(files.join("data"), vec![1; 512 * MIB as usize]).unwrap();
    run(Command::new("mkfs.ext4")
        .args(["-q", "-O", "^has_journal", "-d"])
        .args([&files, &image]))
    .expect_code(0);
    let made = run(Command::new("losetup")
        .args(["--find", "--show", "--direct-io=on"])
        .arg(image));
    let mut disk = Loop {
        device: made.expect_code(0).stdout.trim().to_owned(),
        read_ahead: String::new(),
    };
    disk.read_ahead = fs::read_to_string(disk.setting()).unwrap();
    fs::write(
        disk.setting(),
        if play.variant == Variant::Control {
            "16"
        } else {
            "4096"
        },
    )
    .unwrap();
    if let Variant::Advised(advice) = play.variant {
        // Only ever for the device that this test has made.
        let command = advice
            .split('`')
            .nth(1)
            .filter(|it| it.ends_with(&disk.setting()));
        run(Command::new("sh").args(["-c", command.unwrap()])).expect_code(0);
    }
    let cgroup = Cgroup::memory(Some(128));
    let mounted = Workload::under(Command::new("unshare"), "--mount sh -c");
    let mounted = mounted
        .arg(r#"mount "$0" "$1" && shift && exec "$@""#)
        .arg(&disk.device)
        .arg(&files);
    let lookups = mounted.arg(env::workload()).arg("lookups").arg("--mib=8");
    speed(play, [lookups.arg(files.join("data")).inside(&cgroup)])
}
