//! Reports wrong usage that clap cannot detect by itself.

use clap::error::ErrorKind;

/// Reports wrong usage and exits with status 2, as clap does.
pub fn misuse(message: &str) -> ! {
    clap::Error::raw(ErrorKind::ArgumentConflict, format!("{message}\n")).exit()
}
