//! Reads a date and a time of day as people and programs write them, and finds the instant meant.
//!
//! jiff does the parsing. Text that is not ISO 8601 is taken in three steps, each of which may find
//! nothing: a date, a time of day, and words such as a time zone or the year at the end of `date`'s
//! output.

use std::collections::BTreeSet;

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::fmt::temporal::{Pieces, PiecesOffset};
use jiff::tz::{self, AmbiguousOffset, Offset, TimeZone};
use jiff::{Timestamp, ToSpan, ZonedDateTime};

pub const EXPECTED: &str = "expected a time such as 14:05, \"2026-03-01 14:05\", 2026-03-01T14:05:00Z, \"10m ago\", now-1h or @1772373900";
const UNKNOWN_ZONE: &str =
    "that time zone is not in this machine's database: give an offset, such as +01:00";

/// In each list the first format that fits is used, so the longer ones come first.
const WEEKDAYS: [&str; 2] = ["%A", "%a"];
const DATES: [&str; 12] = [
    "%Y-%m-%dT",
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%d/%b/%Y:",
    "%d %B %Y",
    "%d %b %Y",
    "%B %d %Y",
    "%b %d %Y",
    "%d %B",
    "%d %b",
    "%B %d",
    "%b %d",
];
const TIMES: [&str; 5] = [
    "%I:%M:%S%.f %p",
    "%I:%M %p",
    "%I %p",
    "%H:%M:%S%.f",
    "%H:%M",
];
const OFFSETS: [&str; 2] = ["%z", "%:::z"];
const FIRST_YEAR: i16 = 1970;

/// A time by the calendar and the clock, with whatever was said about its time zone.
#[derive(Clone, Debug, Default)]
pub struct Written {
    day: Option<Day>,
    time: Option<Time>,
    offset: Option<Offset>,
    zone: Option<TimeZone>,
    abbreviation: Option<String>,
}

#[derive(Clone, Copy, Debug)]
enum Day {
    On(Date),
    /// The most recent such day, as in syslog.
    WithoutYear {
        month: i8,
        day: i8,
    },
    DaysAgo(i64),
}

impl Written {
    pub fn parse(text: &str) -> Result<Self, String> {
        if let Ok(pieces) = Pieces::parse(text) {
            return Self::of_iso(&pieces);
        }
        let text = text.replace(", ", " ");
        let is_numeric_date = |format| BrokenDownTime::parse_prefix(format, &text).is_ok();
        if ["%d/%d/%Y", "%d.%d.%Y", "%d-%d-%Y"]
            .into_iter()
            .any(is_numeric_date)
        {
            return Err(
                "the order of the day and the month is ambiguous: write the date as YYYY-MM-DD"
                    .to_owned(),
            );
        }
        let rest = &mut text.as_str();
        let has_weekday = take(rest, &WEEKDAYS).is_some();
        let mut written = Self {
            day: take_day(rest)?,
            time: take(rest, &TIMES).and_then(|it| it.to_time().ok()),
            ..Self::default()
        };
        if written.day.is_none() && (written.time.is_none() || has_weekday) {
            return Err(EXPECTED.to_owned());
        }
        let has_date = matches!(written.day, Some(Day::On(_)));
        if !has_date && rest.starts_with('-') && rest.contains(':') {
            return Err(format!(
                "{rest:?} could be an offset or the end of a period: write an offset as -HHMM, and a period as FROM..TO or with --from and --to"
            ));
        }
        // JavaScript names the zone in brackets after its offset, and Go adds its monotonic clock.
        let rest = rest.split_once(" (").map_or(*rest, |it| it.0);
        for word in rest.split_whitespace().filter(|it| !it.starts_with("m=")) {
            written.add(word)?;
        }
        Ok(written)
    }

    fn of_iso(pieces: &Pieces) -> Result<Self, String> {
        // `Z` gives the instant, whatever zone follows it.
        let is_utc = matches!(pieces.offset(), Some(PiecesOffset::Zulu));
        let zone = pieces.to_time_zone().map_err(|_| UNKNOWN_ZONE)?;
        Ok(Self {
            day: Some(Day::On(pieces.date())),
            time: pieces.time(),
            offset: pieces.to_numeric_offset(),
            zone: zone.filter(|_| !is_utc),
            abbreviation: None,
        })
    }

