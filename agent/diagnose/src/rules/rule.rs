//! What every rule consists of.

use pagestall_model::{Figure, Name, ProcessId};

use crate::case::Case;
use crate::{Figures, Reason};

pub struct Rule {
    /// The measurements that it needs. If one is missing, the rule is listed as not judged.
    pub needs: &'static [Figure],
    /// Says why the rule may have missed this case even with those measurements.
    pub blind_spot: fn(&Case) -> Option<String>,
    /// The thread time lost in nanoseconds, or `None` if the rule does not apply.
    pub lost: fn(&Case) -> Option<u64>,
    /// The process to blame. Processes with different culprits are pooled separately.
    pub culprit: fn(&Case) -> Option<ProcessId>,
    /// Divides the least loss that makes a finding, for stalls that matter even when small.
    pub leniency: fn(&Case) -> u64,
    /// Writes the finding's text, and records the figures that it quotes.
    pub words: fn(&Case, &mut Figures) -> Wording,
}

impl Rule {
    /// A rule that needs only the ledger and blames no other process.
    pub const fn new(
        lost: fn(&Case) -> Option<u64>,
        words: fn(&Case, &mut Figures) -> Wording,
    ) -> Self {
        Self {
            needs: &[],
            blind_spot: |_| None,
            lost,
            culprit: |_| None,
            leniency: |_| 1,
            words,
        }
    }
}

/// The text of a finding, as a rule writes it.
#[derive(Default)]
pub struct Wording {
    pub reason: Option<Reason>,
    pub subject: Option<Name>,
    pub summary: String,
    pub evidence: String,
    /// The process to blame, for a rule that does not pool by culprit.
    pub culprit: Option<ProcessId>,
    /// What an operator can do, whatever the engine.
    pub remedy: String,
    /// What a programmer can do. An engine's own advice replaces this.
    pub advice: String,
    /// A command that measures what the advice would gain.
    pub proof: String,
}
