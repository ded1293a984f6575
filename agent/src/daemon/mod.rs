//! The daemon: running totals of the probes' windows, served as Prometheus metrics.
//!
//! Its threads are arranged so that nothing slow can hold up measurement:
//!
//! - The [`collector`] owns the probes. It adds each window to the [`totals`], lets the
//!   [`governor`] limit the hooks' overhead, and encodes the response to each scrape.
//! - The main thread serves [`http`], and only handles finished responses.
//! - With `--record`, a writer thread appends windows to the [`record`].
//!
//! The totals are kept for a bounded number of [`groups`] of processes and for their [`cgroups`],
//! so memory and the number of series stay bounded. Findings come from the same judge and the same
//! trimmed windows as the record's incidents. Every metric is defined once, in the [`catalogue`].

mod catalogue;
mod cgroups;
mod collector;
mod encode;
mod governor;
mod groups;
mod http;
mod logging;
mod record;
mod systemd;
mod totals;
mod working_sets;

use std::net::TcpListener;

use anyhow::{Context, Result, anyhow};
pub use governor::{CALL_NS, Governor};
pub use groups::Grouping;
pub use http::Access;
use logging::say;
pub use record::{PROFILE_COMMAND, Plan as Recording};
use tokio::signal::unix::{SignalKind, signal};

use crate::observe::probes::{Options, Probes};

/// Serves until SIGTERM or SIGINT.
pub fn run(
    listener: TcpListener,
    access: Access,
    probes: Options,
    grouping: Grouping,
    recording: Option<Recording>,
    governor: Option<Governor>,
) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("cannot start the HTTP server")?;
    let thread = runtime.block_on(async {
        // Catch signals before starting the probes, so that one during startup also ends cleanly.
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        listener.set_nonblocking(true)?;
        let listener = tokio::net::TcpListener::from_std(listener)?;

        let probes = Probes::start(probes)?;
        let recorder = recording.map(record::Recorder::start).transpose()?;
        let sampler = probes
            .hooks()
            .into_iter()
            .find(|hook| hook.name == "sample");
        if let Some(why) = sampler.and_then(|hook| hook.off) {
            say(&format!(
                "CPU time is not split, so fault storms and contention go unseen: {why}"
            ));
        }
        let (collector, thread, ended) = collector::spawn(probes, grouping, recorder, governor)?;
        let address = listener.local_addr()?;
        if access.is_open() && !address.ip().to_canonical().is_loopback() {
            say(&format!(
                "warning: anyone who can reach {address} can read the name and cgroup of every process. \
                 Add --token-file, and --tls-cert with --tls-key"
            ));
        }
        say(&format!("ready, serving {}://{address}/metrics", access.scheme()));
        systemd::notify("READY=1");
        tokio::select! {
            never = http::serve(listener, access, collector) => match never {},
            _ = ended => {}
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        systemd::notify("STOPPING=1");
        anyhow::Ok(thread)
    })?;
    // This drops the connections, which hold the last handles to the collector. It then detaches
    // the probes and returns.
    drop(runtime);
    thread
        .join()
        .map_err(|_| anyhow!("collection has crashed; restart the daemon"))
}
