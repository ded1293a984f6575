//! The rule about waiting for storage.

use pagestall_model::{Cause, Counter, Direction, Figure, IoLimit, Job, Name, ProcessId, units};

use super::rule::{Rule, Suffering, Wording};
use crate::arithmetic::at_least;
use crate::case::{Case, label, together};
use crate::evidence::{in_function, lacks};
use crate::finding::Figures;
use crate::kinds::Reason;
use crate::owner::Owner;
use crate::stalls::is_sizeable;
use crate::thresholds::{FAR_MORE, LEAST_REFAULT_BYTES, MOST, NOTABLE, SIZEABLE};
use crate::tree::{Part, crowder, reached_limit};
use crate::waits::longest_by;

pub const DISK: Rule = Rule {
    blind_spot: |case, group| {
        let on_ring = case.time(Cause::IoUring);
        let matters = is_sizeable(on_ring, group.ns + on_ring, case.window);
        lacks(case.window, &[Figure::BlockLatency]).filter(|_| matters)
    },
    ..Rule::new(words)
};

fn words(case: &Suffering, figures: &mut Figures) -> Wording {
    match case.reason {
        Some(Reason::Remote) => remote(case, figures),
        Some(Reason::IoLimit) => match each_member(case).find_map(|it| reached_limit(&it)) {
            Some(limit) => limited(case, limit, figures),
            None => device(case, figures),
        },
        Some(Reason::Sync) => sync(case, figures),
        Some(Reason::ReadBeforeWrite) => read_before_write(case, figures),
        _ => device(case, figures),
    }
}

/// The members one by one, since each has limits and disks of its own.
fn each_member<'a>(case: &Case<'a>) -> impl Iterator<Item = Case<'a>> {
    let alone = |id: &ProcessId| Case::new(case.explained, &[*id], &case.window.processes[id]);
    case.members.iter().map(alone)
}

/// The sentence on how long it waited for `what`, without a full stop.
fn waited(case: &Suffering, figures: &mut Figures, what: &str) -> String {
    let lost = figures.nanos("waited_seconds", case.lost_ns);
    format!(
        "Its threads waited {lost} for {what} ({})",
        case.share(figures, "working_share")
    )
}

fn remote(case: &Suffering, figures: &mut Figures) -> Wording {
    let mounts = case.process.remote_ns.iter();
    let mount = mounts
        .max_by_key(|(_, ns)| **ns)
        .map(|(mount, _)| mount.clone());
    let place = mount.as_ref().map(|mount| format!(" at {mount}"));
    Wording {
        subject: mount,
        summary: format!(
            "{} mostly waits for storage: a FUSE or network file system{}.",
            case.who(),
            place.unwrap_or_default()
        ),
        evidence: waited(case, figures, "that file system's server") + ".",
        remedy: "Look at the server or FUSE daemon behind that mount, or keep a copy of the data on a local disk."
            .to_owned(),
        ..Wording::default()
    }
}

