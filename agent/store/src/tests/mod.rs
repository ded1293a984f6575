mod folder;
mod fuzz;

use std::collections::BTreeMap;

use pagestall_model::{
    About, Cause, Counter, Entry, Figure, Gap, Moment, Name, Period, ProcessId, Selection, Stack,
    Window,
};
use pagestall_view::summary::Summary;

use super::codec::{Output, Stored};
use super::frame::{HEADER_BYTES, Header, VERSION, kind};
use super::limits::{MAX_FRAMES, MAX_RECORD_BYTES};
use super::records::Records;
use super::*;

const SECOND: u64 = 1_000_000_000;

fn moment(second: u64) -> Moment {
    Moment::default().after((100 + second) * SECOND)
}

/// A window in which one process takes `second + 1` faults, so that a sum shows which windows it
/// has.
fn window(second: u64) -> Window {
    let mut window = Window {
        start: moment(second),
        duration_ns: SECOND,
        ..Window::default()
    };
    window.host.page_bytes = 4096;
    let process = window.processes.entry(ProcessId(7)).or_default();
    (process.name, process.detailed) = (Name::new(b"\xffengine"), true);
    process.usage.minor_faults = second + 1;
    window
}

fn written(entries: impl IntoIterator<Item = Entry>) -> Vec<u8> {
    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file);
    entries
        .into_iter()
        .for_each(|entry| writer.write(&entry).unwrap());
    drop(writer);
    file
}

fn watch(seconds: u64) -> Vec<u8> {
    let about = Entry::About(About {
        start: moment(0),
        scope: "pid 7".into(),
        ..About::default()
    });
    let windows = (0..seconds).map(|second| Entry::Window(window(second).into()));
    let end = [Entry::Stacks(Vec::new()), Entry::End(moment(seconds))];
    written([about].into_iter().chain(windows).chain(end))
}

fn open(file: &[u8]) -> Result<Period, Error> {
    read(file, Selection::default())
}

/// Each record's header and place.
fn layout(file: &[u8]) -> Vec<(Header, std::ops::Range<usize>)> {
    let mut records = Records::open(file).unwrap();
    let place = |record: records::Record| {
        let start = record.offset as usize;
        (
            record.header,
            start..start + HEADER_BYTES + record.payload.len(),
        )
    };
    std::iter::from_fn(|| records.next().unwrap())
        .map(place)
        .collect()
}

/// The seconds that were read, each of which must have its own figure.
fn seconds_read(period: &Period) -> Vec<u64> {
    let first = (period.window.start.steady_ns - moment(0).steady_ns) / SECOND;
    let second = |interval: &pagestall_model::Interval| {
        assert_eq!(interval.faults, first + interval.start_ns / SECOND + 1);
        interval.faults - 1
    };
    period.timeline.iter().map(second).collect()
}

/// A record with valid checksums, whatever it holds.
fn record(header: Header, unpacked: &[u8]) -> Vec<u8> {
    let stored = zstd::bulk::compress(unpacked, 1).unwrap();
    let header = Header {
        begins_stream: true,
        stored_bytes: stored.len() as u32,
        unpacked_bytes: unpacked.len() as u32,
        checksum: crc32fast::hash(&stored),
        ..header
    };
    [header.to_bytes(), stored].concat()
}

fn header(kind: u8, sequence: u32) -> Header {
    Header {
        version: VERSION,
        kind,
        begins_stream: true,
        sequence,
        stored_bytes: 0,
        unpacked_bytes: 0,
        moment: moment(0),
        checksum: 0,
    }
}

/// A window's record, with the last entry of its map written by hand.
fn window_with(last: impl FnOnce(&mut Output)) -> Vec<u8> {
    let mut cbor = Output::new(Vec::new());
    _ = cbor.map(3).unwrap().str("duration_ns").unwrap().u64(SECOND);
    _ = cbor.str("host");
    window(0).host.put(&mut cbor);
    last(&mut cbor);
    record(header(kind::WINDOW, 0), cbor.writer())
}

