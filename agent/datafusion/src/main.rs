//! Runs SQL over Parquet and Arrow files, through pagestall's store or through the usual one.

use std::time::Instant;

use anyhow::Result;
use clap::Parser;
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::prelude::{SessionConfig, SessionContext};
use pagestall_reader::{Store, Tenant};

/// Runs SQL that names files, such as: SELECT avg(price) FROM 'trades.parquet'
#[derive(Parser)]
struct Args {
    /// Statements, run in turn
    #[arg(required = true)]
    sql: Vec<String>,
    /// The size of the store's cache
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = size)]
    cache: u64,
    /// Use object_store's LocalFileSystem, and so the page cache
    #[arg(long, conflicts_with = "cache")]
    local: bool,
    /// Run them this many times, and print the last answers
    #[arg(long, value_name = "N", default_value_t = 1)]
    repeat: u32,
    /// How many parts of a query run side by side [default: one for each CPU]
    #[arg(long, value_name = "N")]
    partitions: Option<std::num::NonZero<usize>>,
}

fn size(text: &str) -> Result<u64, parse_size::Error> {
    parse_size::Config::new().with_binary().parse_size(text)
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let mut config = SessionConfig::new();
    if let Some(partitions) = args.partitions {
        config = config.with_target_partitions(partitions.get());
    }
    let context = SessionContext::new_with_config(config).enable_url_table();
    let tenant = Tenant::new(args.cache)?;
    let store = (!args.local)
        .then(|| Store::new("/", &tenant))
        .transpose()?;
    if let Some(store) = store.clone() {
        let files = ObjectStoreUrl::local_filesystem();
        context.register_object_store(files.as_ref(), store.into_dyn());
    }
    for round in 1..=args.repeat {
        let start = Instant::now();
        for sql in &args.sql {
            let answer = context.sql(sql).await?.collect().await?;
            if round == args.repeat {
                println!("{}", pretty_format_batches(&answer)?);
            }
        }
        eprintln!("round {round}: {:.4} s", start.elapsed().as_secs_f64());
    }
    if let Some(store) = store {
        eprintln!("{store}: {:?}", tenant.stats());
    }
    Ok(())
}
