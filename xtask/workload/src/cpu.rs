//! Work that only needs a CPU.

use std::io::Read;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use crate::run::{Run, on_threads};
use crate::sys;

/// Compute without ever sleeping
#[derive(clap::Args)]
pub struct Spin {
    /// More than one are called "spinner", and the main thread joins them
    #[arg(long, default_value_t = 1)]
    threads: usize,
    /// Compute in system calls that read /dev/urandom
    #[arg(long)]
    in_kernel: bool,
}

impl Spin {
    pub fn run(self, run: &mut Run) -> Result<Value> {
        let noise = sys::open("/dev/urandom".as_ref(), false)?;
        run.start()?;
        let spin = |_| {
            let mut buffer = vec![0; 1 << 18];
            for _ in run.rounds(None) {
                if self.in_kernel {
                    (&noise).read_exact(&mut buffer)?;
                } else {
                    sys::compute_for(Duration::from_millis(1));
                }
            }
            Ok(0)
        };
        match self.threads {
            1 => spin(0),
            threads => on_threads("spinner", threads, spin),
        }?;
        Ok(json!({}))
    }
}
