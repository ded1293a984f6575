//! The series of one simulated node: the daemon's names and labels, with invented values.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::block::Samples;
use super::incidents::Incident;
use super::{END, FIRST, SCRAPE_SECONDS, SERIES_PER_NODE, START};
use crate::daemon::Labels;

const PODS: usize = 30;
/// Namespace, workload and process. A node runs three pods of each.
const WORKLOADS: [[&str; 3]; 10] = [
    ["shop", "orders-db", "postgres"],
    ["billing", "ledger", "java"],
    ["search", "index", "java"],
    ["shop", "checkout", "node"],
    ["analytics", "events", "clickhouse"],
    ["shop", "queue", "beam.smp"],
    ["edge", "gateway", "envoy"],
    ["shop", "sessions", "redis-server"],
    ["ops", "backup", "restic"],
    ["ops", "logs", "fluent-bit"],
];
/// Those that a group has at every level come first.
const CAUSES: &str = "on_cpu run_queue futex idle disk_io file_fault anon_fault mmap_lock reclaim \
    dirty_throttle io_uring kernel_lock other";
const MIB: f64 = crate::MIB as f64;

pub type Series = (Labels, Samples);

/// `number` stands in every name that would differ between nodes.
pub fn series(number: &str, incident: Option<&Incident>) -> Vec<Series> {
    let node = format!("node-{number}");
    let mut all = Vec::new();
    let host = labels(&[("job", "pagestall"), ("instance", &node)]);
    Writer::new(&mut all, host.clone(), None).host(number);

    let mut group = |own: &[(&str, &str)], level, incident| {
        let mut own = labels(own);
        own.extend(host.clone());
        own.insert("node".into(), node.clone());
        Writer::new(&mut all, own, incident).group(level, number);
        all.len()
    };
    for index in 0..PODS {
        let [namespace, workload, name] = WORKLOADS[index % WORKLOADS.len()];
        let uid = format!("{index:08x}-5f1c-4b7e-9d3a-6c2e8f0b4{number}");
        let id = format!("{index:061x}{number}");
        let incident = incident.filter(|it| it.workload == workload && index < WORKLOADS.len());
        let level = match index {
            _ if incident.is_some() => Level::Busiest,
            0..4 => Level::Busiest,
            4..22 => Level::Busy,
            _ => Level::Quiet,
        };
        let own = [
            ("name", name),
            ("cgroup", &format!("/kubepods/burstable/pod{uid}/{id}")),
            ("namespace", namespace),
            ("pod", &pod(workload, number, index / WORKLOADS.len())),
            ("container", workload),
            ("pod_uid", &uid),
            ("container_id", &id),
        ];
        group(&own, level, incident);
    }
    // The node's own services take up the rest.
    for name in (0..).map(|it| format!("service-{it}")) {
        let cgroup = format!("/system.slice/{name}.service");
        if group(&[("name", &name), ("cgroup", &cgroup)], Level::Quiet, None) >= SERIES_PER_NODE {
            break;
        }
    }
    all.truncate(SERIES_PER_NODE);
    all
}

fn pod(workload: &str, number: &str, replica: usize) -> String {
    format!("{workload}-{number}{}", ["a", "b", "c"][replica])
}

fn labels(pairs: &[(&str, &str)]) -> Labels {
    let present = pairs.iter().filter(|(_, value)| !value.is_empty());
    present.map(|&(a, b)| (a.into(), b.into())).collect()
}

/// Between 0 and 1, and the same in every run.
fn random(seed: impl Hash) -> f64 {
    let mut hasher = DefaultHasher::new();
    seed.hash(&mut hasher);
    hasher.finish() as f64 / u64::MAX as f64
}

/// How much of a group the daemon exports.
#[derive(Clone, Copy, PartialEq)]
enum Level {
    Quiet,
    Busy,
    Busiest,
}

/// One scrape of one group.
#[derive(Clone, Copy)]
struct Moment {
    minute: i64,
    /// About 1.
    load: f64,
    /// The threads that its incident costs.
    lost: f64,
}

/// Adds the series that share some labels.
struct Writer<'a> {
    all: &'a mut Vec<Series>,
    labels: Labels,
    incident: Option<&'a Incident>,
    moments: Vec<Moment>,
}

impl<'a> Writer<'a> {
    fn new(all: &'a mut Vec<Series>, labels: Labels, incident: Option<&'a Incident>) -> Self {
        let size = 0.5 + random(&labels);
        let moment = |time: i64| {
            let minute = (time - START).div_euclid(60);
            let noise = 0.85 + 0.3 * random((size.to_bits(), minute));
            let holding = incident.filter(|it| it.holds(minute));
            Moment {
                minute,
                load: size * noise,
                lost: holding.map_or(0.0, |it| it.threads * noise),
            }
        };
        let times = (FIRST..=END).step_by(SCRAPE_SECONDS as usize);
        Self {
            all,
            moments: times.map(moment).collect(),
            labels,
            incident,
        }
    }

