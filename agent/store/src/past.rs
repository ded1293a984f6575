//! Reads any span of time from a record's folder, a saved file, or windows in memory.

use std::collections::{BTreeSet, VecDeque};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use pagestall_model::{
    About, Detail, Entry, Gap, Moment, Name, Period, Profiles, SECOND_NS, Selection, Span, Window,
};

use super::codec::Stored;
use super::hosts::{self, Segment};
use super::limits::{Limit, MAX_REPORT_MEMORY, MAX_TOTAL};
use super::names::{self, Content, RecordFile, SEGMENT_NS};
use super::reader::{Entries, MAX_DAMAGE_NOTES, MemoryGuard};
use super::records::PACKED;
use super::{Error, Writer};

/// The longest that a triggered profile lasts, including its start-up.
const PROFILE_NS: u64 = 30 * SECOND_NS;
/// A shorter gap at the edge of a span only means that no window ends exactly there.
const LEAST_GAP_NS: u64 = 5 * SECOND_NS;
/// The most live windows kept in memory, and the most bytes that they may take.
const MOST_IN_MEMORY: (usize, usize) = (3600, 64 << 20);
/// A segment's first entry, which says who wrote it, lies within this many bytes.
const ABOUT_BYTES: u64 = 4096;

#[derive(Default)]
pub struct Past {
    folder: Option<PathBuf>,
    /// The oldest first.
    parts: VecDeque<Part>,
    profiles: Vec<Part>,
}

struct Part {
    place: Place,
    /// An upper bound on the time that it covers.
    covers: Span,
    /// Its number, if it is in a record.
    number: u64,
}

enum Place {
    File(PathBuf),
    Memory(Vec<u8>),
}

/// A window or a triggered profile, as it is passed to the caller while a period is built.
pub enum Visited<'a> {
    Window(&'a Window),
    Profile(&'a Period),
}

/// Everything other than windows that was found while reading a span.
#[derive(Default)]
pub struct Extras {
    about: Option<About>,
    /// The boot ids in the files that were opened.
    boots: BTreeSet<Name>,
    /// Stacks and checks.
    others: Vec<Entry>,
    pub damage: Vec<String>,
    clock_steps: usize,
    /// The times of the windows in the files that were opened.
    found: Option<Span>,
}

impl Part {
    fn open(&self) -> Result<Box<dyn Read + '_>, Error> {
        Ok(match &self.place {
            Place::File(path) => Box::new(File::open(path)?),
            Place::Memory(bytes) => Box::new(&bytes[..]),
        })
    }

    fn name(&self) -> Name {
        match &self.place {
            Place::File(path) => Name::from_os(path.file_name().unwrap_or_default()),
            Place::Memory(_) => Name::default(),
        }
    }

    fn note(&self, damage: impl std::fmt::Display) -> String {
        format!("{}: {damage}", self.name())
    }

    /// From the start of its oldest window to the end of its newest.
    fn extent(&self) -> Option<Span> {
        let mut found = None::<Span>;
        let mut entries = Entries::open(self.open().ok()?, Span::ALL).ok()?;
        while let Ok(Some(entry)) = entries.next() {
            if let Entry::Window(window) = entry {
                found = Some(found.map_or(Span::of(&window), |it| it.with(Span::of(&window))));
            }
        }
        found
    }

    /// `None` if it does not say who wrote it.
    fn segment(&self) -> Option<Segment<'_>> {
        let about_within = |bytes| {
            let mut entries = Entries::open(self.open().ok()?.take(bytes), Span::ALL).ok()?;
            loop {
                if let Entry::About(about) = entries.next().ok()?? {
                    return Some(about);
                }
            }
        };
        Some(Segment {
            number: self.number,
            file: self.name(),
            // The entry is repeated, in case the first is damaged.
            about: about_within(ABOUT_BYTES).or_else(|| about_within(u64::MAX))?,
            extent: Box::new(|| self.extent()),
        })
    }
}

