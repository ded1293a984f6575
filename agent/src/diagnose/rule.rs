//! The shape of a rule.

use super::case::Case;
use super::{Figures, Reason};
use crate::model::{Figure, Name, ProcessId};

pub struct Rule {
    /// Without any of these it is not applied, and is listed as not judged.
    pub needs: &'static [Figure],
    /// Why, with those, it may still have missed this case.
    pub blind: fn(&Case) -> Option<String>,
    /// The time lost, if it applies.
    pub lost: fn(&Case) -> Option<u64>,
    pub culprit: fn(&Case) -> Option<ProcessId>,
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
            words,
        }
    }
}

pub struct Words {
    pub reason: Option<Reason>,
    pub subject: Option<Name>,
    pub summary: String,
    pub evidence: String,
    pub advice: String,
}
