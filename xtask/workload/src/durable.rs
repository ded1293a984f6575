//! Writes that wait for the disk.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};

use crate::run::{Run, Stopwatch, on_threads};
use crate::sys;

/// Append pages with O_DIRECT, to the file "0" in a folder
#[derive(clap::Args)]
pub struct Append {
    folder: PathBuf,
    #[arg(long, default_value_t = 16)]
    threads: usize,
    /// Give each thread a file of its own
    #[arg(long)]
    apart: bool,
}

impl Append {
    pub fn run(self, run: &mut Run) -> Result<Value> {
        let open = |thread: usize| {
            let name = if self.apart { thread } else { 0 }.to_string();
            let mut options = File::options();
            options
                .create(true)
                .append(true)
                .custom_flags(libc::O_DIRECT);
            options.open(self.folder.join(name))
        };
        let files: Vec<_> = (0..self.threads).map(open).collect::<Result<_, _>>()?;
        let page = sys::buffer(sys::page())?;
        run.start()?;
        let rounds = on_threads("appender", self.threads, |thread| {
            run.rounds(None).try_fold(0, |done, _| {
                Ok((&files[thread]).write_all(&page).map(|()| done + 1)?)
            })
        })?;
        Ok(json!({"rounds": rounds}))
    }
}

/// In each round, write and sync the file "often" three times and "seldom" once
#[derive(clap::Args)]
pub struct Commit {
    folder: PathBuf,
    #[arg(long)]
    count: Option<u64>,
    /// Open them with O_DSYNC
    #[arg(long)]
    dsync: bool,
}

impl Commit {
    pub fn run(self, run: &mut Run) -> Result<Value> {
        let open = |name| {
            let mut options = File::options();
            options
                .create(true)
                .write(true)
                .custom_flags(if self.dsync { libc::O_DSYNC } else { 0 });
            options.open(self.folder.join(name))
        };
        let (files, mut syncs) = ([open("often")?, open("seldom")?], 0);
        let watches = [(); 2].map(|()| Stopwatch::always());
        run.start()?;
        for _ in run.rounds(self.count) {
            for which in [0, 0, 0, 1] {
                let stop = watches[which].start();
                self.commit(&files[which])?;
                stop();
                syncs += 1;
            }
        }
        let [often, seldom] = watches.map(|it| it.report());
        Ok(json!({"syncs": syncs, "often": often, "seldom": seldom}))
    }

    #[inline(never)]
    fn commit(&self, file: &File) -> Result<()> {
        file.write_all_at(&[1; 512], 0)?;
        if !self.dsync {
            file.sync_data()?;
        }
        Ok(())
    }
}