impl Past {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let mut past = Self::default();
        if path.metadata()?.is_dir() {
            past.folder = Some(path.to_owned());
            past.refresh()?;
        } else {
            past.parts.push_back(Part {
                place: Place::File(path.to_owned()),
                covers: Span::ALL,
                number: 0,
            });
        }
        if past.parts.is_empty() {
            Err(Error::NoRecord)
        } else {
            Ok(past)
        }
    }

    pub fn is_folder(&self) -> bool {
        self.folder.is_some()
    }

    /// Lists the folder again, to see the files that a daemon has added and removed.
    pub fn refresh(&mut self) -> Result<(), Error> {
        let Some(folder) = &self.folder else {
            return Ok(());
        };
        let mut files = [names::list(folder)?, packed_segments(folder)?].concat();
        files.sort();
        let part = |it: &RecordFile, longest_ns: u64| Part {
            number: it.number,
            covers: Span {
                from: it.start_ns,
                to: it.start_ns.saturating_add(longest_ns),
            },
            place: Place::File(it.path.clone()),
        };
        let of = |content| files.iter().filter(move |it| it.content == content);
        self.parts = (of(Content::Segment).map(|it| part(it, SEGMENT_NS + PROFILE_NS))).collect();
        self.profiles = (of(Content::Profile).map(|it| part(it, PROFILE_NS))).collect();
        Ok(())
    }

    /// Keeps a live window in memory, compressed, and drops the oldest ones beyond the limits.
    pub fn remember(&mut self, about: &About, window: Window) -> Result<(), Error> {
        let (mut bytes, covers, end) = (
            Vec::new(),
            Span::of(&window),
            window.start.after(window.duration_ns),
        );
        let mut writer = Writer::new(&mut bytes);
        for entry in [
            Entry::About(about.clone()),
            Entry::Window(window.into()),
            Entry::End(end),
        ] {
            writer.write(&entry)?;
        }
        self.parts.push_back(Part {
            place: Place::Memory(bytes),
            covers,
            number: 0,
        });
        let size = |it: &Part| {
            if let Place::Memory(bytes) = &it.place {
                bytes.len()
            } else {
                0
            }
        };
        while self.parts.len() > MOST_IN_MEMORY.0
            || self.parts.iter().map(size).sum::<usize>() > MOST_IN_MEMORY.1
        {
            self.parts.pop_front();
        }
        Ok(())
    }

    /// From the start of the oldest window to the end of the newest.
    pub fn extent(&self) -> Option<Span> {
        Some(Span {
            from: self.parts.iter().find_map(Part::extent)?.from,
            to: self.parts.iter().rev().find_map(Part::extent)?.to,
        })
    }

    /// Fails if `span` has segments of several hosts.
    fn ensure_one_host(&self, span: Span) -> Result<(), Error> {
        let parts = self.parts.iter().filter(|it| it.covers.overlaps(span));
        if !self.is_folder() || parts.clone().nth(1).is_none() {
            return Ok(());
        }
        let numbers = self.parts.iter().map(|it| it.number).collect();
        hosts::ensure_one(&Vec::from_iter(parts.filter_map(Part::segment)), &numbers)
    }

    /// Calls `each` with the windows of `span`, in the order in which they were written. Their
    /// monotonic times are adjusted to continue across reboots.
    pub fn windows(
        &self,
        span: Span,
        each: &mut dyn FnMut(Window) -> Result<(), Error>,
    ) -> Result<Extras, Error> {
        self.ensure_one_host(span)?;
        let (mut extras, mut clock, mut total) = (Extras::default(), JoinedClock::default(), 0);
        for part in self.parts.iter().filter(|it| it.covers.overlaps(span)) {
            let mut refusal = None;
            let mut read = || {
                let mut entries = Entries::open(part.open()?, span)?;
                while let Some(entry) = entries.next()? {
                    match entry {
                        Entry::About(about) => {
                            clock.boot = about.boot_id.clone();
                            extras.boots.insert(about.boot_id.clone());
                            extras.about = Some(about);
                        }
                        Entry::Window(mut window) => {
                            extras.clock_steps += usize::from(clock.place(&mut window));
                            let fits = total + entries.decoding.total <= MAX_TOTAL;
                            refusal = if fits {
                                each(*window).err()
                            } else {
                                Some(Error::TooLarge(Limit::Total))
                            };
                        }
                        Entry::End(_) => {}
                        _ if self.is_folder() => {}
                        other => extras.others.push(other),
                    }
                    if refusal.is_some() {
                        break;
                    }
                }
                total += entries.decoding.total;
                extras.found = extras
                    .found
                    .into_iter()
                    .chain(entries.found)
                    .reduce(Span::with);
                // A segment has no end while it is written, or if its daemon was killed.
                let ending = entries.ending()?.filter(|_| !self.is_folder());
                Ok(entries.damage().into_iter().chain(ending.map(String::from)))
            };
            match read() {
                Ok(damage) if self.is_folder() => {
                    extras.damage.extend(damage.map(|it| part.note(it)))
                }
                Ok(damage) => extras.damage.extend(damage),
                Err(error) if !self.is_folder() || error.is_denied() => return Err(error),
                // The daemon has only just created the file, or has just removed it.
                Err(Error::Empty) => {}
                Err(Error::Io(error)) if error.kind() == std::io::ErrorKind::NotFound => {}
                Err(error) => extras.damage.push(part.note(error)),
            }
            refusal.map_or(Ok(()), Err)?;
        }
        if extras.damage.len() > MAX_DAMAGE_NOTES + 1 {
            let more = extras.damage.drain(MAX_DAMAGE_NOTES..).count();
            extras
                .damage
                .push(format!("and {more} more damaged places"));
        }
        Ok(extras)
    }

    /// The sum of `span`. It has no timeline if there is no window in it.
    pub fn period(
        &self,
        span: Span,
        selection: Selection,
        each: &mut dyn FnMut(Visited),
    ) -> Result<Period, Error> {
        let (mut period, mut guard) = (
            Period::of(selection),
            MemoryGuard::within(MAX_REPORT_MEMORY),
        );
        let extras = self.windows(span, &mut |window| {
            each(Visited::Window(&window));
            period.add_window(&window);
            guard.check(&period, window.heap_bytes())
        })?;
        let (start, end) = (period.window.start, period.end);
        let is_part = extras
            .found
            .is_some_and(|it| it.from < start.wall_ns || it.to >= end.wall_ns);
        let about = extras
            .about
            .map(|about| Entry::About(About { start, ..about }));
        let others = extras
            .others
            .into_iter()
            .filter(|it| !is_part || matches!(it, Entry::Stacks(_)));
        about
            .into_iter()
            .chain(others)
            .chain([Entry::End(end)])
            .for_each(|it| period.add(it));
        let mut period = period.finish();
        (period.damage, period.clock_steps) = (extras.damage, extras.clock_steps);
        if period.timeline.is_empty() {
            return Ok(period);
        }

        let [from, to] = span.ends();
        if span.from > 0 && start.wall_ns > span.from.saturating_add(LEAST_GAP_NS) {
            period.gaps.insert(
                0,
                Gap {
                    from,
                    to: Some(start),
                },
            );
        }
        if span.to < u64::MAX && span.to > end.wall_ns.saturating_add(LEAST_GAP_NS) {
            period.gaps.push(Gap {
                from: end,
                to: Some(to),
            });
        }
        if self.is_folder() {
            self.profiles(span, &extras.boots, each)
                .add_detail_to(&mut period);
        } else if is_part && period.stacks.is_some() {
            period.detail = Detail::PartOfWatch;
            period.fit_stacks();
        }
        Ok(period)
    }

    /// Sums the triggered profiles in `span`. An unreadable one is skipped, since it holds only
    /// detail. So is one from none of `boots`, which describes another host's processes.
    fn profiles(
        &self,
        span: Span,
        boots: &BTreeSet<Name>,
        each: &mut dyn FnMut(Visited),
    ) -> Profiles {
        let (mut profiles, mut total) = (Profiles::default(), 0_u64);
        for part in self.profiles.iter().filter(|it| it.covers.overlaps(span)) {
            let Ok(profile) = part
                .open()
                .and_then(|it| super::read(it, Selection::default()))
            else {
                continue;
            };
            let boot = profile.about.as_ref().map(|it| &it.boot_id);
            if !boots.is_empty() && boot.is_some_and(|it| !boots.contains(it)) {
                continue;
            }
            let time = profile
                .window
                .processes
                .values()
                .map(|it| it.usage.thread_ns.max(it.weight()));
            total = time.fold(total, u64::saturating_add);
            if Span::of(&profile.window).overlaps(span) && total < u64::MAX / 8 {
                each(Visited::Profile(&profile));
                profiles.add(profile);
            }
        }
        profiles
    }
}