#[test]
fn a_real_watch_comes_back_as_it_was_written() {
    for file in fuzz::samples() {
        let period = open(&file).unwrap();
        let again = open(&written([
            Entry::About(period.about.clone().unwrap()),
            Entry::Window(period.window.clone().into()),
            Entry::Stacks(period.stacks.clone().unwrap()),
            Entry::Checks(period.checks.clone()),
        ]));
        let again = again.unwrap();
        // Reading a file settles its refaults again.
        let mut window = period.window.clone();
        window.settle_refaults();
        assert!(again.window == window && again.stacks == period.stacks);
        assert_eq!((again.about, again.checks), (period.about, period.checks));
    }
}

#[test]
fn a_file_cut_at_any_byte_gives_the_windows_before_the_cut() {
    let file = watch(25);
    let windows = Vec::from_iter(
        layout(&file)
            .into_iter()
            .filter(|it| it.0.kind == kind::WINDOW),
    );
    assert!(windows.iter().any(|(header, _)| !header.begins_stream));
    for length in 1..=file.len() {
        let whole = windows
            .iter()
            .filter(|(_, place)| place.end <= length)
            .count() as u64;
        match open(&file[..length]) {
            Err(Error::NothingWhole) => assert_eq!(whole, 0),
            period => {
                let period = period.unwrap();
                assert_eq!(seconds_read(&period), Vec::from_iter(0..whole));
                assert_eq!(period.damage.is_empty(), length == file.len(), "{length}");
                assert_eq!(period.gaps.is_empty(), length == file.len(), "{length}");
            }
        }
    }
}

#[test]
fn a_byte_changed_added_or_dropped_costs_only_the_rest_of_its_stream() {
    let file = watch(25);
    let records = layout(&file);
    for (index, (_, place)) in records.iter().enumerate() {
        let after = records[index + 1..]
            .iter()
            .take_while(|it| !it.0.begins_stream);
        let lost = [&records[index]].into_iter().chain(after);
        let lost = Vec::from_iter(
            lost.filter(|it| it.0.kind == kind::WINDOW)
                .map(|it| it.0.moment),
        );
        let kept = Vec::from_iter((0..25).filter(|second| !lost.contains(&moment(*second))));
        for at in place.start + 1..place.end - 1 {
            for instead in [&[!file[at]][..], &[!file[at], file[at]], &[]] {
                let period = open(&[&file[..at], instead, &file[at + 1..]].concat()).unwrap();
                // A dropped byte may be like the one that takes its place.
                if seconds_read(&period).len() < 25 || !instead.is_empty() {
                    assert_eq!(seconds_read(&period), kept, "{at}");
                }
                assert!(!period.damage.is_empty() && period.about.is_some(), "{at}");
            }
        }
    }
}

#[test]
fn a_lost_window_is_a_gap_and_a_repeated_one_counts_once() {
    let file = watch(4);
    let records = layout(&file);
    let pick = |order: &[usize]| {
        let parts = order
            .iter()
            .flat_map(|index| &file[records[*index].1.clone()]);
        open(&Vec::from_iter(parts.copied())).unwrap()
    };
    let gap = |from, to| Gap {
        from: moment(from),
        to: Some(moment(to)),
    };
    let period = pick(&[0, 2, 2, 3, 5, 6, 7]);
    assert_eq!(seconds_read(&period), [1, 2]);
    assert_eq!(period.gaps, [gap(0, 1), gap(3, 4)]);
    let period = pick(&[0, 1, 3, 4, 5, 6, 7]);
    assert_eq!(
        (&period.gaps[..], period.window.seconds()),
        (&[gap(1, 2)][..], 3.0)
    );
    assert_eq!(period.damage, ["1 record is missing"]);

    let twice = open(&file.repeat(2)).unwrap();
    assert_eq!(seconds_read(&twice), [0, 1, 2, 3]);
    assert!(twice.damage[0].contains("data follows"));
}

#[test]
fn no_stream_of_a_long_file_is_over_a_minute_and_each_says_what_was_watched() {
    let file = watch(1000);
    let records = layout(&file);
    let streams = records.chunk_by(|_, next| !next.0.begins_stream);
    assert_eq!(streams.map(<[_]>::len).max(), Some(60));
    let tail = open(&file[records[900].1.start..records[1000].1.start]).unwrap();
    assert_eq!(tail.about.unwrap().scope, "pid 7");
}