fn limited(case: &Suffering, limit: &IoLimit, figures: &mut Figures) -> Wording {
    let used = (limit.used as f64 * 1e9 / limit.watched_ns.max(1) as f64) as u64;
    let verb = if limit.is_for_writes { "write" } else { "read" };
    let (allowed, used) = if limit.counts_bytes {
        let allowed = figures.bytes("limit_bytes_per_second", limit.per_second);
        (
            format!("{allowed}/s of {verb}s"),
            figures.bytes("used_bytes_per_second", used) + "/s",
        )
    } else {
        let allowed = figures.count("limit_requests_per_second", limit.per_second);
        (
            format!("{allowed} {verb}s a second"),
            figures.count("used_requests_per_second", used) + "/s",
        )
    };
    let (cgroup, setting) = (&limit.cgroup, &limit.setting);
    let disk = case
        .window
        .disks
        .get(&limit.device)
        .map(|it| format!(" on {}", it.name));
    let (major, minor) = (limit.device >> 20, limit.device & 0xf_ffff);
    let rereads = !limit.is_for_writes
        && case.refault_bytes() >= LEAST_REFAULT_BYTES
        && at_least(
            case.refault_bytes(),
            MOST,
            case.usage.block_bytes[Direction::Read],
        );
    let (of_what, or_memory) = match rereads {
        true => (
            ", and mostly rereads pages that were evicted for lack of memory",
            " Or raise its memory limit, so that it need not reread.",
        ),
        false => ("", ""),
    };
    let owner = Owner::of(case.window, cgroup);
    let in_unit = match (&owner, limit.is_for_writes, limit.counts_bytes) {
        (Owner::Unit(_), false, true) => ", which is its `IOReadBandwidthMax`",
        (Owner::Unit(_), true, true) => ", which is its `IOWriteBandwidthMax`",
        (Owner::Unit(_), false, false) => ", which is its `IOReadIOPSMax`",
        (Owner::Unit(_), true, false) => ", which is its `IOWriteIOPSMax`",
        _ => "",
    };
    Wording {
        subject: Some(cgroup.clone()),
        summary: format!(
            "{} is throttled to {allowed} by an I/O limit{of_what}.",
            case.who()
        ),
        evidence: format!(
            "{}. The limit{} is {setting} of {owner}, which used {used}.",
            waited(case, figures, "I/O"),
            disk.unwrap_or_default()
        ),
        remedy: format!(
            "Raise or remove `{setting}` for {major}:{minor} on {owner} (currently {}){in_unit}.{or_memory}",
            limit.per_second
        ),
        ..Wording::default()
    }
}

fn sync(case: &Suffering, figures: &mut Figures) -> Wording {
    let own = || case.waits();
    let (lost, slept) = (case.lost_ns, own().map(|it| it.ns).sum::<u64>());
    let subject = longest_by(own(), |it| it.object.clone());
    let (count, place) = (
        case.usage[Counter::Syncs],
        format!("syncs{}", in_function(own())),
    );
    let mut evidence = format!(
        "{}: {}, at {} each.",
        waited(case, figures, &place),
        figures.rate("syncs_per_second", case.per_second(count)),
        figures.nanos("sync_seconds", slept / count.max(1))
    );
    let behind: u64 = case.waits_behind().map(|it| it.ns).sum();
    if at_least(behind, NOTABLE, lost) {
        let behind = figures.nanos("behind_seconds", behind);
        evidence += &format!(" Of the wait, {behind} was for a lock that was held across a sync.");
    }
    let (under_lock, unlock) = match at_least(behind, SIZEABLE, lost) {
        true => (
            ", and other threads wait for a lock that is held across them",
            "Move the sync out of the lock.",
        ),
        false => ("", ""),
    };
    let Crowding {
        culprit,
        clause,
        note,
        remedy,
    } = Crowding::of(case, figures);
    let file = subject.as_ref().map(|it| format!(" of {it}"));
    Wording {
        culprit,
        summary: format!(
            "{} waits for syncs{}{clause}{under_lock}.",
            case.who(),
            file.unwrap_or_default()
        ),
        subject,
        evidence: evidence + &note,
        advice: unlock.to_owned(),
        remedy: match case.per_second(count) >= FAR_MORE as f64 {
            _ if !remedy.is_empty() => remedy,
            true => "Sync less often: let one sync cover the writes of many requests.".to_owned(),
            false => "The syncs are few but long: give the file a faster disk, or write its data out as it comes, \
                  so that each sync has little left to do."
                .to_owned(),
        },
        ..Wording::default()
    }
}

