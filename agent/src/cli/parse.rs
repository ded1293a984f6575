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
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        // humantime reads `M` as months, which nobody means here.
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
        ] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "0", "0s", "-1", "nan", "inf", "1e30", "soon", "5x"] {
            assert!(duration(text).is_err(), "{text}");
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
