//! The rule about waiting for storage.

use pagestall_model::{
    Cause, Counter, Direction, Figure, IoLimit, Job, Name, ProcessId, What, units,
};

use super::rule::{Rule, Wording};
use crate::arithmetic::at_least;
use crate::case::Case;
use crate::evidence::{in_function, label, lacks};
use crate::paging::thrashes;
use crate::wait::longest_by;
use crate::{Figures, Reason};

pub const DISK: Rule = Rule {
    blind_spot: |case| {
        case.if_share(case.time(Cause::DiskIo) + case.time(Cause::IoUring), 40)?;
        lacks(case.window, &[Figure::BlockLatency])
    },
    ..Rule::new(disk, words)
};

/// The I/O limit that its cgroup has nearly used up, if there is one.
fn reached_limit<'a>(case: &Case<'a>) -> Option<&'a IoLimit> {
    let limits = case.process.io_limits.iter();
    limits
        .filter_map(|key| case.window.io_limits.get(key))
        .find(|limit| {
            let allowed = limit.per_second as f64 * limit.watched_ns as f64 / 1e9;
            at_least(limit.used, 70, allowed as u64)
        })
}

/// The time that threads waited for another thread that was itself waiting for storage.
fn behind_ns(case: &Case) -> u64 {
    case.waited(|it| it.behind == Some(What::Read)) + behind_syncs_ns(case)
}

/// The part of that behind syncs. A futex wait is marked whole by what its waker did last, so an idle
/// thread that a syncing one happens to wake is marked too. The process's own syncs cannot explain
/// even half of a wait that is over twice as long as all of them together.
fn behind_syncs_ns(case: &Case) -> u64 {
    let synced = case.waited(|it| it.what == What::Sync);
    case.waited(|it| {
        let is_foreign = it.holder.is_some_and(|id| !case.members.contains(&id));
        it.behind == Some(What::Sync)
            && (it.is_latch || is_foreign || it.ns / it.count.max(1) <= 2 * synced)
    })
}

/// All its time waiting for storage. A wait on an io_uring counts only while its own block requests
/// were in flight. Under an I/O limit they also wait before they are issued, so all such waits
/// count, as do faults and dirty throttling.
fn storage_ns(case: &Case) -> u64 {
    let on_ring = case
        .time(Cause::IoUring)
        .saturating_sub(case.idle_on_ring_ns());
    let more = match reached_limit(case) {
        Some(_) => on_ring + case.time(Cause::FileFault) + case.time(Cause::DirtyThrottle),
        None => on_ring.min(case.usage.block_latency.sum_ns),
    };
    case.time(Cause::DiskIo) + more + behind_ns(case)
}

fn disk(case: &Case) -> Option<u64> {
    let lost = storage_ns(case);
    let is_its_own = !thrashes(case) || reached_limit(case).is_some();
    // The bar is lower for syncs: on a fast disk much of a sync is CPU time, which is not counted.
    let percent = if is_by_syncs(case) { 25 } else { 40 };
    (at_least(lost, percent, case.active_less_queue_ns() + behind_ns(case))
        && is_its_own
        && case.matters_to_server(lost))
    .then_some(lost)
}

/// Its time in syncs, and behind those of other threads.
fn sync_ns(case: &Case) -> u64 {
    case.waited(|it| it.what == What::Sync) + behind_syncs_ns(case)
}

/// Whether syncs make up most of its storage waits. Writes to the synced file count too, since a
/// log that is written with O_DIRECT and then synced waits twice for each commit.
fn is_by_syncs(case: &Case) -> bool {
    let (synced, log) = (
        sync_ns(case),
        longest_by(case.waits().filter(|it| it.what == What::Sync), |it| {
            Some(&it.object)
        }),
    );
    let written = case.waited(|it| it.what == What::Write && Some(&it.object) == log);
    at_least(synced + written.min(2 * synced), 50, storage_ns(case))
}

fn words(case: &Case, figures: &mut Figures) -> Wording {
    let all = storage_ns(case);
    if at_least(case.usage[Counter::RemoteNs], 50, all) {
        remote(case, figures)
    } else if let Some(limit) = reached_limit(case) {
        limited(case, limit, figures)
    } else if is_by_syncs(case) {
        sync(case, figures)
    } else {
        device(case, figures)
    }
}

/// The sentence on how long it waited for `what`, without a full stop.
fn waited(case: &Case, figures: &mut Figures, ns: u64, what: &str) -> String {
    // Futex waits for a thread that waits for storage are part of both `ns` and the whole.
    let other = if behind_ns(case) > 0 { "other " } else { "" };
    format!(
        "Its threads waited {} for {what}, {} of active time less {other}futex waits",
        figures.nanos("waited_seconds", ns),
        figures.share(
            "working_share",
            ns,
            case.usage.active_less_futex_ns() + behind_ns(case)
        ),
    )
}

fn remote(case: &Case, figures: &mut Figures) -> Wording {
    let mounts = case.process.remote_ns.iter();
    let mount = mounts
        .max_by_key(|(_, ns)| **ns)
        .map(|(mount, _)| mount.clone());
    let place = mount.as_ref().map(|mount| format!(" at {mount}"));
    Wording {
        reason: Some(Reason::Remote),
        subject: mount,
        summary: format!(
            "{} mostly waits for storage: a FUSE or network file system{}.",
            case.who(),
            place.unwrap_or_default()
        ),
        evidence: waited(case, figures, case.usage[Counter::RemoteNs], "that file system's server") + ".",
        remedy: "Look at the server or FUSE daemon behind that mount, or keep a copy of the data on a local disk."
            .to_owned(),
        ..Wording::default()
    }
}