#[test]
fn what_a_later_release_adds_is_skipped_and_its_time_still_counts() {
    let window = window_with(|cbor| {
        _ = cbor
            .str("processes")
            .unwrap()
            .map(1)
            .unwrap()
            .u8(7)
            .unwrap()
            .map(2);
        _ = cbor.str("mood").unwrap().array(1).unwrap().f64(0.5);
        _ = cbor.str("usage").unwrap().map(1).unwrap().str("time_ns");
        let times = [("on_cpu", 5_u64), ("teleporting", 3)];
        codec::put_named(cbor, times.into_iter());
    });
    let rest = [
        record(header(99, 1), b"?"),
        record(header(kind::END, 2), &[]),
    ];
    let period = open(&[window, rest.concat()].concat()).unwrap();
    let time = period.window.processes[&ProcessId(7)].usage.time_ns;
    assert_eq!(
        (time[Cause::OnCpu], time[Cause::Other], period.damage.len()),
        (5, 3, 0)
    );
}

#[test]
fn what_an_earlier_release_lacked_is_unknown_and_not_zero() {
    let mut old = window(0);
    old.sources.counters.insert(Counter::ConvoyWaits);
    let period = open(&written([Entry::Window(old.into())])).unwrap();
    let summary = Summary::of(&period);
    let known = summary
        .all
        .counters
        .iter()
        .filter(|(_, it)| it.known().is_some());
    assert_eq!(Vec::from_iter(known.map(|it| it.0)), [Counter::ConvoyWaits]);
    assert!(!period.window.sources.has(Figure::Inserts) && !summary.not_judged.is_empty());
}

#[test]
fn a_newer_format_is_refused() {
    let newer = Header {
        version: VERSION + 1,
        ..header(kind::WINDOW, 0)
    };
    assert!(matches!(open(&record(newer, b"?")), Err(Error::Newer(2))));
}

#[test]
fn each_limit_is_kept() {
    let claim = |stored_bytes, unpacked_bytes| {
        let header = header(kind::WINDOW, 0);
        Header {
            stored_bytes,
            unpacked_bytes,
            ..header
        }
        .to_bytes()
    };
    let many = window_with(|cbor| _ = cbor.str("processes").unwrap().map(1 << 40));
    let huge = |second| {
        let mut window = window(second);
        window.duration_ns = u64::MAX / 2;
        Entry::Window(window.into())
    };
    let deep = Stack {
        user: vec![Name::default(); MAX_FRAMES + 1],
        ..Stack::default()
    };
    // Each header claims a payload that holds all the later ones.
    let nested = [claim(1 << 20, 0).repeat(1000), vec![0; 1 << 20]].concat();
    for (file, limit) in [
        (claim(u32::MAX, 0), Limit::RecordBytes),
        (claim(0, MAX_RECORD_BYTES + 1), Limit::RecordBytes),
        (many, Limit::RecordMemory),
        (written([huge(0), huge(1)]), Limit::Total),
        (written([Entry::Stacks(vec![deep])]), Limit::Frames),
        (nested, Limit::Damage),
    ] {
        let error = open(&file).unwrap_err();
        assert!(
            matches!(error, Error::TooLarge(found) if found == limit),
            "{limit:?}: {error}"
        );
    }
}

#[test]
fn small_records_cannot_add_up_to_any_size() {
    let crowd = |second: u64| {
        let mut window = window(second);
        let ids = (0..100).map(|id| (ProcessId(second * 100 + id), Default::default()));
        window.processes = BTreeMap::from_iter(ids);
        Entry::Window(window.into())
    };
    let within = |file: Vec<u8>| reader::read_within(&file[..], Selection::default(), 1 << 20);
    assert!(within(written((0..20).map(|_| crowd(0)))).is_ok());
    let refused = within(written((0..20).map(crowd)));
    assert!(matches!(refused, Err(Error::TooLarge(Limit::ReportMemory))));
}
