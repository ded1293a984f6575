//! The ways of reading and writing that `ab` compares.

use pagestall_reader::Method;

use crate::trial::scan;

/// How an entry reads or writes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IoMode {
    Read(Method),
    Write { direct: bool },
}

impl IoMode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Read(method) => method.name(),
            Self::Write { direct: false } => "write-buffered",
            Self::Write { direct: true } => "write-direct",
        }
    }

    /// The process name of this mode's workers. The kernel keeps the first 15 bytes.
    pub fn process_name(self) -> String {
        format!("ab-{}", self.name())
    }

    pub fn is_direct(self) -> bool {
        match self {
            Self::Read(method) => scan::options().is_direct(method),
            Self::Write { direct } => direct,
        }
    }

    pub fn is(self, method: Method) -> bool {
        self == Self::Read(method)
    }
}
