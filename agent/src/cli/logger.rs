//! Logs warnings to standard error, including those of the eBPF programs. `PAGESTALL_LOG` sets the
//! level.

use std::io::{self, Write};

use log::{LevelFilter, Log, Metadata, Record};

struct Stderr;

impl Log for Stderr {
    fn enabled(&self, metadata: &Metadata) -> bool {
        // aya warns of things that we expect, such as a map type that it has no wrapper for.
        metadata.target().starts_with("pagestall") || log::max_level() == LevelFilter::Trace
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            _ = writeln!(
                io::stderr(),
                "pagestall: {}: {}",
                record.level().as_str().to_lowercase(),
                record.args()
            );
        }
    }

    fn flush(&self) {}
}

pub fn install() {
    let level = std::env::var("PAGESTALL_LOG")
        .ok()
        .and_then(|level| level.parse().ok());
    log::set_max_level(level.unwrap_or(LevelFilter::Warn));
    _ = log::set_logger(&Stderr);
}
