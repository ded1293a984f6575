//! Many files, each open only while it is read.

use std::io::Read;
use std::path::PathBuf;

use anyhow::Result;
use memmap2::Advice;
use serde_json::{Value, json};

use crate::run::Run;
use crate::sys::{self, Mapped};

/// Read the files 0, 1, 2… of a directory in turn
#[derive(clap::Args)]
pub struct Files {
    directory: PathBuf,
    #[arg(long)]
    count: u64,
    #[arg(long)]
    passes: Option<u64>,
    /// Map each and touch its pages
    #[arg(long)]
    mapped: bool,
}

impl Files {
    pub fn run(self, run: &mut Run) -> Result<Value> {
        let mut block = sys::buffer(128 << 10)?;
        run.start()?;
        let mut bytes = 0;
        for round in run.rounds(self.passes.map(|passes| passes * self.count)) {
            let path = self.directory.join((round % self.count).to_string());
            if self.mapped {
                let file = Mapped::new(&path, Advice::Normal)?;
                (0..file.pages()).for_each(|page| file.touch(page));
                bytes += file.pages() * sys::page();
            } else {
                let mut file = sys::open(&path, false)?;
                while let got @ 1.. = file.read(&mut block)? {
                    bytes += got;
                }
            }
        }
        Ok(json!({"bytes": bytes}))
    }
}
