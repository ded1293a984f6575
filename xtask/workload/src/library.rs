//! Engines that have adopted `pagestall-reader`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use pagestall_reader::{AsyncReader, Cache, Options, Source, Writer};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::run::Run;
use crate::sys::Random;

/// Write a file again and again with the direct writer, each time filled with that time's number
#[derive(clap::Args)]
pub struct Replace {
    file: PathBuf,
    #[arg(long)]
    bytes: usize,
    #[arg(long)]
    times: Option<u64>,
}

impl Replace {
    pub fn run(self, run: &mut Run) -> Result<Value> {
        const PIECE: usize = 256 << 10;
        run.start()?;
        let mut bytes = 0;
        for number in run.rounds(self.times).map(|it| it + 1) {
            let (mut writer, piece) = (
                Writer::create(&self.file)?,
                vec![number.min(255) as u8; PIECE],
            );
            for at in (0..self.bytes).step_by(PIECE) {
                writer.append(&piece[..PIECE.min(self.bytes - at)])?;
            }
            bytes += writer.finish()?.len();
            eprintln!("finished {number}");
        }
        Ok(json!({"bytes": bytes}))
    }
}

/// Have one tenant look up pages in 1.5 times its quota, while another may scan the whole file
#[derive(clap::Args)]
pub struct Tenants {
    file: PathBuf,
    #[arg(long, default_value_t = 256)]
    quota_mib: u64,
    /// How many of the second tenant's reads are wanted at once
    #[arg(long, default_value_t = 0)]
    scanners: u64,
}

impl Tenants {
    pub fn run(self, run: &mut Run) -> Result<Value> {
        run.start()?;
        tokio::runtime::Runtime::new()?.block_on(self.serve())
    }

    async fn serve(&self) -> Result<Value> {
        const PAGE: u64 = 8192;
        const STEP: u64 = 128 << 10;
        const CLIENTS: u64 = 32;
        let (source, quota) = (Source::open(&self.file)?, self.quota_mib << 20);
        let (cache, reader) = (Cache::default(), AsyncReader::new(&Options::default())?);
        let quiet = reader.cached(&cache.add("quiet", quota)?);
        let loud = reader.cached(&cache.add("loud", quota)?);
        let (mut clients, mut scans) = (JoinSet::new(), JoinSet::<Result<()>>::new());
        for first in 0..self.scanners {
            let (loud, source, scanners) = (loud.clone(), source.clone(), self.scanners as usize);
            scans.spawn(async move {
                for at in (first..)
                    .step_by(scanners)
                    .map(|it| it % (source.size() / STEP) * STEP)
                {
                    loud.read(&source, (at..at + STEP).into()).await?;
                    tokio::task::yield_now().await;
                }
                Ok(())
            });
        }
        let pages = quota * 3 / 2 / PAGE;
        for client in 0..CLIENTS {
            let (quiet, source) = (quiet.clone(), source.clone());
            clients.spawn(async move {
                let mut random = Random::new(client as usize);
                for _ in 0..4 * pages / CLIENTS {
                    let at = random.below(pages as usize) as u64 * PAGE;
                    quiet.read(&source, (at..at + PAGE).into()).await?;
                }
                anyhow::Ok(())
            });
        }
        clients
            .join_all()
            .await
            .into_iter()
            .collect::<Result<()>>()?;
        scans.try_join_next().transpose()?.transpose()?;
        let status = std::fs::read_to_string("/proc/self/status")?;
        let peak = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
        let stats = quiet.tenant().stats();
        Ok(json!({
            "hit_rate": stats.hits as f64 / (stats.hits + stats.misses) as f64,
            "scanned_bytes": loud.tenant().stats().disk_bytes,
            "peak_bytes": peak.context("no peak")?.parse::<u64>()? << 10,
        }))
    }
}
