//! `pagestall man` and `pagestall completions`, both made from the argument definitions.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;
use pagestall_model::Name;

use super::output::Output;

#[derive(clap::Args)]
pub struct ManArgs {
    /// Write this page, and one for each command, into DIR
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct CompletionsArgs {
    /// The shell to complete for
    shell: Shell,
}

pub fn man(args: &ManArgs, command: Command) -> Result<()> {
    if let Some(dir) = &args.dir {
        return fs::create_dir_all(dir)
            .and_then(|()| clap_mangen::generate_to(command, dir))
            .with_context(|| format!("cannot write manual pages into {}", Name::from_os(dir)));
    }
    let mut page = Vec::new();
    Man::new(command.disable_help_subcommand(true)).render(&mut page)?;
    print(&page)
}

pub fn completions(args: &CompletionsArgs, mut command: Command) -> Result<()> {
    // The generator panics on a failed write, so it gets a buffer and not a pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "pagestall", &mut script);
    print(&script)
}

fn print(text: &[u8]) -> Result<()> {
    Output::open(None)?.write(&String::from_utf8_lossy(text))
}