    fn add(&mut self, name: &str, own: &[(&str, &str)], value: impl FnMut(&Moment) -> Option<f64>) {
        let mut labels = labels(own);
        labels.extend(self.labels.clone());
        labels.insert("__name__".into(), format!("pagestall_{name}"));
        let samples = Samples {
            start: FIRST,
            step: SCRAPE_SECONDS,
            values: self.moments.iter().map(value).collect(),
        };
        self.all.push((labels, samples));
    }

    fn constant(&mut self, name: &str, own: &[(&str, &str)], value: f64) {
        self.add(name, own, |_| Some(value));
    }

    fn counter(&mut self, name: &str, own: &[(&str, &str)], rate: impl Fn(&Moment) -> f64) {
        let mut total = 0.0;
        self.add(name, own, |now| {
            total += rate(now) * SCRAPE_SECONDS as f64;
            Some(total)
        });
    }

    /// A counter for each of the words in `values`.
    fn counters(&mut self, name: &str, label: &str, values: &str, rate: f64) {
        for value in values.split(' ') {
            self.counter(name, &[(label, value)], |now| rate * now.load);
        }
    }

    /// Of 200 events a second, which an incident slows.
    fn histogram(&mut self, name: &str, usual_seconds: f64) {
        let median = |now: &Moment| usual_seconds * (now.load + 3.0 * now.lost);
        let bucket = format!("{name}_bucket");
        for bound in (0..8).map(|power| 64e-6 * 4f64.powi(power)) {
            let within = |now: &Moment| 200.0 / (1.0 + (median(now) / bound).powi(3));
            self.counter(&bucket, &[("le", &bound.to_string())], within);
        }
        self.counter(&bucket, &[("le", "+Inf")], |_| 200.0);
        self.counter(&format!("{name}_count"), &[], |_| 200.0);
        self.counter(&format!("{name}_sum"), &[], |now| 200.0 * median(now));
    }

    fn host(&mut self, number: &str) {
        let url = format!("http://node-{number}:19435");
        self.constant("build_info", &[("url", &url)], 1.0);
        for (name, value) in [
            ("host_cpus", 16.0),
            ("host_memory_bytes", 65536.0 * MIB),
            ("groups", 60.0),
            ("max_groups", 200.0),
            ("record_bytes", 300.0 * MIB),
        ] {
            self.constant(name, &[], value);
        }
        self.add("scrape_duration_seconds", &[], |now| Some(0.01 * now.load));
        for hook in (0..35).map(|it| {
            if it == 0 {
                "sample".into()
            } else {
                format!("hook_{it}")
            }
        }) {
            self.constant("hook_up", &[("hook", &hook)], 1.0);
            self.constant("hook_duty_ratio", &[("hook", &hook)], 1.0);
        }
        for figure in (0..15).map(|it| format!("figure_{it}")) {
            self.constant("source_info", &[("figure", &figure)], 1.0);
            self.constant("estimated", &[("figure", &figure)], 0.0);
        }
        for table in "files paths preemptors stacks waits".split(' ') {
            let entries = 2000.0 * random((table, number));
            self.constant("table_entries", &[("table", table)], entries.round());
            self.constant("table_capacity_entries", &[("table", table)], 16384.0);
        }
        self.counters("lost_events_total", "kind", "switches", 0.01);
        let unused = "threads exits files paths preemptors block_latency stacks waits \
            memory_curve requests recursion";
        self.counters("lost_events_total", "kind", unused, 0.0);
    }

    fn group(&mut self, level: Level, number: &str) {
        let causes = if level == Level::Busiest {
            usize::MAX
        } else {
            5
        };
        for cause in CAUSES.split(' ').take(causes) {
            let usual = match cause {
                "idle" | "futex" => 8.0,
                "on_cpu" => 0.05,
                _ => 0.001,
            };
            let share = f64::from(self.incident.is_some_and(|it| it.cause == cause));
            let threads = |now: &Moment| usual * now.load + share * now.lost;
            self.counter("thread_seconds_total", &[("cause", cause)], threads);
        }
        self.constant("processes", &[], 1.0);
        self.constant("threads", &[], 32.0);
        if let Some(incident) = self.incident {
            self.finding(incident, number);
        }
        if level == Level::Quiet {
            return;
        }
        self.busy();
        if level == Level::Busiest {
            self.busiest();
        }
        self.labels.remove("name");
        self.cgroup();
    }

