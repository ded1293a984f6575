//! What a watch yields, in order. A saved file is these and nothing else.

use pagestall_ledger::keys;

use super::{Moment, Name, Stack, Window};

#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    /// Comes first, and may come again.
    About(About),
    Window(Box<Window>),
    /// Some of the stacks of the whole watch. None comes if they were not asked for.
    Stacks(Vec<Stack>),
    Checks(Vec<Check>),
    /// The watch was over at this moment.
    End(Moment),
}

/// What was watched, where and by what.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct About {
    /// That of the first window.
    pub start: Moment,
    /// In words that are safe on a terminal: "pid 42", "the whole host".
    pub scope: String,
    pub whole_host: bool,
    pub host_name: Name,
    pub kernel: Name,
    pub boot_id: Name,
    /// The version of pagestall that measured.
    pub release: Name,
    /// User stacks were unwound by their tables, and not only by frame pointers.
    pub unwound: bool,
    /// By the daemon, which keeps no files, thread names or stacks.
    pub recorded: bool,
}

keys! {
    /// A total that the kernel keeps too.
    #[derive(Default)]
    Total {
        CpuSeconds = "cpu_seconds",
        Faults = "faults",
        ReadBytes = "read_bytes",
        /// One that only a later release knows.
        #[default]
        Other = "other",
    }
}

/// One of the ledger's totals beside the kernel's own.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Check {
    pub total: Total,
    pub ledger: f64,
    pub kernel: f64,
    pub agrees: bool,
}
