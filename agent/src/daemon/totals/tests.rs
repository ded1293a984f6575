//! Synthetic windows in, and the series of a scrape out.

use pagestall_model::{Cause, Counter, Figure, Name, Origin, Process, SECOND_NS, Trimmer};

use super::*;
use crate::daemon::encode::{Format, encode};

/// Each series of a scrape, as its name and labels, with its value.
type Series = BTreeMap<String, f64>;

/// The collector's path from windows to a response, without its probes and its clock.
struct Daemon {
    totals: Totals,
    trimmer: Trimmer,
    seconds: u64,
}

impl Daemon {
    fn new(max_groups: usize) -> Self {
        let grouping = Grouping {
            max_groups,
            expire_after: Duration::from_secs(300),
            per_pid: false,
            max_series: None,
        };
        Self {
            totals: Totals::new(grouping, Address::parse("http://node:1").unwrap()),
            trimmer: Trimmer::default(),
            seconds: 0,
        }
    }

    /// Adds a window of one second, and scrapes.
    fn step(&mut self, processes: impl IntoIterator<Item = Process>) -> Series {
        let mut window = Window {
            duration_ns: SECOND_NS,
            sources: Sources::new(Figure::ALL.map(|it| (it, Origin::Tracepoints))),
            processes: processes
                .into_iter()
                .map(|it| (ProcessId(it.pid.into()), it))
                .collect(),
            ..Window::default()
        };
        window.host.page_bytes = 4096;
        window.start = window.start.after(self.seconds * SECOND_NS);
        self.seconds += 1;
        let trimmed = self.trimmer.trim(&window);
        self.totals.add(&mut window, trimmed);

        let text = encode(
            Arc::new(self.totals.snapshot(Health::default())),
            Format::Text,
            true,
        )
        .unwrap();
        let samples = text.lines().filter(|line| !line.starts_with('#'));
        let samples = samples.map(|line| line.rsplit_once(' ').unwrap());
        samples
            .map(|(series, value)| (series.to_owned(), value.parse().unwrap()))
            .collect()
    }
}

/// The values of `metric` that have `label`, by the name of their group.
fn by_name<'a>(series: &'a Series, metric: &str, label: &str) -> BTreeMap<&'a str, f64> {
    let row = |(series, value): (&'a String, &f64)| {
        let rest = series.strip_prefix(metric)?.strip_prefix("{name=\"")?;
        let (name, labels) = rest.split_once('"')?;
        labels.contains(label).then_some((name, *value))
    };
    series.iter().filter_map(row).collect()
}

/// A process in a cgroup of its own, whose one thread spends `ns` in `cause`.
fn process(pid: u32, name: &str, cause: Cause, ns: u64) -> Process {
    let mut process = Process {
        pid,
        name: Name::new(name),
        cgroup: Some(Name::new(format!("/{name}"))),
        threads: 1,
        ..Process::default()
    };
    process.usage.thread_ns = ns;
    process.usage.time_ns[cause] = ns;
    process
}