fn limited(case: &Case, limit: &IoLimit, figures: &mut Figures) -> Wording {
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
    Wording {
        reason: Some(Reason::IoLimit),
        subject: Some(cgroup.clone()),
        summary: format!("{} is throttled to {allowed} by an I/O limit.", case.who()),
        evidence: format!(
            "{}. Cgroup {cgroup} is limited{} by {setting}, and used {used}.",
            waited(case, figures, storage_ns(case), "I/O"),
            disk.unwrap_or_default()
        ),
        remedy: format!(
            "Raise or remove `{setting}` for {major}:{minor} on cgroup {cgroup} (currently {}).",
            limit.per_second
        ),
        ..Wording::default()
    }
}

fn sync(case: &Case, figures: &mut Figures) -> Wording {
    let own = || case.waits().filter(|it| it.what == What::Sync);
    let (lost, slept) = (sync_ns(case), own().map(|it| it.ns).sum::<u64>());
    let subject = longest_by(own(), |it| it.object.clone());
    let (count, place) = (
        case.usage[Counter::Syncs],
        format!("syncs{}", in_function(own())),
    );
    let mut evidence = format!(
        "{}: {}, at {} each.",
        waited(case, figures, lost, &place),
        figures.rate("syncs_per_second", case.per_second(count)),
        figures.nanos("sync_seconds", slept / count.max(1))
    );
    if lost - slept > lost / 20 {
        let behind = figures.nanos("behind_seconds", lost - slept);
        evidence += &format!(" Of the wait, {behind} was for another thread's sync.");
    }
    let (culprit, note, remedy) = crowding(case, figures);
    let file = subject.as_ref().map(|it| format!(" of {it}"));
    Wording {
        reason: Some(Reason::Sync),
        culprit,
        summary: format!(
            "{} waits for syncs{}.",
            case.who(),
            file.unwrap_or_default()
        ),
        subject,
        evidence: evidence + &note,
        remedy,
        advice: "Sync less often: let one sync cover the writes of many requests.".to_owned(),
        ..Wording::default()
    }
}

fn device(case: &Case, figures: &mut Figures) -> Wording {
    let (usage, mut evidence) = (case.usage, waited(case, figures, storage_ns(case), "I/O"));
    if case.window.sources.has(Figure::BlockLatency) {
        let in_flight = case.per_second(usage.block_latency.sum_ns) / 1e9;
        let in_flight = figures.real("requests_in_flight", in_flight, 1);
        evidence += &format!(", with {in_flight} requests in flight on average");
    }
    evidence += &format!(".{}", case.disk_note(figures));
    let (culprit, note, remedy) = crowding(case, figures);
    let waits = case
        .waits()
        .filter(|it| matches!(it.what, What::Read | What::Write));
    let by = culprit.and_then(|it| case.window.processes.get(&it));
    let by = by.map(|it| format!(" behind {}, which fills the disk's queue", label(it)));
    let subject = longest_by(waits, |it| it.object.clone());
    let read_less = format!(
        "Keep more requests in flight, or read less{}.",
        measure(case, &subject)
    );
    Wording {
        reason: Some(Reason::Device),
        subject,
        culprit,
        summary: format!(
            "{} mostly waits for storage{}.",
            case.who(),
            by.unwrap_or_default()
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

/// Finds a process that keeps at least three times as many requests in flight on the same disk.
/// Returns it with a sentence of evidence and a remedy, or nothing.
fn crowding(case: &Case, figures: &mut Figures) -> (Option<ProcessId>, String, String) {
    let found = case
        .process
        .disk_ns
        .iter()
        .max_by_key(|it| it.1)
        .and_then(|(disk, own)| {
            let others = case.window.processes.iter();
            let others = others
                .filter(|(_, it)| it.name != case.process.name || it.cgroup != case.process.cgroup);
            let others = others.filter_map(|(id, it)| Some((*id, it, *it.disk_ns.get(disk)?)));
            let is_crowding =
                |it: &(_, _, u64)| it.2 / 3 >= *own && it.2 / 2 >= case.window.duration_ns;
            Some((disk, others.max_by_key(|it| it.2).filter(is_crowding)?))
        });
    let Some((disk, (id, other, ns))) = found else {
        return Default::default();
    };
    let disk = case
        .window
        .disks
        .get(disk)
        .map_or(Name::new("its disk"), |it| it.name.clone());
    let note = format!(
        " {} kept {} requests in flight on {disk}, and transferred {}/s.",
        label(other),
        figures.real("culprit_requests_in_flight", case.per_second(ns) / 1e9, 1),
        units::bytes(case.per_second(other.usage.block_bytes.total()) as u64)
    );
    let remedy = match other.job {
        Some(Job::Writeback) => {
            "That I/O is other processes' buffered writes: find them with `pagestall attribute`, and \
             limit them with `io.max`."
                .to_owned()
        }
        _ => format!(
            "Limit the I/O of {}, with `io.max` or systemd's IOReadBandwidthMax, or move it to another disk.",
            other.name
        ),
    };
    (Some(id), note, remedy)
}
