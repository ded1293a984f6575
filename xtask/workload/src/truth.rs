//! The kernel's own counts for this process: getrusage, schedstat and /proc/self/io.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::time::{ClockId, clock_gettime};
use serde_json::{Map, Value};

/// The last schedstat seen of each thread, since the kernel forgets those that end.
static THREADS: Mutex<BTreeMap<u32, [f64; 2]>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
pub struct Counters(BTreeMap<&'static str, f64>);

impl Counters {
    /// For the main thread to call.
    pub fn now() -> Result<Self> {
        for task in fs::read_dir("/proc/self/task")? {
            note_thread(&task?.path());
        }
        let threads = THREADS.lock().expect("no holder panics");
        let scheduled = |index: usize| threads.values().map(|times| times[index]).sum();
        let main_times = threads.get(&std::process::id()).copied();
        let [main_on_cpu, main_run_queue] = main_times.unwrap_or_default();
        let io = fs::read_to_string("/proc/self/io")?;
        let io = |key: &str| {
            let value = io.lines().find_map(|line| line.strip_prefix(key));
            let value = value.and_then(|value| value.trim().parse::<f64>().ok());
            value.with_context(|| format!("/proc/self/io has no {key}"))
        };
        let (own, children) = (usage(libc::RUSAGE_SELF), usage(libc::RUSAGE_CHILDREN));
        let main = usage(libc::RUSAGE_THREAD);
        let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
        Ok(Self(BTreeMap::from([
            ("on_cpu", scheduled(0)),
            ("run_queue", scheduled(1)),
            ("host_steal", steal()?),
            ("user_seconds", seconds(own.ru_utime)),
            ("system_seconds", seconds(own.ru_stime)),
            ("minor_faults", own.ru_minflt as f64),
            ("major_faults", own.ru_majflt as f64),
            ("voluntary_switches", own.ru_nvcsw as f64),
            ("involuntary_switches", own.ru_nivcsw as f64),
            ("main_on_cpu", main_on_cpu),
            ("main_run_queue", main_run_queue),
            ("main_voluntary_switches", main.ru_nvcsw as f64),
            ("main_involuntary_switches", main.ru_nivcsw as f64),
            ("children_minor_faults", children.ru_minflt as f64),
            ("children_major_faults", children.ru_majflt as f64),
            ("read_bytes", io("read_bytes:")?),
            ("write_bytes", io("write_bytes:")?),
        ])))
    }

    pub fn since(&self, earlier: &Self) -> Value {
        let change = |(key, value): (&&str, &f64)| {
            let change = value - earlier.0.get(key).unwrap_or(&0.0);
            (key.to_string(), change.into())
        };
        self.0.iter().map(change).collect::<Map<_, _>>().into()
    }
}

/// Seconds for which a hypervisor held back any of the CPUs, which schedstat gives to no thread.
fn steal() -> Result<f64> {
    let stat = fs::read_to_string("/proc/stat")?;
    let ticks: f64 = stat.split_whitespace().nth(8).unwrap_or("0").parse()?;
    Ok(ticks / rustix::param::clock_ticks_per_second() as f64)
}

/// The time, and the seconds running or queued up to it, of the calling thread and of the others as
/// last seen.
pub fn clocks() -> (Instant, f64) {
    let (now, _) = own_clocks();
    let threads = THREADS.lock().expect("no holder panics");
    (now, threads.values().flatten().sum())
}

/// The same of the calling thread alone. A virtual CPU can stand still between the two readings;
/// they are then taken again.
pub fn own_clocks() -> (Instant, f64) {
    let mut allowed = Duration::from_millis(2);
    loop {
        let now = Instant::now();
        let awake = note_this_thread();
        if now.elapsed() < allowed {
            return (now, awake);
        }
        allowed *= 2;
    }
}

/// Keeps the calling thread's times, and returns their sum.
pub fn note_this_thread() -> f64 {
    let task = fs::canonicalize("/proc/thread-self").ok();
    task.and_then(|it| note_thread(&it)).unwrap_or(0.0)
}

fn note_thread(task: &Path) -> Option<f64> {
    // Reading this clock brings a running thread's schedstat up to date.
    let _ = clock_gettime(ClockId::ThreadCPUTime);
    let id = task.file_name()?.to_str()?.parse().ok()?;
    let text = fs::read_to_string(task.join("schedstat")).ok()?;
    let mut fields = text.split(' ');
    let mut seconds = || Some(fields.next()?.parse::<f64>().ok()? / 1e9);
    let times = [seconds()?, seconds()?];
    THREADS.lock().ok()?.insert(id, times);
    Some(times.iter().sum())
}

fn usage(who: libc::c_int) -> libc::rusage {
    // SAFETY: zero is valid for every field, and the kernel writes only within the struct.
    unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(who, &raw mut usage);
        usage
    }
}
