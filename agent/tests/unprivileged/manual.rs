//! The manual pages and shell completions.

use std::fs;
use std::process::Command;

use pagestall_testkit::env::pagestall;
use pagestall_testkit::files::Scratch;
use pagestall_testkit::process::run;

#[test]
fn the_manual_refers_to_pages_that_list_each_commands_flags() {
    let index = run(pagestall().arg("man")).expect_code(0).stdout;
    assert!(index.contains(r"pagestall\-read(1)"), "{index}");

    let scratch = Scratch::new();
    let dir = scratch.join("man1");
    run(pagestall().args(["man", "--dir"]).arg(&dir)).expect_code(0);
    let page = fs::read_to_string(dir.join("pagestall-read.1")).unwrap();
    assert!(page.contains(r"\-\-columns"), "{page}");
}

#[test]
fn bash_completes_a_flag() {
    let script = run(pagestall().args(["completions", "bash"])).expect_code(0);
    let complete = r#"
        eval "$1"
        COMP_WORDS=(pagestall read --thr) COMP_CWORD=2
        _pagestall pagestall --thr read
        echo "${COMPREPLY[@]}"
    "#;
    let bash = run(Command::new("bash").args(["-c", complete, "bash", &script.stdout]));
    assert_eq!(bash.expect_code(0).stdout, "--threads\n");
}