    /// Takes in a word that follows the time of day.
    fn add(&mut self, word: &str) -> Result<(), String> {
        let capitals = word.to_uppercase();
        let signed = capitals.trim_start_matches("UTC").trim_start_matches("GMT");
        let offset = OFFSETS
            .iter()
            .find_map(|it| BrokenDownTime::parse(it, signed).ok()?.offset());
        let year = word.parse().ok().filter(|it| *it >= FIRST_YEAR);
        match (offset, year, self.day) {
            (Some(offset), ..) if self.offset.is_none_or(|it| it == offset) => {
                self.offset = Some(offset)
            }
            (None, Some(year), Some(Day::WithoutYear { month, day })) => {
                self.day = Some(Day::On(date(year, month, day)?));
            }
            _ if signed.is_empty() || capitals == "Z" => {
                self.offset = self.offset.or(Some(Offset::UTC))
            }
            _ if word.contains('/') => {
                let zone = TimeZone::get(word.trim_matches(['[', ']']));
                self.zone = Some(zone.map_err(|_| UNKNOWN_ZONE)?);
            }
            _ if self.abbreviation.is_none()
                && (3..=5).contains(&word.len())
                && word.bytes().all(|it| it.is_ascii_alphabetic()) =>
            {
                self.abbreviation = Some(capitals);
            }
            _ => return Err(EXPECTED.to_owned()),
        }
        Ok(())
    }

    pub fn is_time_of_day(&self) -> bool {
        self.day.is_none()
    }

    /// The instant that is meant, in the zone of `now` unless another was given. A time of day means
    /// its first occurrence after `after`, or without that its most recent one.
    pub fn instant(
        &self,
        now: &ZonedDateTime,
        after: Option<Timestamp>,
    ) -> Result<Timestamp, String> {
        let zone = match (self.offset, &self.zone, &self.abbreviation) {
            (Some(offset), ..) => TimeZone::fixed(offset),
            (_, Some(zone), _) => zone.clone(),
            (.., Some(abbreviation)) => {
                let near = self.datetime(now.time_zone(), now.timestamp(), after)?;
                TimeZone::fixed(offset_called(abbreviation, near, now.time_zone())?)
            }
            _ => now.time_zone().clone(),
        };
        let datetime = self.datetime(&zone, now.timestamp(), after)?;
        let candidates = zone.to_ambiguous_timestamp(datetime);
        let with = |offset| format!("{datetime}{}", spelled(offset));
        let instant = match candidates.offset() {
            AmbiguousOffset::Fold { before, after } if self.time.is_some() => Err(format!(
                "{datetime} is ambiguous, because the clocks went back and it occurred twice: write {} or {}",
                with(before),
                with(after)
            )),
            AmbiguousOffset::Gap { before, after } if self.time.is_some() => Err(format!(
                "{datetime} did not occur, because the clocks went forward: write {} or {}",
                with(before),
                with(after)
            )),
            _ => candidates.compatible().map_err(|it| it.to_string()),
        }?;
        match (self.offset, &self.zone) {
            (Some(offset), Some(zone)) if zone.to_offset(instant) != offset => Err(format!(
                "the offset in {} is not that of the time zone given with it: leave one of them out",
                with(offset)
            )),
            _ => Ok(instant),
        }
    }

