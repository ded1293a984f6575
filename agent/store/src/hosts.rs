//! Tells whether the segments in a folder are one host's record, or a mix of several.
//!
//! No label settles that. A record spans reboots, and its host's name can change, as a pod's does at
//! every restart. Different hosts can also share a name. So a mix is recognised by what one daemon
//! after another cannot have written into one folder:
//!
//! - segments with the same number, under different host names;
//! - segments of two boots that were running at the same time;
//! - segments of one boot that cover the same time.
//!
//! A wrong clock can make one host's boots seem to overlap. A daemon takes up the numbering where
//! it finds it, so unbroken numbers show that one boot followed the other.

use std::collections::{BTreeMap, BTreeSet};

use pagestall_model::{About, Name, SECOND_NS, Span};

use super::Error;

/// The most that a clock is wrong by when it is set to another time zone's time.
const WRONG_ZONE_NS: u64 = 26 * 3600 * SECOND_NS;

pub struct Segment<'a> {
    pub number: u64,
    pub file: Name,
    /// Its first entry.
    pub about: About,
    /// Reads the whole segment, to find the time that it covers.
    pub extent: Box<dyn Fn() -> Option<Span> + 'a>,
}

impl Segment<'_> {
    /// From the host's boot to the start of the segment.
    fn uptime(&self) -> Span {
        Span::ending(self.about.start.wall_ns, self.about.start.steady_ns)
    }
}

/// Fails if `segments`, which are in the order of their numbers, come from more than one record.
/// `numbers` are those of all the segments in the folder.
pub fn ensure_one(segments: &[Segment], numbers: &BTreeSet<u64>) -> Result<(), Error> {
    let mut boots = BTreeMap::<_, Vec<_>>::new();
    for segment in segments {
        boots
            .entry(&segment.about.boot_id)
            .or_default()
            .push(segment);
    }
    let mut boots = Vec::from_iter(boots.into_values());
    boots.sort_by_key(|it| it[0].number);
    let mixed = same_number(segments)
        .or_else(|| boots_at_once(&boots, numbers))
        .or_else(|| boots.into_iter().find_map(recorded_twice));
    mixed.map_or(Ok(()), |pair| {
        let describe = |it: &Segment| format!("{} from the host {}", it.file, it.about.host_name);
        Err(Error::TwoRecords(pair.map(describe)))
    })
}

type Pair<'a> = [&'a Segment<'a>; 2];

fn same_number<'a>(segments: &'a [Segment]) -> Option<Pair<'a>> {
    let mut pairs = segments.array_windows().map(|[a, b]| [a, b]);
    pairs.find(|[a, b]| a.number == b.number && a.about.host_name != b.about.host_name)
}

fn boots_at_once<'a>(boots: &[Vec<&'a Segment>], numbers: &BTreeSet<u64>) -> Option<Pair<'a>> {
    let clash = |earlier: &[&'a Segment], later: &[&'a Segment]| {
        // By its last segment, a host's clock has most likely been set right.
        let [a, b] = [*earlier.last()?, *later.last()?];
        let both_up = Span {
            from: a.uptime().from.max(b.uptime().from),
            to: a.uptime().to.min(b.uptime().to),
        };
        let next = later[0].number;
        let follows = || a.number < next && (a.number..next).all(|it| numbers.contains(&it));
        let may_be_the_clock =
            a.about.host_name == b.about.host_name || both_up.ns() <= WRONG_ZONE_NS;
        (both_up.ns() > 0 && !(may_be_the_clock && follows())).then_some([a, b])
    };
    (boots.iter().enumerate())
        .find_map(|(at, later)| boots[..at].iter().find_map(|it| clash(it, later)))
}

fn recorded_twice<'a>(mut boot: Vec<&'a Segment>) -> Option<Pair<'a>> {
    boot.sort_by_key(|it| it.about.start.steady_ns);
    boot.array_windows().copied().find(|[a, b]| {
        let between = b.about.start.steady_ns - a.about.start.steady_ns;
        // A daemon's first window may begin a moment before the previous daemon has let go.
        a.number + 1 != b.number && (a.extent)().is_some_and(|it| it.ns() > between + SECOND_NS / 2)
    })
}
