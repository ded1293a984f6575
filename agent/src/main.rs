//! The `pagestall` command. `docs/architecture.md` shows how its parts fit.

mod cli;
mod daemon;
mod observe;
mod top;
mod trial;

fn main() -> std::process::ExitCode {
    pagestall_reader::ipc::silence_decoder_panics();
    cli::main()
}