/// The segments that are in `folder` only in compressed form. They are listed with the others, so
/// that a report says why their time is missing.
fn packed_segments(folder: &Path) -> Result<Vec<RecordFile>, Error> {
    let packed = |path: PathBuf| {
        path.extension()
            .filter(|it| PACKED.iter().any(|packed| *it == packed.0))?;
        let unpacked = names::parse(path.with_extension(""))?;
        (unpacked.content == Content::Segment && !unpacked.path.exists() && path.is_file())
            .then_some(RecordFile { path, ..unpacked })
    };
    let entries = fs::read_dir(folder)?.flatten();
    Ok(entries.filter_map(|it| packed(it.path())).collect())
}

/// Puts the windows of several boots on one monotonic clock.
#[derive(Default)]
struct JoinedClock {
    boot: Name,
    /// The last window's boot id, its end as written, and its end on the joined clock.
    last: Option<(Name, Moment, u64)>,
}

impl JoinedClock {
    /// Moves `window` onto the joined clock. Returns true if the wall clock stepped since the last
    /// one.
    fn place(&mut self, window: &mut Window) -> bool {
        let (start, mut was_set) = (window.start, false);
        if let Some((boot, end, placed)) = &self.last {
            let steady = start
                .steady_ns
                .checked_sub(end.steady_ns)
                .filter(|_| *boot == self.boot);
            let between = steady.unwrap_or(start.wall_ns.saturating_sub(end.wall_ns).max(1));
            was_set = end.after(between).wall_ns.abs_diff(start.wall_ns) > SECOND_NS;
            window.start.steady_ns = placed.saturating_add(between);
        }
        let placed = window.start.after(window.duration_ns).steady_ns;
        self.last = Some((self.boot.clone(), start.after(window.duration_ns), placed));
        was_set
    }
}