#[test]
fn ten_thousand_names_are_capped_counted_and_keep_nobody_out() {
    const CAP: usize = 20;
    const NAMES_PER_SECOND: u32 = 1000;
    const FAULTS: u64 = 7;
    const LATE_START: u32 = 5;
    let brief = |pid: u32| {
        let mut process = process(pid, &format!("brief-{pid}"), Cause::OnCpu, SECOND_NS / 50);
        (process.exited, process.usage.minor_faults) = (true, FAULTS);
        process
    };
    let (mut daemon, mut latest) = (Daemon::new(CAP), Series::new());
    for second in 1..=10 {
        let pids = (0..NAMES_PER_SECOND).map(|it| second * NAMES_PER_SECOND + it);
        let late = (second >= LATE_START).then(|| process(1, "late", Cause::OnCpu, SECOND_NS));
        let now = daemon.step(pids.map(brief).chain(late));

        assert_eq!(by_name(&now, "pagestall_threads", "").len(), CAP + 1);
        for (series, value) in now.iter().filter(|it| it.0.contains("_total")) {
            let before = latest.insert(series.clone(), *value);
            assert!(before.is_none_or(|it| it <= *value), "{series} fell");
        }

        // The first names took the free places, and all the others are in the overflow group.
        // `latest` also has the last value of the group that the late process displaced.
        let names = u64::from(second * NAMES_PER_SECOND);
        let faults = by_name(&latest, "pagestall_page_faults_total", r#"kind="minor""#);
        assert_eq!(
            faults["(overflow group)"],
            ((names - CAP as u64) * FAULTS) as f64
        );
        assert_eq!(faults.values().sum::<f64>(), (names * FAULTS) as f64);

        let on_cpu = by_name(&now, "pagestall_thread_seconds_total", r#"cause="on_cpu""#);
        let late_seconds = second.checked_sub(LATE_START).map(|it| f64::from(it + 1));
        assert_eq!(on_cpu.get("late").copied(), late_seconds);

        // Without a place, 1,024 exited groups are kept, and the totals of the displaced one.
        assert!(daemon.totals.groups.remembered() <= CAP + 1024 + 1);
        assert!(daemon.totals.groups.cgroups().len() <= CAP + 1);
        // Findings keep the busiest 256 processes of each window, and one for the rest.
        assert!(
            daemon.totals.recent().window.processes.len()
                <= second as usize * Trimmer::MOST_ENTRIES
        );
    }
}

/// The metric and the label matcher that the alert `PagestallPageCacheThrash` selects.
fn thrash_alert() -> (&'static str, &'static str) {
    let rules = include_str!("../../../../dashboards/alerts.yaml");
    let (_, rule) = rules.split_once("alert: PagestallPageCacheThrash").unwrap();
    let (_, expression) = rule.split_once("expr: ").unwrap();
    let (selector, _) = expression.split_once("} > 0").unwrap();
    selector.split_once('{').unwrap()
}

#[test]
fn the_thrash_alerts_series_appears_for_one_group_and_ends_with_the_thrash() {
    const BYTES: u64 = 256 << 20;
    let reading = |pid, name, refault_bytes| {
        let mut process = process(pid, name, Cause::FileFault, SECOND_NS);
        (process.usage.inserted_bytes, process.usage.evicted_bytes) = (BYTES, BYTES);
        process.usage[Counter::RefaultBytes] = refault_bytes;
        process
    };
    let (metric, label) = thrash_alert();
    // Old windows are forgotten two at a time, so end the thrash on an even and an odd second.
    for thrash_seconds in [20, 21] {
        let mut daemon = Daemon::new(20);
        let mut firing = |engine: Process| {
            // It reads and waits as much as the engine, but never the same page twice.
            let now = daemon.step([engine, reading(2, "cold-scan", 0)]);
            let groups = by_name(&now, metric, label)
                .into_iter()
                .filter(|it| it.1 > 0.0);
            Vec::from_iter(groups.map(|(name, _)| name.to_owned()))
        };
        // An idle engine adds no active time, so only forgetting can end its finding.
        let idle = || process(1, "engine", Cause::Idle, SECOND_NS);
        assert_eq!(firing(idle()), [""; 0]);
        for second in 1..=thrash_seconds {
            assert_eq!(firing(reading(1, "engine", BYTES)), ["engine"], "{second}");
        }
        let afterwards = Vec::from_iter((0..20).map(|_| firing(idle())));
        assert_eq!(afterwards[0], ["engine"]);
        assert!(afterwards[11..].iter().all(Vec::is_empty), "{afterwards:?}");
    }
}

#[test]
fn the_least_busy_groups_give_up_their_detail_and_all_time_is_still_exported() {
    let worker = |pid: u32| {
        let mut process = process(
            pid,
            &format!("web-{pid}"),
            Cause::OnCpu,
            u64::from(pid) * SECOND_NS / 100,
        );
        (process.usage.minor_faults, process.usage.voluntary_switches) = (1, 1);
        process
    };
    let stalled = || process(1, "db", Cause::DiskIo, SECOND_NS / 2);
    let idle_kernel = || Process {
        job: Some(pagestall_model::Job::Rcu),
        ..process(2, "rcu", Cause::Idle, SECOND_NS)
    };
    let mut daemon = Daemon::new(200);
    for second in 1..=5 {
        let now = daemon.step((10..100).map(worker).chain([stalled(), idle_kernel()]));
        assert!((1400..=1500).contains(&now.len()), "{}", now.len());
        let detailed = by_name(&now, "pagestall_block_io_bytes_total", "");
        assert!(
            detailed.contains_key("db")
                && detailed.contains_key("web-99")
                && !detailed.contains_key("web-10")
        );
        assert_eq!(
            by_name(&now, "pagestall_page_faults_total", r#"kind="minor""#)["web-10"],
            f64::from(second)
        );
        assert_eq!(
            by_name(&now, "pagestall_thread_seconds_total", r#"cause="idle""#)["(overflow group)"],
            f64::from(second)
        );
    }
}

#[test]
fn what_a_finding_is_about_outlasts_it_by_a_quarter_of_an_hour() {
    let mut daemon = Daemon::new(20);
    let shown = (0..1000).filter(|second| {
        let cause = if *second < 20 {
            Cause::DiskIo
        } else {
            Cause::Idle
        };
        let now = daemon.step([process(1, "db", cause, SECOND_NS)]);
        by_name(&now, "pagestall_finding_info", r#"kind="disk_bound""#).contains_key("db")
    });
    assert!((920..935).contains(&shown.count()));
}
