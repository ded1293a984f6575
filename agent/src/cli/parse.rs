//! Parses durations, sizes, pids and cgroups in the forms that people usually type.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use pagestall_model::Name;

/// Turns `.5` into `0.5`.
fn with_leading_zero(text: &str) -> String {
    format!(
        "{}{text}",
        if text.starts_with('.') && text.len() > 1 {
            "0"
        } else {
            ""
        }
    )
}

/// Parses `5`, `5s`, `1.5m` or `1m 30s`. A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let text = &with_leading_zero(text.trim());
    if may_be_months(text) {
        let [minutes, months] = ["min", "months"].map(|unit| text.replace('M', unit));
        return Err(format!(
            "M could mean minutes or months: write {minutes:?} or {months:?}"
        ));
    }
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&text.to_lowercase()).ok(),
    };
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    parsed
        .filter(|duration| !duration.is_zero() && *duration <= YEAR)
        .ok_or_else(|| {
            "expected a duration above zero and under a year, such as 5, 500ms, 10s or 1.5m"
                .to_owned()
        })
}

/// Whether `text` has the unit `M`, which is months to systemd and Grafana, and minutes to someone
/// who types in capitals. Beside only hours and seconds, as in `1H30M`, it can only be minutes.
fn may_be_months(text: &str) -> bool {
    let units = text.split(|c: char| !c.is_alphabetic());
    let (capital_m, others): (Vec<_>, Vec<_>) =
        units.filter(|it| !it.is_empty()).partition(|it| *it == "M");
    let is_clock_unit = |unit: &&str| ["H", "h", "S", "s"].contains(unit);
    !capital_m.is_empty() && (others.is_empty() || !others.iter().all(is_clock_unit))
}

/// Parses `--keep`. Whatever is older gets deleted, so a value must leave no doubt about its unit.
pub fn keep(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    if text.parse::<f64>().is_ok() && duration(text).is_ok() {
        return Err(format!(
            "it needs a unit: write {text}d for days, {text}h for hours or {text}s for seconds"
        ));
    }
    duration(text).map_err(|why| match size(text) {
        Ok(1..) => format!("{why}; a size belongs in --keep-size"),
        _ => why,
    })
}

/// Parses the size in `--keep-size`.
pub fn size_to_keep(text: &str) -> Result<u64, String> {
    size(text).map_err(|why| match duration(text) {
        Ok(_) => format!("{why}; a duration belongs in --keep"),
        Err(_) => why,
    })
}

/// Parses `4096`, `512MiB`, `2G` or `1.5GB`. As in cgroup files, a bare `K`, `M` or `G` is a power
/// of 1024.
pub fn size(text: &str) -> Result<u64, String> {
    let text = &with_leading_zero(text.trim());
    let mut parser = parse_size::Config::new();
    if !text.ends_with(['b', 'B']) {
        parser = parser.with_binary();
    }
    parser
        .parse_size(text)
        .map_err(|_| "expected a size such as 4096, 64K, 512MiB or 2G".to_owned())
}

#[derive(Clone)]
pub struct Pids(pub Vec<u32>);

/// Parses pids separated by commas or white space, so that `--pid "$(pgrep engine)"` works.
pub fn pids(text: &str) -> Result<Pids, String> {
    let words = text
        .split(|c: char| c == ',' || c.is_whitespace())
        .filter(|word| !word.is_empty());
    let pids: Option<Vec<_>> = words
        .map(|word| word.parse().ok().filter(|pid| *pid > 0))
        .collect();
    let pids = pids.filter(|pids| !pids.is_empty());
    pids.map(Pids)
        .ok_or_else(|| "expected process ids, such as 4242 or 4242,4243".to_owned())
}

/// Extracts a cgroup's path from lines of `/proc/PID/cgroup` or from its usual directory. It does
/// not consult the file system, since the cgroup may be another machine's.
pub fn cgroup(text: &[u8]) -> Name {
    let text = text.trim_ascii();
    let mut lines = text.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    let is_memory = |line: &&[u8]| line.split(|byte| *byte == b':').nth(1) == Some(b"memory");
    let text = lines
        .clone()
        .find(is_memory)
        .or(lines.next_back())
        .unwrap_or(text);
    let is_line = text.first().is_some_and(u8::is_ascii_digit);
    let path = text
        .splitn(3, |byte| *byte == b':')
        .nth(2)
        .filter(|_| is_line);
    let path = Path::new(OsStr::from_bytes(path.unwrap_or(text)));
    let mut mounts = ["/sys/fs/cgroup/memory", "/sys/fs/cgroup"].into_iter();
    let below = mounts.find_map(|mount| path.strip_prefix(mount).ok());
    Name::from_os(PathBuf::from_iter(
        Path::new("/").join(below.unwrap_or(path)).components(),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations() {
        for (text, millis) in [
            ("5", 5000),
            ("0.25", 250),
            (".5s", 500),
            (" 5 s", 5000),
            ("1.5m", 90_000),
            ("1M30S", 90_000),
            ("1H30M", 5_400_000),
            ("500MS", 500),
            ("3 MIN", 180_000),
        ] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "0", "0s", "-1", "nan", "inf", "1e30", "soon", "5x"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_capital_m_is_refused_and_both_offers_are_read() {
        for text in ["3M", "3 M", "1.5M", "1M 15d", "1M 2d 3h"] {
            let why = duration(text).unwrap_err();
            let offers = Vec::from_iter(why.split('"').skip(1).step_by(2));
            let [minutes, months] = [0, 1].map(|at| duration(offers[at]).unwrap());
            assert!(months - minutes > Duration::from_secs(30 * 86_400), "{why}");
        }
    }

    #[test]
    fn the_bounds_of_a_record_are_read_when_their_units_are_clear() {
        for (text, seconds) in [("24h", 86_400), ("30m", 1800), ("7D", 604_800), ("90s", 90)] {
            assert_eq!(keep(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
        for (text, bytes) in [
            ("1G", 1 << 30),
            ("1M", 1 << 20),
            ("2g", 2 << 30),
            ("500m", 500 << 20),
            ("30mb", 30_000_000),
            ("512Mi", 512 << 20),
            ("2097152", 2 << 20),
        ] {
            assert_eq!(size_to_keep(text), Ok(bytes), "{text}");
        }
    }

    #[test]
    fn cgroups() {
        for text in [
            "/a/b",
            "a/b/",
            "0::/a/b\n",
            "4:memory:/a/b",
            "5:cpu:/\r\n4:memory:/a/b\r\n0::/\r\n",
            "/sys/fs/cgroup/a/b",
            "/sys/fs/cgroup/memory/a/b/",
        ] {
            assert_eq!(cgroup(text.as_bytes()), Name::new("/a/b"), "{text}");
        }
        assert_eq!(cgroup(b"/sys/fs/cgroup"), Name::new("/"));
        assert_eq!(cgroup(b"/a:b:c"), Name::new("/a:b:c"));
    }

    #[test]
    fn sizes() {
        for (text, bytes) in [
            ("4096", 4096),
            ("512MiB", 512 << 20),
            ("2G", 2 << 30),
            ("1.5 kb", 1500),
            ("4k", 4096),
            (".5G", 512 << 20),
        ] {
            assert_eq!(size(text), Ok(bytes), "{text}");
        }
        assert!(size("-1").is_err() && size("big").is_err() && size("99999999999E").is_err());
    }
}
