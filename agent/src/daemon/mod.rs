//! The daemon: running totals of the probes' windows, served as Prometheus metrics.
//!
//! One thread owns the probes and the totals ([`collector`]). Another answers HTTP ([`http`]) and
//! only ever handles finished responses, so no client can hold up collection.

mod catalogue;
mod cgroups;
mod collector;
mod encode;
mod fits;
mod governor;
mod groups;
mod http;
mod record;
mod systemd;
mod totals;

use std::io::{self, Write};
use std::net::TcpListener;

use anyhow::{Context, Result, anyhow};
pub use groups::Grouping;
pub use http::Access;
pub use record::Plan as Recording;
use tokio::signal::unix::{SignalKind, signal};

use crate::observe::probes::{Options, Probes};

/// Serves until SIGTERM or SIGINT.
pub fn run(
    listener: TcpListener,
    access: Access,
    probes: Options,
    grouping: Grouping,
    recording: Option<Recording>,
    is_governed: bool,
) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("cannot start the HTTP server")?;
    let thread = runtime.block_on(async {
        // Before the probes, so that a signal during their start also ends in good order.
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
        let (collector, thread, ended) = collector::spawn(probes, grouping, recorder, is_governed.then(Default::default))?;
        let address = listener.local_addr()?;
        if access.is_open() && !address.ip().to_canonical().is_loopback() {
            say(&format!(
                "warning: whoever can reach {address} can read the name and cgroup of every process. \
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
    // The connections hold the last handles, without which the collector detaches and returns.
    drop(runtime);
    thread
        .join()
        .map_err(|_| anyhow!("collection has crashed; restart the daemon"))
}

/// Unlike `eprintln!`, outlives a closed log.
fn say(message: &str) {
    _ = io::stderr().write_all(format!("pagestall: {message}\n").as_bytes());
}
