//! Runs `read`, `ab` and any command that must fail.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use crate::env;
use crate::files::Scratch;
use crate::json::Json;
use crate::process::run;

/// `pagestall read`; `flags` is split at spaces.
pub fn read(file: &Path, flags: &str) -> Command {
    let mut command = env::pagestall();
    command.arg("read").arg(file).args(flags.split_whitespace());
    command
}

/// What it prints with `--format=json`.
#[track_caller]
pub fn json_of(command: &mut Command) -> Json {
    Json::parse(&run(command.arg("--format=json")).expect_code(0).stdout)
}

#[track_caller]
pub fn assert_fails(command: &mut Command, code: i32, words: &[&str]) {
    let finished = run(command).expect_code(code);
    assert_eq!(finished.stdout, "");
    for word in words {
        assert!(finished.stderr.contains(word), "{}", finished.stderr);
    }
}

/// Makes one system call fail in the child, as a container's seccomp profile does.
pub fn refusing(command: &mut Command, call: libc::c_long, errno: i32) -> &mut Command {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, jf, k| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut filter = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, 1, call as u32),
        step(BPF_RET, 0, libc::SECCOMP_RET_ERRNO | errno as u32),
        step(BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let install = move || {
        rustix::thread::set_no_new_privs(true)?;
        let program = libc::sock_fprog {
            len: filter.len() as u16,
            filter: filter.as_mut_ptr(),
        };
        let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
        // SAFETY: `program` points to that many instructions.
        match unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) } {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        }
    };
    // SAFETY: two system calls, and no allocation.
    unsafe { command.pre_exec(install) }
}

pub fn ab(scratch: &Scratch, flags: &str) -> Command {
    let mut command = env::pagestall();
    command.arg("ab").arg("--dir").arg(scratch.path());
    command.args(flags.split_whitespace());
    command
}

pub fn result(report: &Json, scenario: &str, reader: &str) -> Json {
    let mut results = report.list("results").into_iter();
    let found = results.find(|it| it.at("scenario") == scenario && it.at("reader") == reader);
    found.unwrap_or_else(|| panic!("no {reader} in {scenario}: {report}"))
}
