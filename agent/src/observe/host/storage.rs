//! Block devices, and the limits that cgroups set on them.

use std::fs;
use std::path::Path;

use pagestall_model::{Disk, FileId, IoLimit, Name};

use super::cgroup::{Hierarchy, read};
use super::{Root, lines, number, words};

/// Each limit's name under v1 and v2, and that of its count under v2.
const LIMITS: [(&str, &str, &str); 4] = [
    ("read_bps", "rbps", "rbytes"),
    ("write_bps", "wbps", "wbytes"),
    ("read_iops", "riops", "rios"),
    ("write_iops", "wiops", "wios"),
];

impl Root {
    pub fn disk(&self, device: u32) -> Disk {
        let (major, minor) = FileId {
            device,
            ..FileId::default()
        }
        .major_minor();
        let numbers = format!("{major}:{minor}");
        let own = fs::canonicalize(self.join(format!("sys/dev/block/{numbers}"))).ok();
        // A partition has its disk's readahead.
        let disks = own
            .iter()
            .flat_map(|it| it.ancestors().take(2))
            .filter_map(Path::file_name);
        let settings = disks.map(|name| {
            Path::new("/sys/block")
                .join(name)
                .join("queue/read_ahead_kb")
        });
        let mut settings =
            settings.chain([format!("/sys/class/bdi/{numbers}/read_ahead_kb").into()]);
        let (setting, kb) = settings
            .find_map(|it| Some((Name::from_os(&it), number::<u64>(&self.read(it)?)?)))
            .unzip();
        let name = own.as_deref().and_then(Path::file_name);
        Disk {
            name: name.map_or(Name::new(&numbers), Name::from_os),
            read_ahead_setting: setting.unwrap_or_default(),
            read_ahead_kb: kb,
        }
    }
}

impl Hierarchy {
    /// The I/O limits that bind `directory`, each with its use since the cgroup was made.
    pub fn io_limits(&self, directory: &Path) -> Vec<IoLimit> {
        let mut limits = Vec::new();
        // Under v1 a limit binds only its own cgroup.
        for cgroup in self
            .lineage(directory)
            .take(if self.v2 { usize::MAX } else { 1 })
        {
            for (v1, v2, count) in LIMITS {
                let (counts_bytes, is_for_writes) = (v1.ends_with("bps"), v1.starts_with("write"));
                let (file, setting, key, counts, count) = if self.v2 {
                    let (key, count) = (format!("{v2}="), format!("{count}="));
                    (
                        "io.max".to_owned(),
                        format!("io.max {v2}"),
                        key,
                        "io.stat",
                        count,
                    )
                } else {
                    let file = format!("blkio.throttle.{v1}_device");
                    let counts = [
                        "blkio.throttle.io_serviced",
                        "blkio.throttle.io_service_bytes",
                    ];
                    let count = if is_for_writes { " Write " } else { " Read " };
                    (
                        file.clone(),
                        file,
                        " ".to_owned(),
                        counts[usize::from(counts_bytes)],
                        count.to_owned(),
                    )
                };
                for (device, per_second) in
                    by_device(&read(cgroup, &file).unwrap_or_default(), &key)
                {
                    let counts = by_device(&read(cgroup, counts).unwrap_or_default(), &count);
                    limits.push(IoLimit {
                        cgroup: self.path_of(cgroup),
                        setting: Name::new(&setting),
                        device,
                        per_second,
                        counts_bytes,
                        is_for_writes,
                        used: counts.iter().find(|it| it.0 == device).map_or(0, |it| it.1),
                        watched_ns: 0,
                    });
                }
            }
        }
        limits
    }
}

/// From lines that begin with `MAJOR:MINOR`, the number that follows `key`.
fn by_device(text: &[u8], key: &str) -> Vec<(u32, u64)> {
    let entry = |line| {
        let (major, minor) = str::from_utf8(words(line).next()?).ok()?.split_once(':')?;
        let value = str::from_utf8(line).ok()?.split_once(key)?.1;
        let device = major.parse::<u32>().ok()? << 20 | minor.parse::<u32>().ok()?;
        Some((device, number(words(value.as_bytes()).next()?)?))
    };
    lines(text).filter_map(entry).collect()
}

#[cfg(test)]
mod tests {
    use super::by_device;

    #[test]
    fn limits_and_counts_are_read_under_both_versions() {
        let disk = 8 << 20 | 16;
        assert_eq!(by_device(b"8:16 200\n", " "), [(disk, 200)]);
        assert_eq!(
            by_device(b"8:16 Read 7\n8:16 Write 9\nTotal 16\n", " Write "),
            [(disk, 9)]
        );
        let max = b"8:16 rbps=max wbps=max riops=100 wiops=max\n";
        assert_eq!(
            (by_device(max, "riops="), by_device(max, "rbps=")),
            (vec![(disk, 100)], vec![])
        );
    }
}