    /// Fills in what was left out of the date.
    fn datetime(
        &self,
        zone: &TimeZone,
        now: Timestamp,
        after: Option<Timestamp>,
    ) -> Result<DateTime, String> {
        let time = self.time.unwrap_or(Time::midnight());
        let from = |start: Timestamp, days: i64| {
            zone.to_datetime(start).date().saturating_add(days.days())
        };
        let instants = |date: Date| zone.to_ambiguous_timestamp(date.to_datetime(time));
        let date = match (self.day, after) {
            (Some(Day::On(date)), _) => date,
            (Some(Day::DaysAgo(days)), _) => from(now, -days),
            (Some(Day::WithoutYear { month, day }), _) => {
                // It may be tomorrow already where the text was written.
                let latest = from(now, 1);
                let is_to_come = (month, day) > (latest.month(), latest.day());
                date(latest.year() - i16::from(is_to_come), month, day)?
            }
            (None, Some(start)) => {
                let is_later = instants(from(start, 0)).later().is_ok_and(|it| it > start);
                from(start, if is_later { 0 } else { 1 })
            }
            (None, None) => {
                let has_come = instants(from(now, 0)).earlier().is_ok_and(|it| it <= now);
                from(now, if has_come { 0 } else { -1 })
            }
        };
        Ok(date.to_datetime(time))
    }
}

/// Removes from the start of `text` what the first fitting format reads.
fn take(text: &mut &str, formats: &[&str]) -> Option<BrokenDownTime> {
    let (fields, rest) = formats.iter().find_map(|format| {
        let (fields, length) = BrokenDownTime::parse_prefix(format, *text).ok()?;
        let (taken, rest) = text.split_at_checked(length)?;
        // Or the hour in `Dec 29 04:49` would be a year, and `America/Lima` would begin with AM.
        let splits = |kind: fn(char) -> bool| taken.ends_with(kind) && rest.starts_with(kind);
        let is_whole = !splits(char::is_alphabetic) && !splits(char::is_numeric);
        (is_whole && fields.year().is_none_or(|it| it >= FIRST_YEAR)).then_some((fields, rest))
    })?;
    *text = rest.trim_start();
    Some(fields)
}

fn take_day(text: &mut &str) -> Result<Option<Day>, String> {
    let (word, rest) = text.split_once(' ').unwrap_or((text, ""));
    let mut names = [("today", 0), ("yesterday", 1)].into_iter();
    if let Some((_, days)) = names.find(|it| word.eq_ignore_ascii_case(it.0)) {
        *text = rest;
        return Ok(Some(Day::DaysAgo(days)));
    }
    let fields = take(text, &DATES).unwrap_or_default();
    Ok(match (fields.year(), fields.month().zip(fields.day())) {
        (Some(year), Some((month, day))) => Some(Day::On(date(year, month, day)?)),
        (None, Some((month, day))) => Some(Day::WithoutYear { month, day }),
        (_, None) => None,
    })
}

fn date(year: i16, month: i8, day: i8) -> Result<Date, String> {
    Date::new(year, month, day).map_err(|_| format!("there is no date {year}-{month:02}-{day:02}"))
}

/// The offset that an abbreviation such as `CET` stands for at that time: the one in the local zone
/// if that uses it, or else the one on which all zones agree.
fn offset_called(abbreviation: &str, at: DateTime, local: &TimeZone) -> Result<Offset, String> {
    let offset_in = |zone: &TimeZone| {
        let instants = zone.to_ambiguous_timestamp(at);
        [instants.earlier(), instants.later()]
            .into_iter()
            .find_map(|instant| {
                let info = zone.to_offset_info(instant.ok()?);
                info.abbreviation()
                    .eq_ignore_ascii_case(abbreviation)
                    .then(|| info.offset())
            })
    };
    if let Some(offset) = offset_in(local) {
        return Ok(offset);
    }
    let zones = tz::db()
        .available()
        .filter_map(|it| TimeZone::get(it.as_str()).ok());
    let offsets = BTreeSet::from_iter(zones.filter_map(|it| offset_in(&it)));
    match Vec::from_iter(offsets)[..] {
        [offset] => Ok(offset),
        [] => Err(format!(
            "no time zone is called {abbreviation} on that date: give an offset, such as +01:00"
        )),
        ref several => Err(format!(
            "the time zone {abbreviation} is ambiguous: write {} in its place",
            Vec::from_iter(several.iter().copied().map(spelled)).join(" or ")
        )),
    }
}

/// Writes an offset as RFC 3339 does.
fn spelled(offset: Offset) -> String {
    let mut fields = BrokenDownTime::default();
    fields.set_offset(Some(offset));
    fields.to_string("%:z").unwrap_or_default()
}
