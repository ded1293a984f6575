//! Targets by the names that people know them by.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};

use pagestall_testkit::attribute::Attribute;
use pagestall_testkit::cgroup::Cgroup;
use pagestall_testkit::check::mentions;
use pagestall_testkit::files::Scratch;
use pagestall_testkit::json::Json;
use pagestall_testkit::process::Running;
use pagestall_testkit::workload::Workload;
use pagestall_testkit::{env, serial};

fn report(target: &[&str]) -> Json {
    let finished = Attribute::json()
        .args(target)
        .args(["--duration=200ms"])
        .run();
    Json::parse(&finished.expect_code(0).stdout)
}

fn pids(target: &[&str]) -> Vec<u32> {
    let processes = report(target).list("processes");
    let mut pids = Vec::from_iter(processes.iter().map(|it| it.number("pid") as u32));
    pids.sort_unstable();
    pids
}

#[track_caller]
fn refused(target: &[&str], words: &[&str]) {
    mentions(
        &Attribute::text().args(target).run().expect_code(1).stderr,
        words,
    );
}

#[test]
fn busy_children_that_were_left_out_are_told_of_and_tree_takes_them_in() {
    let _turn = serial();
    // The child ends with its input.
    let mut shell = Command::new("sh");
    let parent = Running::start(
        shell
            .args(["-c", r#""$0" spin --gate; true"#])
            .arg(env::workload()),
    );
    parent.stdout.line_with("ready").unwrap();
    std::io::Write::write_all(&mut parent.stdin(), b"\n").unwrap();
    let pid = parent.pid().to_string();

    let alone = report(&["--pid", &pid]);
    assert_eq!(
        (alone.text("state"), alone.number("left_out.process_count")),
        ("unseen", 1.0)
    );
    mentions(alone.text("verdict"), &[&format!("--tree --pid {pid}")]);
    let whole = report(&["--pid", &pid, "--tree"]);
    assert!(whole.list("processes").len() == 2 && whole.at("left_out").is_null());
    parent.finish();
    mentions(
        &Attribute::text()
            .args(["--tree"])
            .run()
            .expect_code(2)
            .stderr,
        &["--pid or --name"],
    );
}

#[test]
fn a_name_takes_all_who_have_it_however_long_it_is() {
    let _turn = serial();
    let name = format!("named-{}-at-some-length", std::process::id());
    let both = [(); 2].map(|()| Workload::new("block").named(&name).start());
    let mut expected = both.each_ref().map(|it| it.pid());
    expected.sort_unstable();
    assert_eq!(pids(&["--name", &format!(" {name} ")]), expected);
    refused(
        &["--name", &name[..12].to_uppercase()],
        &["no process is named", &name[..15]],
    );
}

#[test]
fn an_engine_is_recognised_by_a_name_that_the_kernel_cuts() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let name = "analytics-engine-server";
    let (target, file) = (
        Workload::new("block").named(name).start(),
        scratch.join("ours.toml"),
    );
    let text = format!("name = 'ours'\nrecognised_by.processes = ['{name}']");
    std::fs::write(&file, text).unwrap();
    let report = report(&[
        "--pid",
        &target.pid().to_string(),
        "--engines",
        file.to_str().unwrap(),
    ]);
    assert_eq!(report.text("processes.0.name"), &name[..15]);
    assert_eq!(report.at("processes.0.engine"), "ours");
}

#[test]
fn more_targets_than_descriptors_are_watched_until_the_last_exits() {
    let (_turn, scratch) = (serial(), Scratch::new());
    // The probes themselves take descriptors for each hook and each CPU.
    let limit = 160 + 2 * std::thread::available_parallelism().unwrap().get();
    let name = format!("many-{}", std::process::id());
    std::os::unix::fs::symlink("/bin/cat", scratch.join(&name)).unwrap();
    // Each ends with its input.
    let start = |_| {
        Command::new(scratch.join(&name))
            .stdin(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let mut cats = Vec::from_iter((0..limit + 20).map(start));
    let all = BTreeSet::from_iter(cats.iter().map(|it| it.id()));
    let listed = Vec::from_iter(all.iter().map(u32::to_string)).join(",");
    let watches = [["--name", &name], ["--pid", &listed]].map(|target| {
        let mut limited = Command::new("prlimit");
        limited
            .arg(format!("--nofile={limit}:{limit}"))
            .arg(env::binary());
        let attribute = Attribute::under(limited).args(["attribute", "--format=json"]);
        attribute.args(target).watch()
    });
    let last = cats.remove(cats.len() / 2);
    for mut cat in cats.into_iter().chain([last]) {
        cat.wait().unwrap();
    }
    for watching in watches {
        let report = Json::parse(&watching.running.finish().expect_code(0).stdout);
        let mut processes = report.list("processes");
        processes.retain(|it| it.at("exited") == true);
        let exited = BTreeSet::from_iter(processes.iter().map(|it| it.number("pid") as u32));
        assert_eq!(exited, all);
    }
}

#[test]
fn a_want_of_descriptors_is_not_taken_for_a_missing_process() {
    let _turn = serial();
    let name = format!("here-{}", std::process::id());
    let target = Workload::new("block").named(&name).start();
    for flags in [["--name", &name], ["--pid", &target.pid().to_string()]] {
        // Standard streams and the signals' sockets take five.
        for limit in 5..8 {
            let mut limited = Command::new("prlimit");
            limited
                .arg(format!("--nofile={limit}:{limit}"))
                .arg(env::binary());
            let failed = Attribute::under(limited)
                .args(["attribute"])
                .args(flags)
                .run();
            mentions(&failed.expect_code(1).stderr, &["Too many open files"]);
        }
    }
}

#[test]
fn units_and_containers_are_found_by_their_cgroups() {
    let _turn = serial();
    let (parent, own) = (Cgroup::memory(None), std::process::id());
    let id = |last: char| format!("{own:012x}{}", String::from(last).repeat(52));
    let names = [
        format!("db{own}@15-main.service"),
        format!("docker-{}.scope", id('a')),
        id('b'),
    ];
    let cgroups = names.map(|name| parent.child(&name));
    let [unit, docker, plain] = cgroups
        .each_ref()
        .map(|it| Workload::new("block").inside(it).start());

    for name in [
        format!("db{own}"),
        format!("db{own}@15-main"),
        format!("db{own}@15-main.service"),
    ] {
        assert_eq!(pids(&["--unit", &name]), [unit.pid()], "{name}");
    }
    assert_eq!(
        pids(&["--container", &id('a')[..13].to_uppercase()]),
        [docker.pid()]
    );
    assert_eq!(
        pids(&["--container", &format!("containerd://{}", id('b'))]),
        [plain.pid()]
    );
    refused(
        &["--container", &id('a')[..12]],
        &["could be any of", "--cgroup"],
    );
    refused(
        &["--container", "my-database"],
        &["not a container's id", "docker ps"],
    );
    refused(&["--container", &id('c')], &["no running container"]);
    refused(
        &["--unit", &format!("b{own}")],
        &["is not running", &format!("db{own}@15-main.service")],
    );
}
