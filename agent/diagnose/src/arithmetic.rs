//! The arithmetic of shares, which all the rules use.

use pagestall_model::units;

pub const MIB: u64 = 1 << 20;

/// Whether `part` is above zero and at least `percent` of `whole`.
pub fn at_least(part: u64, percent: u64, whole: u64) -> bool {
    part > 0 && u128::from(part) * 100 >= u128::from(whole) * u128::from(percent)
}

/// `ns` times `part / whole`, and never more than `ns`.
pub fn scaled(ns: u64, part: u64, whole: u64) -> u64 {
    (ns as f64 * units::share(part, whole).min(1.0)) as u64
}
