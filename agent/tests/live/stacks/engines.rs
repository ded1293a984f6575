//! Stacks of real engines and runtimes.

use std::fs;
use std::process::Command;

use pagestall_testkit::attribute::Attribute;
use pagestall_testkit::check::within;
use pagestall_testkit::files::Scratch;
use pagestall_testkit::json::Json;
use pagestall_testkit::process::{Running, run};
use pagestall_testkit::{env, serial};

use super::Folded;

/// Once it has said "ready". The report, and the stacks off the CPU.
fn watched(command: &mut Command, meanwhile: impl FnOnce(u32)) -> (Json, Folded) {
    let (running, scratch) = (Running::start(command), Scratch::new());
    let ready = running.stdout.line_with("ready");
    let pid = ready.unwrap_or_else(|| panic!("{}", running.stderr.so_far()));
    let pid = pid
        .strip_prefix("ready ")
        .map_or(running.pid(), |it| it.parse().unwrap());
    let attribute = Attribute::json().args([format!("--pid={pid}"), "--folded".into()]);
    let attribute = attribute.args([scratch.join("folded")]);
    let watching = attribute.saving(&scratch.join("saved")).watch();
    watching.wait_for_windows(2);
    meanwhile(pid);
    let report = watching.report();
    // Node writes it for itself, and the JVM on request.
    _ = fs::remove_file(format!("/tmp/perf-{pid}.map"));
    (report, Folded::read(&scratch.join("folded")))
}

#[test]
#[ignore = "runs real engines: cargo xtask test slow"]
fn the_stacks_of_arrow_engines_reach_their_root() {
    let _turn = serial();
    for (engine, most) in [("pyarrow", 0.05), ("duckdb", 0.05), ("polars", 0.10)] {
        let mut python = env::python();
        let (report, folded) = watched(
            python.args(["-c", include_str!("queries.py"), engine]),
            drop,
        );
        within(engine, report.number("stacks.cut_short"), ..=most);
        within(engine, report.number("stacks.on_cpu_cut_short"), ..=most);
        let unknown = folded.seconds_in("[no stack]") + folded.seconds_in("[unknown]");
        within(engine, unknown / folded.seconds(), ..=most);
        let deepest = folded
            .0
            .iter()
            .map(|it| it.0.iter().filter(|it| !it.ends_with("_[k]")).count());
        within(engine, deepest.max().unwrap() as f64, 15.0..);
        folded.assert_adds_up_to(&report);
    }
}

fn hottest(report: &Json) -> String {
    report
        .entry("where", "cause", "on_cpu")
        .text("function")
        .to_owned()
}

#[test]
#[ignore = "runs real engines: cargo xtask test slow"]
fn javascript_has_names_from_its_perf_map_or_a_line_on_how_to_get_them() {
    const SCRIPT: &str = "
        function churn(seed) { for (let n = 0; n < 1e6; n++) seed = (seed * 31 + n) | 0; return seed; }
        console.log('ready');
        setImmediate(function forever() { globalThis.seed = churn(1); setImmediate(forever); });";
    let (_turn, scratch) = (serial(), Scratch::new());
    let node = |flags: &[&str]| {
        let mut node = Command::new("node");
        watched(
            node.args(flags)
                .args(["-e", SCRIPT])
                .current_dir(scratch.path()),
            drop,
        )
        .0
    };
    let named = node(&["--perf-basic-prof", "--interpreted-frames-native-stack"]);
    assert!(hottest(&named).contains("churn"), "{}", named.at("where"));
    assert!(
        named.list("stacks.notices").is_empty(),
        "{}",
        named.at("stacks")
    );
    let plain = node(&[]);
    assert_eq!(hottest(&plain), "[JavaScript code]");
    assert!(
        plain
            .at("stacks.notices")
            .to_string()
            .contains("--perf-basic-prof")
    );
}

#[test]
#[ignore = "runs real engines: cargo xtask test slow"]
fn java_has_names_once_the_jvm_has_written_them() {
    const SOURCE: &str = r#"public class Mill {
        static volatile int seed;
        static int churn(int seed) { for (int n = 0; n < 1000000; n++) seed = seed * 31 + n; return seed; }
        public static void main(String[] words) {
            for (int round = 0; ; round++) {
                seed = churn(seed);
                if (round == 200) System.out.println("ready");
            }
        }
    }"#;
    let (_turn, scratch) = (serial(), Scratch::new());
    fs::write(scratch.join("Mill.java"), SOURCE).unwrap();
    let mut java = Command::new("java");
    java.args(["-XX:+PreserveFramePointer", "-XX:-UsePerfData"])
        .arg(scratch.join("Mill.java"));
    let (report, _) = watched(&mut java, |pid| {
        run(Command::new("jcmd").args([&pid.to_string(), "Compiler.perfmap"])).expect_code(0);
        _ = fs::remove_file(format!("/tmp/.java_pid{pid}"));
    });
    assert!(
        hottest(&report).starts_with("Mill."),
        "{}",
        report.at("where")
    );
}
