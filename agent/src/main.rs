//! The `pagestall` command. `docs/architecture.md` shows how its parts fit.

mod cli;
mod daemon;
mod diagnose;
mod ledger;
mod model;
mod observe;
mod store;
mod top;
mod trial;
mod units;
mod view;

fn main() -> std::process::ExitCode {
    pagestall::ipc::silence_decoder_panics();
    cli::main()
}
