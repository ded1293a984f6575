//! No output costs another, or an earlier one.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use pagestall_testkit::check::mentions;
use pagestall_testkit::files::{Scratch, files_in};
use pagestall_testkit::process::run;
use pagestall_testkit::saved::{report, shown};
use pagestall_testkit::{env, saved};

#[test]
fn a_file_that_is_replaced_keeps_its_links_and_its_mode() {
    let (scratch, saved) = (Scratch::new(), saved::file("page-cache/thrash"));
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
    let (scratch, saved) = (Scratch::new(), saved::file("page-cache/thrash"));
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

#[test]
fn every_output_is_private_whether_it_is_new_or_was_public() {
    let (scratch, saved) = (Scratch::new(), saved::file("programs/mutex-asleep"));
    let flags = ["output", "flamegraph", "folded", "pprof"];
    let write_all = || {
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"umask 0; exec "$@""#, "sh"]);
        shell.arg(env::binary()).arg("report").arg(&saved);
        shell.args(flags.map(|it| format!("--{it}={it}")));
        run(shell.current_dir(scratch.path())).expect_code(0);
        flags.map(|it| scratch.join(it).metadata().unwrap().permissions().mode() & 0o777)
    };
    assert_eq!(write_all(), [0o600; 4]);

    // An empty file and one with two names are written in place.
    fs::write(scratch.join("folded"), "").unwrap();
    fs::hard_link(scratch.join("pprof"), scratch.join("link")).unwrap();
    for flag in flags {
        fs::set_permissions(scratch.join(flag), Permissions::from_mode(0o644)).unwrap();
    }
    assert_eq!(write_all(), [0o600; 4]);
}
