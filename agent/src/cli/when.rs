//! Parses times and periods in the forms that people type or paste.
//!
//! Nothing here reads the clock or the system's time zone. Text is parsed first, and then resolved
//! against a given moment, whose zone counts as local.

use std::time::Duration;

use jiff::{Timestamp, ZonedDateTime};
use pagestall_model::Span;

use super::calendar::{EXPECTED, Written};
use super::parse;

#[derive(Clone, Debug)]
pub enum When {
    At(Timestamp),
    Ago(Duration),
    Written(Written),
}

pub fn when(text: &str) -> Result<When, String> {
    // A time that is copied from JSON or a log may bring its quotes or brackets along.
    let text = text.trim().trim_matches(['"', '\'']);
    let bracketed = text.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
    let text = &Vec::from_iter(bracketed.unwrap_or(text).split_whitespace()).join(" ");
    // The duration keeps its case, in which `M` differs from `m`.
    let lower = text.to_ascii_lowercase();
    let after_now = if lower.starts_with("now") {
        text[3..].trim_start()
    } else {
        text
    };
    if lower == "now" {
        Ok(When::Ago(Duration::ZERO))
    } else if let Some(ago) = after_now.strip_prefix('-') {
        parse::duration(ago).map(When::Ago)
    } else if let Some(ago) = lower.strip_suffix("ago") {
        parse::duration(&text[..ago.len()]).map(When::Ago)
    } else if text
        .bytes()
        .all(|it| it.is_ascii_digit() || b"@.".contains(&it))
        && text.matches('.').count() < 2
    {
        unix_time(text)
            .map(When::At)
            .ok_or_else(|| EXPECTED.to_owned())
    } else {
        Written::parse(text).map(When::Written)
    }
}

/// Parses Unix time. From 2001 to 2286, the number of digits tells its unit. A shorter number may
/// be an hour or a date, so it needs an `@`.
fn unix_time(text: &str) -> Option<Timestamp> {
    let number = text.strip_prefix('@').unwrap_or(text);
    let ns_each: i128 = match number.find('.').unwrap_or(number.len()) {
        10 => return Timestamp::strptime("%s%.f", number).ok(),
        ..10 if number != text => return Timestamp::strptime("%s%.f", number).ok(),
        13 => 1_000_000,
        16 => 1000,
        19 => 1,
        _ => return None,
    };
    Timestamp::from_nanosecond(number.parse::<i128>().ok()? * ns_each).ok()
}

impl When {
    /// Nanoseconds since the Unix epoch. A time of day means its first occurrence after `after`, or
    /// without that its most recent occurrence.
    pub fn wall_ns(&self, now: &ZonedDateTime, after: Option<u64>) -> Result<u64, String> {
        let after = after.and_then(|it| Timestamp::from_nanosecond(it.into()).ok());
        let instant = match self {
            Self::At(instant) => *instant,
            Self::Ago(ago) => now
                .timestamp()
                .checked_sub(*ago)
                .map_err(|it| it.to_string())?,
            Self::Written(written) => written.instant(now, after)?,
        };
        // That is as far as 64 bits of nanoseconds go.
        (instant.as_nanosecond().try_into())
            .map_err(|_| format!("{instant} is not between 1970 and 2554"))
    }
}

/// A period whose start or end may be left open.
#[derive(Clone, Debug, Default)]
pub struct Between(pub Option<When>, pub Option<When>);

