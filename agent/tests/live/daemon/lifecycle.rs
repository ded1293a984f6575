//! Starting and stopping.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::os::unix::net::UnixDatagram;
use std::{fs, io};

use pagestall_testkit::daemon::Daemon;
use pagestall_testkit::process::{PATIENCE, run, wait_for};
use pagestall_testkit::{env, serial};
use rustix::process::Signal;

#[test]
fn a_signal_ends_it_cleanly_and_the_service_manager_is_told() {
    let _turn = serial();
    for signal in [Signal::TERM, Signal::INT] {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("notify");
        let manager = UnixDatagram::bind(&path).unwrap();
        manager.set_read_timeout(Some(PATIENCE)).unwrap();
        let told = || {
            let mut message = [0; 64];
            let length = manager.recv(&mut message).unwrap();
            String::from_utf8_lossy(&message[..length]).into_owned()
        };
        let mut command = env::pagestall();
        command.env("NOTIFY_SOCKET", &path);
        let daemon = Daemon::under(command, "");
        assert_eq!(told(), "READY=1");

        let _silent = std::net::TcpStream::connect(daemon.address).unwrap();
        daemon.scrape();
        daemon.process.signal(signal);
        let finished = daemon.process.finish().expect_code(0);
        assert_eq!((&*told(), &*finished.stdout), ("STOPPING=1", ""));
    }
}

/// The keys in fdinfo, with the `bpf` commands that find the next id of each kind.
const OBJECTS: [(&str, i32); 3] = [("prog_id", 11), ("map_id", 12), ("link_id", 31)];

fn exists(next_id_command: i32, id: u32) -> bool {
    // start_id, next_id, open_flags
    let mut attributes = [id - 1, 0, 0];
    let size = size_of_val(&attributes);
    // SAFETY: the kernel reads and writes at most `size` bytes of `attributes`.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, next_id_command, &raw mut attributes, size) };
    let error = io::Error::last_os_error();
    assert!(result == 0 || error.kind() == io::ErrorKind::NotFound);
    result == 0 && attributes[1] == id
}

#[test]
fn nothing_is_left_in_the_kernel_after_kill_9() {
    let _turn = serial();
    let daemon = Daemon::start("");
    let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", daemon.process.pid())).unwrap();
    let info: String = descriptors
        .filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok())
        .collect();
    let mut held = BTreeSet::new();
    for (key, command) in OBJECTS {
        let id = |line: &str| line.strip_prefix(key)?[1..].trim().parse::<u32>().ok();
        held.extend(info.lines().filter_map(id).map(|id| (command, id)));
        assert!(held.iter().any(|it| it.0 == command), "it has no {key}");
    }
    assert!(held.iter().all(|&(command, id)| exists(command, id)));

    daemon.process.signal(Signal::KILL);
    daemon.process.finish();
    wait_for("the kernel to free them", || {
        held.retain(|&(command, id)| exists(command, id));
        held.is_empty().then_some(())
    });
}

#[test]
fn a_busy_port_is_named_with_the_remedy() {
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = holder.local_addr().unwrap().port();
    let listen = format!("--listen=localhost:{port}");
    let failed = run(env::pagestall().args(["daemon", &listen])).expect_code(1);
    for part in [&format!("127.0.0.1:{port}"), "in use", "--listen"] {
        assert!(failed.stderr.contains(part), "{}", failed.stderr);
    }
}

#[test]
fn a_bad_value_is_wrong_usage_as_a_flag_and_as_a_variable() {
    for (flag, value) in [
        ("listen", "127.0.0.1"),
        ("max-groups", "0"),
        ("expire-after", "soon"),
        ("per-pid", "perhaps"),
    ] {
        let variable = format!("PAGESTALL_{}", flag.to_uppercase().replace('-', "_"));
        let as_flag = run(env::pagestall().args(["daemon", &format!("--{flag}={value}")]));
        let as_variable = run(env::pagestall().arg("daemon").env(variable, value));
        for failed in [as_flag, as_variable] {
            assert!(failed.expect_code(2).stderr.contains(flag));
        }
    }
}

#[test]
fn every_flag_has_a_variable_and_a_line_in_the_docs() {
    let docs = include_str!("../../../../docs/daemon.md");
    let help = run(env::pagestall().args(["daemon", "--help"])).expect_code(0);
    let lines = help.stdout.lines();
    let flags = lines.filter_map(|line| line.strip_prefix("      --")?.split(' ').next());
    let flags: Vec<_> = flags.collect();
    assert!(flags.contains(&"listen"), "{}", help.stdout);
    for flag in flags {
        let variable = format!("PAGESTALL_{}=", flag.to_uppercase().replace('-', "_"));
        assert!(help.stdout.contains(&variable), "no {variable}");
        assert!(docs.contains(&format!("`--{flag}")), "--{flag}");
    }
}
