//! The `pagestall` command.
//!
//! Every diagnostic command is the same pipeline: a source of windows, their sum, a diagnosis and a
//! view. The steps that need no kernel are shared, in separate crates (`pagestall-model`, `-store`,
//! `-diagnose` and `-view`), so all commands agree on the same load. This crate has the parts that
//! deal with the host:
//!
//! - [`cli`] parses the arguments and connects the other parts.
//! - [`observe`] loads the eBPF probes and turns their data into windows.
//! - [`daemon`] serves metrics and keeps the record.
//! - [`top`] is the terminal interface.
//! - [`trial`] runs the readers, for `read` and `ab`.
//!
//! Imports point one way: `cli` uses the others, and `daemon`, `top` and `trial` use `observe` but
//! not each other. `docs/development.md` describes the architecture.

mod cli;
mod daemon;
mod observe;
mod top;
mod trial;

fn main() -> std::process::ExitCode {
    observe::host::open_files::raise_limit();
    pagestall_reader::ipc::silence_decoder_panics();
    cli::main()
}