fn device(case: &Suffering, figures: &mut Figures) -> Wording {
    let (usage, mut evidence) = (case.usage, waited(case, figures, "I/O"));
    if case.window.sources.has(Figure::BlockLatency) {
        let in_flight = case.per_second(usage.block_latency.sum_ns) / 1e9;
        let in_flight = figures.real("requests_in_flight", in_flight, 1);
        evidence += &format!(", with {in_flight} requests in flight on average");
    }
    evidence += &format!(".{}", case.disk_note(figures));
    let Crowding {
        culprit,
        clause,
        note,
        remedy,
    } = Crowding::of(case, figures);
    let subject = longest_by(case.waits(), |it| it.object.clone());
    let is_file_io = |it: &Part| matches!(it, Part::Reads(_) | Part::Writes(_));
    let what = case.parts(|part, _| is_file_io(part).then(|| part.label(None)));
    let what = what
        .first()
        .map(|it| format!(": {}{}", it.0, in_function(case.waits())));
    let read_less = format!(
        "Keep more requests in flight, or read less{}.",
        measure(case, &subject)
    );
    Wording {
        subject,
        culprit,
        summary: format!(
            "{} waits for storage{}{clause}.",
            case.who(),
            what.unwrap_or_default()
        ),
        evidence: evidence + &note,
        advice: match usage.block_bytes[Direction::Write] > usage.block_bytes[Direction::Read] {
            _ if culprit.is_some() => "",
            true => {
                "Write in larger pieces and keep more of them in flight, or use a faster device."
            }
            false => &read_less,
        }
        .to_owned(),
        remedy,
        ..Wording::default()
    }
}

/// A clause with a command that measures the device by reading some of `path` with O_DIRECT.
fn measure(case: &Case, path: &Option<Name>) -> String {
    // Only a path that needs no quoting is safe to paste into a shell.
    let is_safe = |it: &u8| it.is_ascii_alphanumeric() || b"/._-+".contains(it);
    let files = case.window.files.values();
    let mut paths = files
        .filter(|it| !it.block_device)
        .filter_map(|it| it.usable_path());
    let path = paths.find(|it| Some(*it) == path.as_ref() && it.bytes().iter().all(is_safe));
    path.map_or(String::new(), |path| {
        format!("; `pagestall read --random 256K --count 4000 {path}` measures the device")
    })
}

fn read_before_write(case: &Suffering, figures: &mut Figures) -> Wording {
    let subject = longest_by(case.waits(), |it| it.object.clone());
    let file = subject.as_ref().map(|it| format!(" to {it}"));
    Wording {
        summary: format!(
            "{} waits for reads, though it only writes: its writes{} change parts of pages that are not cached.",
            case.who(),
            file.unwrap_or_default()
        ),
        evidence: waited(
            case,
            figures,
            &format!("writes{}", in_function(case.waits())),
        ) + "."
            + &case.disk_note(figures),
        subject,
        advice: "Write whole pages at aligned offsets, or keep the file in the page cache."
            .to_owned(),
        ..Wording::default()
    }
}

/// What is said of a process that fills the disk's queue. All is empty if the tree has none.
#[derive(Default)]
pub struct Crowding {
    culprit: Option<ProcessId>,
    /// With a comma before it.
    clause: String,
    pub note: String,
    pub remedy: String,
}

impl Crowding {
    pub fn of(case: &Suffering, figures: &mut Figures) -> Self {
        let blamed = case.blamed(|it| matches!(it, Part::QueueFilledBy(_)));
        let mut found = each_member(case).filter_map(|it| crowder(&it));
        let Some(found) = blamed.and_then(|id| found.find(|it| it.members[0] == id)) else {
            return Self::default();
        };
        let (other, disk) = (
            &together(case.window, &found.members),
            case.window.disks.get(&found.disk),
        );
        Self {
            culprit: blamed,
            clause: format!(", behind {}, which fills the disk's queue", label(other)),
            note: format!(
                " {} kept {} requests in flight on {}, and transferred {}/s.",
                label(other),
                figures.real(
                    "culprit_requests_in_flight",
                    case.per_second(found.ns) / 1e9,
                    1
                ),
                disk.map_or(Name::new("its disk"), |it| it.name.clone()),
                units::bytes(
                    case.per_second(
                        other
                            .usage
                            .block_bytes
                            .total()
                            .max(other.usage.inserted_bytes)
                    ) as u64
                )
            ),
            remedy: match other.job {
                Some(Job::Writeback) => {
                    "That I/O is other processes' buffered writes: find them with \
                    `pagestall attribute`, and limit them with `io.max`."
                        .to_owned()
                }
                _ => format!(
                    "Limit the I/O of {}, with `io.max` or systemd's IOReadBandwidthMax and IOWriteBandwidthMax, or move it to another disk.",
                    other.name
                ),
            },
        }
    }
}
