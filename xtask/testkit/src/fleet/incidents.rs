//! What goes wrong in the simulated fleet.

use std::ops::Range;

pub struct Incident {
    /// How many nodes have it.
    pub nodes: usize,
    /// The pod's name, less its suffix.
    pub workload: &'static str,
    pub kind: &'static str,
    pub reason: &'static str,
    pub subject: &'static str,
    /// The workload that is to blame, if any.
    pub culprit: &'static str,
    /// The cause that the lost time is charged to.
    pub cause: &'static str,
    pub threads: f64,
    /// Since the start of the hour.
    pub minutes: Range<i64>,
    /// It holds for this many minutes of every five.
    pub burst: i64,
}

const USUAL: Incident = Incident {
    nodes: 1,
    workload: "",
    kind: "",
    reason: "",
    subject: "",
    culprit: "",
    cause: "disk_io",
    threads: 0.3,
    minutes: -5..61,
    burst: 5,
};

/// Six grave ones, the worst first, and mild ones on a fifth of the nodes.
pub const INCIDENTS: [Incident; 9] = [
    Incident {
        workload: "orders-db",
        kind: "page_cache_thrash",
        subject: "/pgdata/base/16384/16402",
        cause: "file_fault",
        threads: 14.0,
        minutes: 35..61,
        ..USUAL
    },
    Incident {
        workload: "ledger",
        kind: "lock_contention",
        reason: "file_lock",
        subject: "/data/ledger.lock",
        culprit: "backup",
        cause: "kernel_lock",
        threads: 8.0,
        minutes: 44..61,
        ..USUAL
    },
    Incident {
        workload: "index",
        kind: "noisy_neighbour",
        culprit: "events",
        cause: "file_fault",
        threads: 5.0,
        minutes: 20..61,
        burst: 2,
        ..USUAL
    },
    Incident {
        workload: "checkout",
        kind: "cpu_starved",
        reason: "quota",
        cause: "run_queue",
        threads: 3.0,
        minutes: 9..61,
        ..USUAL
    },
    Incident {
        workload: "events",
        kind: "disk_bound",
        reason: "io_limit",
        threads: 2.0,
        minutes: 27..61,
        ..USUAL
    },
    Incident {
        workload: "queue",
        kind: "dirty_throttling",
        cause: "dirty_throttle",
        threads: 6.0,
        minutes: 40..50,
        ..USUAL
    },
    Incident {
        nodes: 32,
        workload: "gateway",
        kind: "cpu_starved",
        reason: "neighbour",
        culprit: "events",
        cause: "run_queue",
        ..USUAL
    },
    Incident {
        nodes: 32,
        workload: "backup",
        kind: "disk_bound",
        reason: "device",
        minutes: 15..55,
        ..USUAL
    },
    Incident {
        nodes: 30,
        workload: "sessions",
        kind: "blocked_output",
        reason: "pipe",
        cause: "other",
        threads: 0.1,
        minutes: 5..61,
        burst: 3,
        ..USUAL
    },
];

impl Incident {
    pub fn holds(&self, minute: i64) -> bool {
        self.minutes.contains(&minute) && (minute - self.minutes.start) % 5 < self.burst
    }

    /// Whether the daemon still tells of it.
    pub fn is_recent(&self, minute: i64) -> bool {
        (self.minutes.start..self.minutes.end + 15).contains(&minute)
    }
}
