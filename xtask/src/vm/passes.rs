//! What each guest is to do.

use anyhow::{Result, ensure};
use clap::ValueEnum;

use super::Args;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Kind {
    /// The module `guest`, with function probes
    Machine,
    /// The module `kernel`, with function probes
    Functions,
    /// The module `kernel`, on tracepoints alone
    Tracepoints,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Machine => "machine",
            Self::Functions => "functions",
            Self::Tracepoints => "tracepoints",
        }
    }

    pub fn environment(self) -> &'static str {
        match self {
            Self::Machine | Self::Functions => "",
            Self::Tracepoints => "export PAGESTALL_TRACEPOINTS_ONLY=1\n",
        }
    }

    fn modules(self) -> &'static [&'static str] {
        match self {
            Self::Machine => &["guest::"],
            Self::Functions | Self::Tracepoints => &["kernel::"],
        }
    }
}

/// Picks tests from the output of `--list`. The harness's own filters cannot ask for both a module
/// and a word.
fn select<'a>(listing: &'a str, modules: &[&str], filters: &[String]) -> Vec<&'a str> {
    listing
        .lines()
        .filter_map(|line| line.strip_suffix(": test"))
        .filter(|name| modules.iter().any(|module| name.starts_with(module)))
        .filter(|name| filters.is_empty() || filters.iter().any(|word| name.contains(word)))
        .collect()
}

/// What one guest does. Each pass gets a new guest, since tests change host-wide state.
pub struct Pass {
    pub kind: Kind,
    pub script: String,
    /// How many tests must report that they passed.
    pub tests: Option<usize>,
}

pub fn of_tests(args: &Args, listing: &str) -> Result<Vec<Pass>> {
    let wanted = match &args.pass {
        _ if args.scenes.is_some() => &[Kind::Machine],
        Some(kind) => std::slice::from_ref(kind),
        None => Kind::value_variants(),
    };
    let scenes = args.scenes.as_deref().unwrap_or_default();
    let capture = if args.nocapture { "--nocapture" } else { "" };
    let mut passes = Vec::new();
    for &kind in wanted {
        let modules = match scenes {
            "" => kind.modules(),
            _ => &[
                "replay::guest::",
                "replay::curves::in_a_guest",
                "replay::scorecard::programs::in_a_guest",
            ],
        };
        let names = select(listing, modules, &args.filters);
        if !names.is_empty() {
            passes.push(Pass {
                kind,
                script: format!(
                    "PAGESTALL_SCENES={scenes} it --include-ignored --test-threads=1 --color=never {capture} --exact {}",
                    names.join(" ")
                ),
                tests: Some(names.len()),
            });
        }
    }
    ensure!(!passes.is_empty(), "no test that runs in a guest matches");
    Ok(passes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_narrows_the_modules_of_a_pass() {
        let listing = "guest::swap_in: test\nhtml::swap: test\nkernel::sleep: test\n\n3 tests\n";
        let swap = ["swap".to_owned()];
        let of = |kind: Kind, filters| select(listing, kind.modules(), filters);
        assert_eq!(of(Kind::Functions, &[]), ["kernel::sleep"]);
        assert_eq!(of(Kind::Machine, &swap), ["guest::swap_in"]);
        assert!(of(Kind::Tracepoints, &swap).is_empty());
    }
}
