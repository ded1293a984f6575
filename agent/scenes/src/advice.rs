//! Checks the commands in a report's advice: they must work, and must not evict the stalled
//! process's files.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::Mutex;

use pagestall_testkit::check::within;
use pagestall_testkit::env;
use pagestall_testkit::files::{Scratch, undropped_bytes};
use pagestall_testkit::json::Json;

/// The prefix of each kind of command. A live scene runs the first command of each kind that it
/// meets.
pub const KINDS: [&str; 14] = [
    "pagestall ab --like mmap-random",
    "pagestall ab --like mmap",
    "pagestall ab --like pread",
    "pagestall ab --scenarios",
    "pagestall ab --readers",
    "pagestall attribute",
    "pagestall read",
    "taskset",
    "renice",
    "sysctl",
    "ipcs",
    "df",
    "ss",
    // These change the whole host, so only the scorecard's remedies run them.
    "echo",
];

/// The commands in a report: any text in backticks that is a program name with arguments.
pub fn commands(report: &Json) -> Vec<String> {
    let findings = report.list("findings");
    let texts = findings.iter().map(|it| it.text("advice"));
    let texts = texts.chain([report.text("verdict")]);
    let quoted = texts.flat_map(|it| it.split('`').skip(1).step_by(2));
    let is_program = |word: &str| word.bytes().all(|it| it.is_ascii_lowercase() || it == b'-');
    let is_command = |text: &&str| match Vec::from_iter(text.split(' '))[..] {
        [first, second, ..] => {
            is_program(first)
                && (second.starts_with('-') || KINDS.iter().any(|it| text.starts_with(it)))
        }
        _ => false,
    };
    quoted.filter(is_command).map(str::to_owned).collect()
}

#[track_caller]
pub fn kind(command: &str) -> &'static str {
    let found = KINDS.into_iter().find(|it| command.starts_with(it));
    found.unwrap_or_else(|| panic!("no test runs `{command}`"))
}

/// Runs the commands exactly as printed, in the folder of the stalled process's files. That process
/// must still be alive.
pub fn follow(report: &Json, files: &Scratch) {
    static FOLLOWED: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let undropped = || {
        let mut files = pagestall_testkit::files::files_in(files.path());
        files.retain(|it| {
            it.metadata()
                .is_ok_and(|it| it.is_file() && it.len() >= 1 << 20)
        });
        files.iter().map(|it| undropped_bytes(it)).sum::<f64>()
    };
    for command in commands(report) {
        let kind = kind(&command);
        if kind == "echo" || env::in_guest() || !FOLLOWED.lock().unwrap().insert(kind) {
            continue;
        }
        let before = undropped();
        let script = format!("pagestall() {{ \"$0\" \"$@\"; }}; {command}");
        let mut shell = Command::new("sh");
        shell.args(["-c", &script]).arg(env::binary());
        // Run it with no timeout, since a whole trial takes minutes.
        let output = shell.current_dir(files.path()).output().unwrap();
        assert!(output.status.success(), "{command}: {output:?}");
        println!(
            "followed {command}\n{}",
            String::from_utf8_lossy(&output.stdout)
        );
        // Allow a tenth for pages that the kernel reclaimed. A trial on these files would drop them
        // all.
        within("not dropped", undropped(), 0.9 * before..);
    }
}
