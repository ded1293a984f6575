//! Keeps the tables in docs/metrics.md equal to the catalogue.

use std::{env, fs};

use pagestall_diagnose::Kind;
use pagestall_model::{
    Behind, Cause, CpuIn, Direction, FaultKind, Figure, Loss, Preemptor, Queued,
};

use super::{CGROUP, DAEMON, Family, findings, memory, requests, time};
use crate::daemon::series::Detail;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/metrics.md");
const MARK: &str =
    "<!-- The rest is generated: PAGESTALL_BLESS=1 cargo test metric_reference -->\n";

fn quoted(words: &[&str]) -> String {
    let words: Vec<_> = words.iter().map(|word| format!("`{word}`")).collect();
    words.join(", ")
}

fn table<T>(title: &str, families: &[Family<T>]) -> String {
    let mut text = format!("\n## {title}\n\n| metric | type | labels | figure | meaning |\n");
    text += "|---|---|---|---|---|\n";
    for family in families {
        text += &format!(
            "| `{}` | {}{}{} | {} | {} | {} |\n",
            family.name,
            family.kind.as_str(),
            if family.once_used { ", once used" } else { "" },
            match family.detail {
                Detail::Least => ", always",
                Detail::Main => ", main",
                Detail::Full => "",
            },
            quoted(family.labels),
            quoted(family.needs.map(Figure::key).as_slice()),
            family.help,
        );
    }
    text
}

fn label_values() -> String {
    let rows: [(&str, &[&str]); 10] = [
        ("`cause`", &Cause::ALL.map(Cause::key)),
        ("`cause` behind a futex", &Behind::ALL.map(Behind::key)),
        ("`state`", &Queued::ALL.map(Queued::key)),
        ("`preemptor`", &Preemptor::ALL.map(Preemptor::key)),
        ("`code`", &CpuIn::ALL.map(CpuIn::key)),
        ("`memory`", &FaultKind::ALL.map(FaultKind::key)),
        ("`direction`", &Direction::ALL.map(Direction::key)),
        ("`kind` of finding", &Kind::ALL.map(Kind::key)),
        ("`kind` of loss", &Loss::ALL.map(Loss::key)),
        ("`figure`", &Figure::ALL.map(Figure::key)),
    ];
    let rows = rows.map(|(label, values)| format!("| {label} | {} |\n", quoted(values)));
    format!(
        "\n## Label values\n\n| label | values |\n|---|---|\n{}",
        rows.concat()
    )
}

#[test]
fn metric_reference_is_current() {
    let tables = [
        table("Per group: time", time::TIME),
        table("Per group: faults, cache and I/O", memory::MEMORY),
        table("Per group: with `--function-probes`", memory::FUNCTIONS),
        table("Per group: requests", requests::REQUESTS),
        table("Per group: findings", findings::FINDINGS),
        table("Per group: recent findings", findings::RECENT),
        table("Per group: kills and restarts", findings::ENDINGS),
        table("Per cgroup", CGROUP),
        table("The host and the daemon", DAEMON),
        label_values(),
    ]
    .concat();
    for family in super::GROUP.iter().copied().flatten() {
        assert!(tables.contains(&format!("`{}`", family.name)));
    }
    let page = fs::read_to_string(PATH).unwrap();
    let (introduction, written) = page.split_once(MARK).expect("the mark is in the page");
    if env::var_os("PAGESTALL_BLESS").is_some() {
        fs::write(PATH, [introduction, MARK, &tables].concat()).unwrap();
    } else {
        assert!(written == tables, "docs/metrics.md is stale. {MARK}");
    }
}