/// Parses `FROM..TO`, or `FROM to TO` as Grafana shows a period.
pub fn between(text: &str) -> Result<Between, String> {
    let (from, to) = text
        .split_once("..")
        .or_else(|| text.split_once(" to "))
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
        let ends_at_time_of_day = matches!(&self.1, Some(When::Written(it)) if it.is_time_of_day());
        let from = self.0.map(|it| it.wall_ns(now, None)).transpose()?;
        let to = self.1.map(|it| it.wall_ns(now, from)).transpose()?;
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
            to: if is_future && ends_at_time_of_day {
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
            "1772366700",
            "1772366700.25",
            "1772366700000",
            "@1772366700000",
            "1772366700000000",
            "1772366700000000000",
            "now-5m",
            "NOW - 5m",
            "-5min",
            "2:05 pm",
            "2:05\u{202f}PM",
            "12:05Z",
            "7:05-0500",
            "12:05 UTC",
            "7:05 America/Lima",
            "today 14:05",
            "today 23:05 +11:00",
            "20260301T120500Z",
            "\"2026-03-01T12:05:00Z\"",
            "2026-03-01 14:05:00,123",
            "2026-3-1 9:05 -03",
            "2026-03-01T9:05:00-03:00",
            "2026/03/01 14:05:00",
            "2026-03-01 12:05:00.123 +0000 UTC",
            "2026-03-01 15:05:00.123456789 +0300 +03 m=+0.001",
            "2026-03-01 13:05:00.123 CET",
            "2026-03-01 12:05:00+00",
            "2026-03-01 12:05:00UTC",
            "2026-03-01T13:05:00[Europe/Paris]",
            "2026-03-01T13:05:00+01:00[Europe/Paris]",
            "2026-03-01T12:05:00Z[Europe/Paris]",
            "Sun 2026-03-01 12:05:00 UTC",
            "Sun Mar  1 12:05:00 UTC 2026",
            "Sun Mar  1 07:05:00 AM EST 2026",
            "Sun  1 Mar 12:05:00 GMT 2026",
            "Sun 01 Mar 2026 01:05:00 PM CET",
            "Sun, 01 Mar 2026 12:05:00 +0000",
            "Sun Mar 01 2026 13:05:00 GMT+0100 (Central European Standard Time)",
            "Sunday, March 1, 2026 2:05 PM",
            "Mar  1 14:05:00",
            "[01/Mar/2026:12:05:00 +0000]",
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
            "20260301",
            "Sun 14:05",
            "14:05:61",
            "14:05 soon",
            "13:05 PM",
            "2026-02-30 9:00",
            "2026-03-01 9:00 +01:00 +02:00",
            "now+1h",
            "é",
            "2026-13-01",
            "@-5",
            "@17723667000000",
            "9999-01-01",
            "ago",
        ] {
            assert!(
                when(text).and_then(|it| it.wall_ns(&now(), None)).is_err(),
                "{text}"
            );
        }
    }

    #[test]
    fn times_of_day_fall_on_the_days_that_are_meant() {
        assert_eq!(shown("23:50..0:10"), "02-28T21:50:00 02-28T22:10:00");
        assert_eq!(
            shown("yesterday 9:00..today"),
            "02-28T07:00:00 02-28T22:00:00"
        );
        assert_eq!(shown("14:00..14:30"), "03-01T12:00:00 on");
        assert_eq!(
            shown("2026-02-20 9:00 to 9:30"),
            "02-20T07:00:00 02-20T07:30:00"
        );
        assert!(between("now..5m ago").unwrap().span(&now()).is_err());
        let december = between("Dec 31 23:00..").unwrap().span(&now()).unwrap();
        assert_eq!(
            december.ends()[0].to_the_second().to_string(),
            "2025-12-31T21:00:00Z"
        );
        assert_eq!(shown("12:05 am..12:05 pm"), "02-28T22:05:00 03-01T10:05:00");
    }

    /// In Paris, the clocks went back from 03:00 to 02:00 on that day.
    fn in_paris(text: &str) -> Result<String, String> {
        let now = "2026-10-25T09:00:00+01:00[Europe/Paris]".parse().unwrap();
        let span = between(text)?.span(&now)?;
        Ok(span.ends()[0].to_the_second().to_string())
    }

    #[test]
    fn an_ambiguous_time_is_refused_by_name() {
        let both = "2026-10-25T02:30:00+02:00 or 2026-10-25T02:30:00+01:00";
        for (text, words) in [
            ("2026-10-25 02:30..", both),
            ("2:30..", both),
            ("1:00..2:30", both),
            ("2026-10-25T02:10+01:00..2:30", both),
            ("2026-11-01T01:30[America/New_York]..", "occurred twice"),
            ("2026-03-29 02:30..", "did not occur"),
            ("2026-03-01 14:05 IST..", "+02:00 or +05:30"),
            (
                "2026-03-01T14:05+05:00[Europe/Paris]..",
                "leave one of them out",
            ),
            ("2026-03-01T14:05[Europe/Atlantis]..", "time zone"),
            ("01/02/2026 14:05..", "YYYY-MM-DD"),
            ("01.02.2026..", "YYYY-MM-DD"),
            ("09:00-10:00..", "the end of a period"),
            ("now-3M..", "minutes or months"),
            ("3M ago..", "minutes or months"),
        ] {
            let why = in_paris(text).unwrap_err();
            assert!(why.contains(words), "{text}: {why}");
        }
    }

    #[test]
    fn an_abbreviation_settles_a_repeated_hour() {
        for (zone, utc) in [("CEST", "00:30"), ("CET", "01:30")] {
            let text = format!("Sun Oct 25 02:30:00 {zone} 2026..");
            assert_eq!(in_paris(&text), Ok(format!("2026-10-25T{utc}:00Z")));
        }
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn no_text_causes_a_panic(
            text in "(now|ago|Dec|2026|9999|[0-9]{1,2}|[0-9]{10}|[-+:./@ TZé\\[\\]]|UTC|pm){0,9}"
        ) {
            _ = when(&text).and_then(|it| it.wall_ns(&now(), Some(u64::MAX)));
        }
    }
}
