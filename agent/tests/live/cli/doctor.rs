//! `doctor`.

use pagestall_testkit::attribute::Attribute;
use pagestall_testkit::check::{fits_one_screen, mentions};
use pagestall_testkit::json::Json;
use pagestall_testkit::{env, process, serial};

use super::unprivileged;

fn examine(options: &[&str]) -> Json {
    let finished = process::run(
        env::pagestall()
            .args(["doctor", "--format", "json"])
            .args(options),
    );
    Json::parse(&finished.expect_code(0).stdout)
}

#[test]
fn it_promises_what_attribute_then_gives() {
    let _turn = serial();
    let doctor = examine(&[]);
    assert_eq!(doctor.at("ok"), true);
    let report = Attribute::json().args(["--", "true"]).run().expect_code(0);
    for (figure, source) in Json::parse(&report.stdout)
        .at("sources")
        .as_object()
        .unwrap()
    {
        let promised = &doctor.at("figures")[figure];
        assert_eq!(&promised["source"], source, "{figure}");
        assert_eq!(promised["reason"].is_string(), source.is_null(), "{figure}");
    }
    for check in doctor.list("checks") {
        assert_eq!(check.at("ok"), check.at("remedy").is_null(), "{check}");
    }
    let locks = doctor.entry("checks", "name", "per_vma_locks");
    assert_eq!(locks.at("ok"), env::kernel_has("lock_vma_under_rcu"));
}

#[test]
fn it_says_why_each_hook_is_off() {
    let _turn = serial();
    let doctor = examine(&["--tracepoints-only", "--disable-hook", "evict"]);
    assert_eq!(doctor.entry("hooks", "name", "switch").at("attached"), true);
    mentions(
        doctor.entry("hooks", "name", "evict").text("reason"),
        &["--disable-hook"],
    );
    for hook in doctor.list("hooks") {
        assert_eq!(hook.at("attached"), hook.at("reason").is_null(), "{hook}");
        assert!(
            hook.at("function_probe") == false || hook.at("attached") == false,
            "{hook}"
        );
    }
}

#[test]
fn its_text_fits_one_screen() {
    let _turn = serial();
    let text = process::run(env::pagestall().arg("doctor"))
        .expect_code(0)
        .stdout;
    fits_one_screen(&text);
    mentions(
        &text,
        &[
            rustix::system::uname().release().to_str().unwrap(),
            "BTF",
            "io_uring",
        ],
    );
}

#[test]
fn a_long_path_with_spaces_stays_on_one_line() {
    let path = format!("/{}vmlinux", "no such folder/".repeat(8));
    let finished = process::run(env::pagestall().args(["doctor", "--btf", &path]));
    let text = finished.expect_code(1).stdout;
    assert!(text.contains(&path), "{text}");
}

#[test]
fn without_privileges_it_says_how_to_get_them() {
    let (mut command, _directory) = unprivileged();
    let text = process::run(command.arg("doctor")).expect_code(1).stdout;
    fits_one_screen(&text);
    mentions(&text, &["CAP_BPF", "CAP_PERFMON", "sudo"]);
}

#[test]
fn memory_is_read_directly_where_the_kernel_offers_it() {
    let _turn = serial();
    let doctor = process::run(env::pagestall().arg("doctor").env("PAGESTALL_LOG", "debug"));
    assert_eq!(
        doctor
            .expect_code(0)
            .stderr
            .contains("read memory directly"),
        env::kernel_has("BPF_FEAT_RDONLY_CAST_TO_VOID")
    );
}
