//! Says when the window has begun, and on a terminal how far it has come.

use std::io::{self, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use pagestall_model::units;

pub struct Progress(ProgressBar);

impl Progress {
    /// A command has the terminal to itself, so it gets no bar.
    pub fn ready(scope: &str, duration: Option<Duration>, is_command: bool) -> Self {
        let until = match duration {
            Some(duration) => format!("for {}", units::seconds(duration.as_secs_f64())),
            None => "until it exits".to_owned(),
        };
        _ = writeln!(
            io::stderr(),
            "pagestall: ready, watching {scope} {until}; press Ctrl-C to stop early and report"
        );
        let Some(duration) = duration.filter(|_| !is_command) else {
            return Self(ProgressBar::hidden());
        };
        let style = ProgressStyle::with_template("{bar:40} {elapsed}")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        Self(ProgressBar::new(duration.as_millis() as u64).with_style(style))
    }

    pub fn show(&self, elapsed: Duration) {
        self.0.set_position(elapsed.as_millis() as u64);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
