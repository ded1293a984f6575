//! A bounded history of one thread, from which the futex waits that it ends are explained.
//!
//! It holds checkpoints of the thread's running totals, rotated like the Tower of Hanoi: a switch
//! overwrites the slot of the highest clock bit that changed since the last one. Sixteen bits cover
//! a quarter of a millisecond to many seconds, densely where recent, and the end of a long interval
//! stays for about as long as the interval lasted. The slots are most of a ledger's size, so each
//! four bits share three.

use super::cause::{Behind, Cause};
use super::opaque;

const TOP_BIT: u64 = 15;
const SLOTS: usize = 12;
/// At most one checkpoint per 2^18 ns.
const TICK_SHIFT: u32 = 18;
/// For this long, a thread's birth serves as one more checkpoint.
const BIRTH_HORIZON_NS: u64 = 1 << 35;

/// Running totals by [`Behind`], in wrapping units of 1,024 ns.
pub type Totals = [u32; Behind::COUNT];

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct History {
    /// When each slot was written, with the number of that bit in the lowest four; zero if never.
    stamps: [u64; SLOTS],
    totals: [Totals; SLOTS],
}

impl History {
    /// The slot to fill when the clock has moved from `before` to `now`, if one is due.
    #[inline(always)]
    pub fn checkpoint(&mut self, before: u64, now: u64) -> Option<&mut Totals> {
        let bit = ((before ^ now) >> TICK_SHIFT).checked_ilog2()?;
        let bit = opaque(u64::from(bit).min(TOP_BIT)) & TOP_BIT;
        *self.stamps.get_mut(slot(bit))? = now & !TOP_BIT | bit;
        self.totals.get_mut(slot(bit))
    }

    /// Adds to `out` what the thread did from `from` until `until`, when its totals were `latest`.
    #[inline(always)]
    pub fn explain(
        &self,
        born: u64,
        from: u64,
        until: u64,
        latest: &Totals,
        out: &mut [u64; Behind::COUNT],
    ) {
        // Seen from `from`, the nearest later stamp is the least and the nearest earlier the greatest.
        let (mut least, mut greatest) = (u64::MAX, 0);
        for stamp in self.stamps {
            let distance = stamp.wrapping_sub(from);
            least = least.min(distance);
            greatest = greatest.max(distance);
        }
        let (later, earlier) = (least.wrapping_add(from), greatest.wrapping_add(from));

        let (middle, at_middle) = if from <= later && later <= until {
            (later, self.at(later))
        } else {
            (until, latest)
        };
        share_out(at_middle, latest, until - middle, out);

        if earlier != 0 && earlier < from {
            share_out(self.at(earlier), at_middle, middle - from, out);
        } else {
            let known = if until.wrapping_sub(born) < BIRTH_HORIZON_NS {
                middle.saturating_sub(from.max(born))
            } else {
                0
            };
            share_out(&[0; Behind::COUNT], at_middle, known, out);
            out[Behind::UNKNOWN.index()] += middle - from - known;
        }
    }

    #[inline(always)]
    fn at(&self, stamp: u64) -> &Totals {
        &self.totals[slot(stamp)]
    }
}

#[inline(always)]
fn slot(stamp: u64) -> usize {
    (stamp & TOP_BIT) as usize * 3 / 4
}

/// Adds exactly `ns` to `out`, in the proportions in which the totals grew.
#[inline(always)]
fn share_out(from: &Totals, to: &Totals, ns: u64, out: &mut [u64; Behind::COUNT]) {
    let grown = |i: usize| u64::from(to[i].wrapping_sub(from[i]));
    let mut sum = 0;
    for i in 0..Behind::COUNT {
        sum += grown(i);
    }
    // A wait of days has no room for a fraction, and no need of one.
    let fraction_bits = if ns >> 48 == 0 { 16 } else { 0 };
    let scale = (ns << fraction_bits).checked_div(sum).unwrap_or(0);
    let mut left = ns;
    for (i, total) in out.iter_mut().enumerate().skip(1) {
        let part = (grown(i) * scale) >> fraction_bits;
        *total += part;
        left -= part;
    }
    // On-CPU time comes last, and so takes the rounding.
    out[Cause::OnCpu as usize] += left;
}
