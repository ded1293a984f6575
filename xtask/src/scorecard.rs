//! `cargo xtask scorecard`: real engines, sick and healthy, and whether the first finding is right.

use std::sync::{Mutex, PoisonError};

use anyhow::Result;

use crate::record;
use crate::setup::apt;

/// What the tests have said so far, here and in guests.
static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

#[derive(clap::Args)]
pub struct Args {
    /// Only the tests whose names begin so, such as `postgresql` or `programs::a_slow`
    #[arg(default_value = "", hide_default_value = true)]
    tests: String,
    /// How many times each scene is played
    #[arg(long, default_value_t = 1)]
    runs: u32,
}

pub fn install_engines() -> Result<()> {
    apt::install(&["postgresql", "python3"])?;
    apt::provide(&[
        ("db_bench", "rocksdb-tools"),
        ("mariadbd", "mariadb-server-core"),
        ("mariadb", "mariadb-client-core"),
        ("redis-server", "redis-server"),
        ("java", "default-jdk-headless"),
        ("mkfs.ext4", "e2fsprogs"),
        ("ss", "iproute2"),
        ("sysctl", "procps"),
    ])
}

pub fn run(args: &Args) -> Result<()> {
    let tests = format!("scorecard::{}", args.tests);
    let played = Vec::from_iter((0..args.runs).map(|_| record::play(&tests, "live")));
    print();
    played.into_iter().collect()
}

/// Keeps a line of the scorecard. False if `line` is none.
pub fn note(line: &str) -> bool {
    let row = line.strip_prefix("@@score ").map(str::to_owned);
    row.map(|row| {
        LINES
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push(row)
    })
    .is_some()
}

pub fn print() {
    let mut lines = LINES.lock().unwrap_or_else(PoisonError::into_inner);
    if lines.is_empty() {
        return;
    }
    lines.sort_by_cached_key(|line| line.split('|').nth(1).map(str::to_owned));
    println!(
        "\n| Scene | Speed, sick / healthy | First finding | The twin's | | Advice followed: gain |"
    );
    println!("|---|---|---|---|---|---|\n{}", lines.join("\n"));
    let wrong = lines.iter().filter(|line| line.contains("| WRONG")).count();
    println!("\n{} right, {wrong} wrong", lines.len() - wrong);
}
