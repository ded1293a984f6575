//! A folder with the segments of two hosts, beside one host's record that only resembles it.

use std::fs::File;

use pagestall_model::{About, Entry, Moment, Name, SECOND_NS, Window};
use pagestall_store::{Content, Writer};
use pagestall_testkit::check::mentions;
use pagestall_testkit::env;
use pagestall_testkit::files::Scratch;
use pagestall_testkit::json::Json;
use pagestall_testkit::process::run;
use pagestall_testkit::saved::{report, shown};

const EPOCH: u64 = 1_700_000_000;
const DAY: u64 = 86_400;
const SECONDS: u64 = 20;

/// A segment's number, host name and boot id, then its start by the clock and by the host's uptime.
type Segment = (u64, &'static str, &'static str, u64, u64);

fn write(folder: &Scratch, (number, host, boot, at, uptime): Segment, tail: &str) {
    let start = Moment {
        wall_ns: (EPOCH + at) * SECOND_NS,
        steady_ns: uptime * SECOND_NS,
    };
    let name = Content::Profile
        .file_name(number, start.wall_ns)
        .replace("-look", tail);
    let mut writer = Writer::new(File::create_new(folder.join(name)).unwrap());
    let about = Entry::About(About {
        start,
        host_name: Name::new(host),
        boot_id: Name::new(boot),
        recorded: tail.is_empty(),
        ..About::default()
    });
    writer.write(&about).unwrap();
    for second in 0..SECONDS {
        let mut window = Window {
            start: start.after(second * SECOND_NS),
            duration_ns: SECOND_NS,
            ..Window::default()
        };
        window.host.page_bytes = 4096;
        writer.write(&Entry::Window(window.into())).unwrap();
    }
}

fn folder(segments: &[Segment]) -> Scratch {
    let folder = Scratch::new();
    segments.iter().for_each(|it| write(&folder, *it, ""));
    folder
}

#[test]
fn two_hosts_are_refused_by_every_command() {
    let ours = (7, "db-1", "a", 0, 9 * DAY);
    for theirs in [
        (7, "db-2", "b", 3, 5 * DAY),
        // Its record is longer, has the next number, or was copied on another day.
        (90, "db-2", "b", 3, 5 * DAY),
        (8, "db-2", "b", 3, 5 * DAY),
        (90, "db-2", "b", DAY, 5 * DAY),
        // It booted after the other was gone.
        (7, "db-2", "b", DAY, 60),
        // A clone with the same name, and a container on the same kernel.
        (7, "db-1", "b", 3, 5 * DAY),
        (90, "db-2", "a", 3, 9 * DAY + 3),
    ] {
        let folder = folder(&[ours, theirs]);
        for command in [
            &["report"][..],
            &["top"],
            &["compare", "--before=..", "--after=.."],
        ] {
            let refused = run(env::pagestall().args(command).arg(folder.path())).expect_code(1);
            mentions(
                &refused.stderr,
                &["000007-", "db-1", theirs.1, "a folder of its own"],
            );
        }
    }
}

#[test]
fn one_hosts_record_opens_whole() {
    let first = (7, "pod-x", "a", 0, 9 * DAY);
    for then in [
        // A restart and a reboot, each under a new name.
        (8, "pod-y", "a", 30, 9 * DAY + 30),
        (8, "pod-y", "b", 300, 60),
        // The same, with the segments in between removed.
        (90, "pod-y", "a", DAY, 10 * DAY),
        (90, "pod-y", "b", DAY, 60),
        // It came back with its clock two hours behind.
        (8, "pod-y", "b", 3, 7200),
        // A backup into which the record was copied again after it had been wiped.
        (7, "pod-x", "b", DAY, 60),
    ] {
        let report = Json::parse(&shown(folder(&[first, then]).path(), "json"));
        assert_eq!(
            report.number("window_seconds"),
            2.0 * SECONDS as f64,
            "{then:?}"
        );
    }
}

#[test]
fn a_period_with_one_host_is_reported_without_the_others_profile() {
    let folder = folder(&[(7, "db-1", "a", 0, 9 * DAY), (7, "db-2", "b", DAY, 5 * DAY)]);
    let first_hour = || {
        let flags = [format!("--to=@{}", EPOCH + 3600), "--format=json".into()];
        Json::parse(&run(report(folder.path()).args(flags)).expect_code(0).stdout)
    };
    write(&folder, (2, "db-2", "b", 0, 4 * DAY), "-look");
    assert_eq!(first_hour().text("host.name"), "db-1");
    assert_eq!(first_hour().number("closer_looks.count"), 0.0);
    write(&folder, (7, "db-1", "a", 0, 9 * DAY), "-look");
    assert_eq!(first_hour().number("closer_looks.count"), 1.0);
}
