//! Parses times and periods in the forms that people usually type.

use std::time::Duration;

use jiff::civil::{DateTime, Time};
use jiff::{Timestamp, ToSpan, ZonedDateTime};
use pagestall_model::Span;

use super::parse;

const EXPECTED_TIME: &str = "expected a time such as 14:05, \"2026-03-01 14:05\", 2026-03-01T14:05:00Z, \"10m ago\" or @1772373900";

#[derive(Clone, Copy, Debug)]
pub enum When {
    At(Timestamp),
    Local(DateTime),
    /// A time of day without a date. [`When::wall_ns`] chooses the day.
    Clock(Time),
    Ago(Duration),
}

pub fn when(text: &str) -> Result<When, String> {
    let text = Vec::from_iter(text.split_whitespace())
        .join(" ")
        .to_uppercase();
    let parsed = if text == "NOW" {
        Some(When::Ago(Duration::ZERO))
    } else if let Some(ago) = text.strip_suffix("AGO") {
        Some(When::Ago(parse::duration(ago)?))
    } else if let Some(seconds) = text.strip_prefix('@') {
        Timestamp::strptime(if seconds.contains('.') { "%s%.f" } else { "%s" }, seconds)
            .ok()
            .map(When::At)
    } else if text.contains('-') && text.find('-') < text.find(':').or(Some(usize::MAX)) {
        // Accept the time zone as `date`, journalctl and PostgreSQL write it.
        let text = text
            .replace(" UTC", "Z")
            .replace("UTC", "Z")
            .replace(" +", "+")
            .replace(" -", "-");
        text.parse()
            .map(When::At)
            .or_else(|_| text.parse().map(When::Local))
            .ok()
    } else {
        let formats = ["%H:%M", "%H:%M:%S"].into_iter();
        formats
            .filter_map(|it| Time::strptime(it, &text).ok())
            .map(When::Clock)
            .next()
    };
    // Reject times that do not fit in 64 bits of nanoseconds, which run out in 2554.
    let is_sane = |it: &When| it.wall_ns(&ZonedDateTime::now(), None).is_some();
    parsed
        .filter(is_sane)
        .ok_or_else(|| EXPECTED_TIME.to_owned())
}

impl When {
    /// Nanoseconds since the Unix epoch. A time of day means its first occurrence after `after`, or
    /// without that its most recent occurrence.
    pub fn wall_ns(self, now: &ZonedDateTime, after: Option<u64>) -> Option<u64> {
        let zone = now.time_zone();
        let moment = match self {
            Self::At(moment) => moment,
            Self::Local(time) => zone.to_timestamp(time).ok()?,
            Self::Ago(ago) => now.timestamp().checked_sub(ago).ok()?,
            Self::Clock(time) => {
                let start = after.and_then(|it| Timestamp::from_nanosecond(it.into()).ok());
                let near = start.unwrap_or(now.timestamp());
                let on = |days: i64| {
                    zone.to_timestamp(
                        zone.to_datetime(near)
                            .date()
                            .checked_add(days.days())
                            .ok()?
                            .to_datetime(time),
                    )
                    .ok()
                };
                match start {
                    Some(_) => on(0).filter(|it| *it > near).or_else(|| on(1))?,
                    None => on(0).filter(|it| *it <= near).or_else(|| on(-1))?,
                }
            }
        };
        moment.as_nanosecond().try_into().ok()
    }
}

/// A period whose start or end may be left open.
#[derive(Clone, Copy, Debug, Default)]
pub struct Between(pub Option<When>, pub Option<When>);

/// Parses `FROM..TO`.
pub fn between(text: &str) -> Result<Between, String> {
    let (from, to) = text
        .split_once("..")
        .ok_or("expected FROM..TO, such as 14:00..14:05 or \"10m ago..now\"")?;
    let end = |text: &str| {
        Some(text)
            .filter(|it| !it.trim().is_empty())
            .map(when)
            .transpose()
    };
    Ok(Between(end(from)?, end(to)?))
}

impl Between {
    /// Resolves the period. If it ends at a time of day that is still to come, the end is left
    /// open.
    pub fn span(self, now: &ZonedDateTime) -> Result<Span, String> {
        let from = self.0.and_then(|it| it.wall_ns(now, None));
        let to = self.1.and_then(|it| it.wall_ns(now, from));
        let span = Span {
            from: from.unwrap_or(0),
            to: to.unwrap_or(u64::MAX),
        };
        if span.ns() == 0 {
            let [from, to] = span.ends().map(|it| it.to_the_second());
            return Err(format!(
                "the period must end after it begins, but is from {from} to {to}"
            ));
        }
        let is_future = i128::from(span.to) > now.timestamp().as_nanosecond();
        Ok(Span {
            to: if is_future && matches!(self.1, Some(When::Clock(_))) {
                u64::MAX
            } else {
                span.to
            },
            ..span
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 14:10 local.
    fn now() -> ZonedDateTime {
        "2026-03-01T14:10:00+02:00[+02:00]".parse().unwrap()
    }

    fn shown(text: &str) -> String {
        let span = between(text).and_then(|it| it.span(&now())).unwrap();
        let end = |it: pagestall_model::Moment| it.to_the_second().to_string()[5..19].to_owned();
        let [from, to] = span.ends().map(end);
        format!("{from} {}", if span.to == u64::MAX { "on" } else { &to })
    }

    #[test]
    fn spellings_of_one_time() {
        for text in [
            "14:05",
            " 14:05:00 ",
            "2026-03-01 14:05",
            "2026-03-01T14:05:00",
            "2026-03-01t12:05:00z",
            "2026-03-01 12:05:00 UTC",
            "2026-03-01 07:05:00 -0500",
            "2026-03-01T13:05:00.000+01:00",
            "5m ago",
            "5 minutes  AGO",
            "@1772366700",
            "@1772366700.25",
        ] {
            assert_eq!(
                shown(&format!("{text}..now")),
                "03-01T12:05:00 03-01T12:10:00",
                "{text}"
            );
        }
        for text in [
            "",
            "14",
            "25:00",
            "yesterday",
            "2026-13-01",
            "@-5",
            "@1772366700000",
            "9999-01-01",
            "ago",
        ] {
            assert!(when(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times_of_day_fall_on_the_days_that_are_meant() {
        assert_eq!(shown("23:50..0:10"), "02-28T21:50:00 02-28T22:10:00");
        assert_eq!(shown("14:00..14:30"), "03-01T12:00:00 on");
        assert_eq!(
            shown("2026-02-20 9:00..9:30".replace(" 9", " 09").as_str()),
            "02-20T07:00:00 02-20T07:30:00"
        );
        assert!(between("now..5m ago").unwrap().span(&now()).is_err());
    }
}
