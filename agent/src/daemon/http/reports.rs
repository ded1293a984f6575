//! Makes the reports of `/report`, one at a time.
//!
//! Each is made by a child process, so that its time and memory can be limited, and so that neither a
//! large record nor a stuck disk can hold up the daemon.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use clap::ValueEnum;
use hyper::StatusCode;
use pagestall_model::{Span, units};
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::time::timeout;

use super::query::Query;
use super::turns::Turns;
use super::{Refusal, routes};
use crate::daemon::children;
use crate::daemon::record::Counts;

/// The hidden subcommand that makes a report.
pub const COMMAND: &str = "served-report";
pub const MEMORY: u64 = 256 << 20;
pub const FILTERS: [&str; 3] = ["name", "cgroup", "pod"];
const LONGEST: Duration = Duration::from_secs(20);
const MOST_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Html,
    Text,
    Json,
    Pprof,
}

impl Format {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Html => routes::HTML,
            Self::Text => routes::PLAIN,
            Self::Json => routes::JSON,
            Self::Pprof => "application/octet-stream",
        }
    }
}

pub struct Reports {
    record: Option<Arc<Counts>>,
    flags: Vec<OsString>,
    turns: Turns,
}

impl Reports {
    pub fn new(record: Option<Arc<Counts>>, flags: Vec<OsString>) -> Self {
        Self {
            record,
            flags,
            turns: Turns::new(4),
        }
    }

    pub async fn make(
        &self,
        mut span: Span,
        query: &Query<'_>,
    ) -> Result<(Format, Vec<u8>), Refusal> {
        let name = query
            .get("format")
            .map_or("html".to_owned(), |it| it.text().to_lowercase());
        let format = Format::from_str(&name, false)
            .map_err(|_| Refusal::bad("format must be html, text, json or pprof".into()))?;
        let record = self.record.as_ref().ok_or_else(|| {
            let why = "reports need a record; start the daemon with --record DIR";
            Refusal(StatusCode::NOT_FOUND, why.into())
        })?;
        // The future is no gap in the record.
        if Duration::from_nanos(span.to) > UNIX_EPOCH.elapsed().unwrap_or_default() {
            span.to = u64::MAX;
        }
        let mut command = Command::from(children::command(COMMAND));
        for (key, value) in FILTERS
            .iter()
            .filter_map(|key| Some((key, query.get(key)?)))
        {
            // In one argument, so that no value can be taken for an option.
            command.arg(OsStr::from_bytes(
                &[b"--", key.as_bytes(), b"=", value.bytes()].concat(),
            ));
        }
        command.args(&self.flags).arg("--").arg(record.place().0);
        command.args([span.from.to_string(), span.to.to_string(), name]);

        let _turn = self.turns.wait().await?;
        let too_long = |_| too_large(&format!("over {}", units::seconds(LONGEST.as_secs_f64())));
        Ok((
            format,
            timeout(LONGEST, run(command)).await.map_err(too_long)??,
        ))
    }
}

async fn run(mut command: Command) -> Result<Vec<u8>, Refusal> {
    let failed = |error| Refusal::unavailable(format!("cannot make the report: {error}"));
    let mut child = command
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .map_err(failed)?;
    let mut report = Vec::new();
    if let Some(output) = &mut child.stdout {
        output
            .take(MOST_BYTES)
            .read_to_end(&mut report)
            .await
            .map_err(failed)?;
    }
    if report.len() as u64 == MOST_BYTES {
        return Err(too_large(&format!(
            "over {} to send",
            units::bytes(MOST_BYTES)
        )));
    }
    let output = child.wait_with_output().await.map_err(failed)?;
    match children::error_of(&output) {
        _ if output.status.success() => Ok(report),
        Some(why) => Err(Refusal(StatusCode::NOT_FOUND, why)),
        None if output
            .stderr
            .windows(17)
            .any(|it| it == b"memory allocation") =>
        {
            Err(too_large(&format!(
                "over {} of memory",
                units::bytes(MEMORY)
            )))
        }
        None => Err(Refusal::unavailable(format!(
            "cannot make the report: it ended with {}",
            output.status
        ))),
    }
}

fn too_large(cost: &str) -> Refusal {
    let why = format!(
        "the report would take {cost}; choose a shorter period with from and to, or run `pagestall report` on the host"
    );
    Refusal(StatusCode::UNPROCESSABLE_ENTITY, why)
}
