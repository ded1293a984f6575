//! Targets by the names that people know them by.

use std::process::Command;

use pagestall_testkit::attribute::Attribute;
use pagestall_testkit::cgroup::Cgroup;
use pagestall_testkit::check::mentions;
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
