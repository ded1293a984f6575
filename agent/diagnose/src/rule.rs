//! The shape of a rule.

use pagestall_model::{Figure, Name, ProcessId};

use super::case::Case;
use super::{Figures, Reason};

pub struct Rule {
    /// Without any of these it is not applied, and is listed as not judged.
    pub needs: &'static [Figure],
    /// Why, with those, it may still have missed this case.
    pub blind: fn(&Case) -> Option<String>,
    /// The time lost, if it applies.
    pub lost: fn(&Case) -> Option<u64>,
    pub culprit: fn(&Case) -> Option<ProcessId>,
    /// The least loss that makes a finding is the usual one, divided by this.
    pub leniency: fn(&Case) -> u64,
    pub words: fn(&Case, &mut Figures) -> Words,
}

impl Rule {
    /// One that needs only the ledger, and blames nobody.
    pub const fn new(
        lost: fn(&Case) -> Option<u64>,
        words: fn(&Case, &mut Figures) -> Words,
    ) -> Self {
        Self {
            needs: &[],
            blind: |_| None,
            lost,
            culprit: |_| None,
            leniency: |_| 1,
            words,
        }
    }
}

#[derive(Default)]
pub struct Words {
    pub reason: Option<Reason>,
    pub subject: Option<Name>,
    pub summary: String,
    pub evidence: String,
    /// The process to blame, where that does not set the pools apart.
    pub culprit: Option<ProcessId>,
    /// What whoever runs it can do, whatever the engine.
    pub remedy: String,
    /// What its programmers can do. An engine's own advice takes the place of this.
    pub advice: String,
    /// How to see what that would gain.
    pub proof: String,
}
