use super::*;
use crate::{Awaited, Cause, SECOND_NS, Usage, Waited, What};

const MS: u64 = 1_000_000;

fn second(at: u64) -> Window {
    let mut window = Window {
        duration_ns: SECOND_NS,
        ..Window::default()
    };
    window.start = window.start.after(at * SECOND_NS);
    window
}

/// Adds a process that lives all through the window, and is on a CPU for `ns`.
fn add<'a>(window: &'a mut Window, id: u64, name: &str, ns: u64) -> &'a mut Process {
    let process = window.processes.entry(ProcessId(id)).or_default();
    (process.usage.time_ns[Cause::OnCpu], process.usage.thread_ns) = (ns, SECOND_NS);
    (process.pid, process.name) = (id as u32, Name::new(name));
    process
}

/// The usage and the number of the processes that `picks` accepts.
fn total(window: &Window, picks: impl Fn(&Process) -> bool) -> (Usage, u32) {
    let all = || window.processes.values().filter(|it| picks(it));
    (
        Usage::sum(all().map(|it| &it.usage)),
        all().map(Process::count).sum(),
    )
}

fn named(name: &str) -> impl Fn(&Process) -> bool {
    move |it| it.name == Name::new(name)
}

#[test]
fn a_group_keeps_its_totals_however_many_and_however_light_its_members_are() {
    for (members, ns) in [(3, 500 * MS), (3000, 500 * MS), (3000, 1000)] {
        let mut window = second(0);
        (1..=members).for_each(|id| add(&mut window, id, "worker", ns + id).exited = id % 3 == 0);
        (5000..5010).for_each(|id| _ = add(&mut window, id, "small", MS));
        (6000..6100).for_each(|id| _ = add(&mut window, id, &id.to_string(), 0));
        let trimmed = Trimmer::default().trim(&window);
        for name in ["worker", "small"] {
            assert_eq!(total(&trimmed, named(name)), total(&window, named(name)));
        }
        assert_eq!(total(&trimmed, |_| true), total(&window, |_| true));
        assert_eq!(trimmed.processes[&REST].count(), 100);
        assert!(trimmed.processes.len() <= LISTED + 2);
        assert!((5000..5010).all(|id| trimmed.processes.contains_key(&ProcessId(id))));
    }
}

#[test]
fn a_cgroup_keeps_its_totals_though_every_process_has_a_new_name() {
    let mut window = second(0);
    for id in 1..5000 {
        let process = add(&mut window, id, &id.to_string(), id * 1000);
        (process.exited, process.cgroup) = (true, Some(Name::new(["/a", "/b"][id as usize % 2])));
    }
    let trimmed = Trimmer::default().trim(&window);
    assert_eq!(trimmed.processes.len(), GROUPS + 2);
    let in_a = |it: &Process| it.cgroup == Some(Name::new("/a"));
    assert_eq!(total(&trimmed, in_a), total(&window, in_a));
}

#[test]
fn a_sleeping_holder_stands_out_of_its_crowd_and_no_reference_dangles() {
    let mut window = second(0);
    add(&mut window, 1, "worker", 0);
    for id in 2..2000 {
        let process = add(&mut window, id, "worker", SECOND_NS / 2);
        for (holder, ns) in [(1, 400 * MS), (2001 - id, MS)] {
            let awaited = Awaited {
                what: What::FileLock,
                holder: Some(ProcessId(holder)),
                ..Awaited::default()
            };
            process.waited.insert(awaited, Waited { ns, count: 1 });
        }
    }
    let trimmed = Trimmer::default().trim(&window);
    let mut held = BTreeMap::<_, u64>::new();
    for (awaited, waited) in trimmed.processes.values().flat_map(|it| &it.waited) {
        let holder = &trimmed.processes[&awaited.holder.unwrap()];
        *held.entry(holder.pid == 1).or_default() += waited.ns;
    }
    assert_eq!([held[&true], held[&false]], [1998 * 400 * MS, 1998 * MS]);
}

#[test]
fn a_sum_counts_each_process_once_as_they_come_and_go_and_change_places() {
    let (mut trimmer, mut whole, mut trimmed) =
        (Trimmer::default(), Window::default(), Window::default());
    for at in 0..40 {
        let mut window = second(at);
        // Each lives for ten windows, and is busy in a few of them.
        for id in at * 100 + 1..=at * 100 + 1000 {
            let ns = if (id + at) % 7 == 0 {
                (id % 50) * 10 * MS
            } else {
                1000
            };
            add(&mut window, id, "worker", ns).exited = id <= at * 100 + 100;
        }
        whole.absorb(&window);
        trimmed.absorb(&trimmer.trim(&window));
    }
    assert_eq!(total(&trimmed, named("worker")), total(&whole, |_| true));
}

#[test]
fn one_that_falls_quiet_stays_for_a_minute() {
    let mut trimmer = Trimmer::default();
    let mut has = |at, ns| {
        let mut window = second(at);
        add(&mut window, 7, "engine", ns);
        trimmer.trim(&window).processes.contains_key(&ProcessId(7))
    };
    assert_eq!(
        [has(0, 0), has(1, SECOND_NS), has(60, 0), has(61, 0)],
        [false, true, true, false]
    );
}