    fn finding(&mut self, incident: &Incident, number: &str) {
        let [kind, reason] = [("kind", incident.kind), ("reason", incident.reason)];
        let present = |now: &Moment| (now.lost > 0.0).then_some(1.0);
        self.add("finding", &[kind], present);
        self.add("finding_lost_threads", &[kind], |now| {
            present(now).and(Some(now.lost))
        });
        if !incident.reason.is_empty() {
            self.add("finding_reason", &[kind, reason], present);
        }
        let url = format!(
            "http://node-{number}:19435/report?name={}",
            self.labels["name"]
        );
        let mut info = vec![kind, reason, ("subject", incident.subject), ("url", &url)];
        let culprit_pod = pod(incident.culprit, number, 0);
        if let Some([namespace, _, name]) = WORKLOADS.iter().find(|it| it[1] == incident.culprit) {
            info.extend([("culprit", *name), ("culprit_namespace", *namespace)]);
            info.push(("culprit_pod", &culprit_pod));
        }
        self.add("finding_info", &info, |now| {
            incident.is_recent(now.minute).then_some(1.0)
        });
    }

    /// 1 if its incident is one of the page cache.
    fn refaulting(&self) -> f64 {
        f64::from(self.incident.is_some_and(|it| it.cause == "file_fault"))
    }

    fn busy(&mut self) {
        let refaulting = self.refaulting();
        let refaults = move |now: &Moment| refaulting * now.lost * 30.0 * MIB;
        let turnover = |now: &Moment| refaults(now) + 2.0 * MIB * now.load;
        self.counter("page_cache_refault_bytes_total", &[], refaults);
        self.counter("page_cache_inserted_bytes_total", &[], turnover);
        self.counter("page_cache_evicted_bytes_total", &[], turnover);
        self.counter("block_io_bytes_total", &[("direction", "read")], turnover);
        self.counters("block_io_bytes_total", "direction", "write", MIB);
        self.counters(
            "futex_behind_seconds_total",
            "cause",
            "on_cpu timeout",
            0.01,
        );
        self.counters("page_faults_total", "kind", "major minor", 100.0);
        self.constant("private_memory_bytes", &[], 900.0 * MIB);
        self.histogram("request_duration_seconds", 0.002);
        self.counter("dependency_requests_total", &[], |now| 100.0 * now.load);
        self.counter("dependency_seconds_total", &[], |now| 0.1 * now.load);
    }

    fn busiest(&mut self) {
        let behind = "run_queue file_fault anon_fault mmap_lock reclaim disk_io dirty_throttle \
            io_uring kernel_lock idle other unknown";
        let states = "plain woken_from_fault preempted_in_fault preempted_in_reclaim";
        let preemptors = "other_process same_process kswapd kernel_worker kernel_thread idle_cpu";
        let code = "user page_cache_insert fault reclaim other_kernel";
        self.counters("futex_behind_seconds_total", "cause", behind, 0.001);
        self.counters("waits_total", "cause", CAUSES, 20.0);
        self.counters(
            "context_switches_total",
            "kind",
            "voluntary involuntary",
            200.0,
        );
        self.counters("run_queue_seconds_total", "state", states, 0.001);
        self.counters("preempted_seconds_total", "preemptor", preemptors, 0.001);
        self.counters("on_cpu_seconds_total", "code", code, 0.01);
        self.counters(
            "page_faults_by_memory_total",
            "memory",
            "file anon unknown",
            60.0,
        );
        self.counters("block_io_requests_total", "direction", "read write", 100.0);
        self.histogram("fault_wait_seconds", 0.0003);
        self.histogram("block_io_latency_seconds", 0.0002);
    }

    fn cgroup(&mut self) {
        let cgroup = self.labels["cgroup"].clone();
        let limited_by = ("limited_by", &*cgroup);
        let refaulting = self.refaulting();
        self.constant("cgroup_memory_limit_bytes", &[limited_by], 1024.0 * MIB);
        self.constant("cgroup_private_memory_bytes", &[], 900.0 * MIB);
        self.constant("cgroup_cache_room_bytes", &[], 124.0 * MIB);
        self.add("cgroup_cache_room_per_thread_bytes", &[], |now| {
            Some(124.0 * MIB / (1.0 + now.load + refaulting * now.lost))
        });
        if refaulting > 0.0 {
            let own = [limited_by, ("at_least", "false")];
            self.add("cgroup_memory_fit_bytes", &own, |now| {
                (now.lost > 0.0).then_some((1024.0 + 100.0 * now.lost) * MIB)
            });
        }
    }
}
