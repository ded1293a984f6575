//! This process's limit on open files.

use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The limit that this process was started with.
pub fn original_limit() -> Rlimit {
    static ORIGINAL: OnceLock<Rlimit> = OnceLock::new();
    *ORIGINAL.get_or_init(|| getrlimit(Resource::Nofile))
}

/// Raises the soft limit to the hard one. Sampling takes two descriptors for each CPU, stacks one
/// for each mapped program, and the readers one or two for each file. A failure is ignored, because
/// opening one file too many gives a clear error.
pub fn raise_limit() {
    let mut limit = original_limit();
    limit.current = limit.maximum;
    _ = setrlimit(Resource::Nofile, limit);
}
