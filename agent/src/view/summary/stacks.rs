//! Off-CPU time by stack, as flame graphs take it.

use std::collections::{BTreeMap, HashMap};

use crate::model::{Cause, Name, Process, ProcessId, Stack};
use crate::units;

/// Ends the name of a kernel frame, as other flame-graph tools expect.
pub const KERNEL_SUFFIX: &str = "_[k]";
const NO_STACK: &str = "[no stack]";
/// Some stacks are cut short in any program: those taken in a function's first instructions, say.
const CUT_SHORT_NOTICE: f64 = 0.05;

#[derive(Debug, Default)]
pub struct Stacks {
    pub folded: Vec<FoldedStack>,
    /// The share of that time whose user stack ends early, for want of frame pointers.
    pub cut_short: f64,
}

#[derive(Debug)]
pub struct FoldedStack {
    /// Outermost first: the cause, the process, user frames, kernel frames.
    pub frames: Vec<Name>,
    pub ns: u64,
}

impl Stacks {
    /// Time that has no stack gets a frame that says so, and each cause adds up to the ledger's.
    pub(super) fn fold(stacks: &[Stack], selected: &[(ProcessId, &Process)]) -> Self {
        let mut left: HashMap<_, _> = (selected.iter())
            .map(|(id, process)| (*id, (&process.name, process.usage.time_ns)))
            .collect();
        let mut folded: BTreeMap<Vec<Name>, u64> = BTreeMap::new();
        let mut add = |cause: Cause, process: &Name, frames: &[Name], ns| {
            let root = [Name::new(cause.key()), process.clone()];
            *folded.entry([&root, frames].concat()).or_default() += ns;
        };
        let mut cut_short = 0;
        for stack in stacks {
            let Some((process, left)) = left.get_mut(&stack.process) else {
                continue;
            };
            let mark = |name: &Name| Name::new([name.bytes(), KERNEL_SUFFIX.as_bytes()].concat());
            let frames = (stack.user.iter().cloned()).chain(stack.kernel.iter().map(mark));
            // A later release may keep stacks on the CPU too.
            if stack.cause != Cause::OnCpu {
                // It may stand for processes that were folded when it was saved, and are not now.
                let ns = stack.ns.min(left[stack.cause]);
                add(stack.cause, process, &Vec::from_iter(frames), ns);
                left[stack.cause] -= ns;
                cut_short += if stack.cut_short { ns } else { 0 };
            }
        }
        for (process, left) in left.into_values() {
            for (cause, ns) in left.entries().filter(|it| it.0 != Cause::OnCpu && it.1 > 0) {
                add(cause, process, &[Name::new(NO_STACK)], ns);
            }
        }
        Self {
            cut_short: units::share(cut_short, folded.values().sum()),
            folded: (folded.into_iter())
                .map(|(frames, ns)| FoldedStack { frames, ns })
                .collect(),
        }
    }

    /// What is wrong and its remedy, if many stacks end early.
    pub fn notice(&self) -> Option<[String; 2]> {
        (self.cut_short >= CUT_SHORT_NOTICE).then(|| {
            [
                format!(
                    "{:.0}% of the off-CPU time has user stacks cut short by missing frame pointers.",
                    self.cut_short * 100.0
                ),
                "Build the program and its libraries with -fno-omit-frame-pointer (C, C++) or \
                 -C force-frame-pointers=yes (Rust)."
                    .to_owned(),
            ]
        })
    }
}
