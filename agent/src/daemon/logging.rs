//! The daemon's log, which is its standard error.

use std::io::{self, Write};

/// Writes a line to the daemon's log. Unlike `eprintln!`, it does not panic if the log is closed.
pub fn say(message: &str) {
    _ = io::stderr().write_all(format!("pagestall: {message}\n").as_bytes());
}
