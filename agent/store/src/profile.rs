//! Saves a triggered profile, within the space that the record has for it.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Result, ensure};
use pagestall_model::{Entry, Period, Process, Stack, Window};

use super::Writer;

/// Writes `period` as a saved file with one window, leaving out its least important parts until it
/// has at most `most_bytes`. If that fails, no file is left.
pub fn save_profile(period: Period, path: &Path, most_bytes: u64) -> Result<()> {
    let bytes = fit(period, most_bytes as usize)?;
    let mut file = (File::options().write(true).create_new(true))
        .mode(0o600)
        .open(path)?;
    Ok(file
        .write_all(&bytes)
        .inspect_err(|_| _ = fs::remove_file(path))?)
}

fn fit(mut period: Period, most: usize) -> Result<Vec<u8>> {
    let mut stacks = period.stacks.take().unwrap_or_default();
    rank(&mut stacks);
    loop {
        let mut writer = Writer::new(Vec::new());
        writer.write(&Entry::About(period.about.clone().unwrap_or_default()))?;
        writer.write(&Entry::Window(period.window.clone().into()))?;
        let window_bytes = writer.file().len();
        writer.write(&Entry::Checks(period.checks.clone()))?;
        writer.write(&Entry::Stacks(stacks.clone()))?;
        writer.write(&Entry::End(period.end))?;
        let bytes = writer.file();
        if bytes.len() <= most {
            return Ok(bytes.clone());
        } else if window_bytes < most / 2 && stacks.len() > 1 {
            stacks.truncate(stacks.len() * 3 / 4);
        } else {
            let has_shrunk = shrink(&mut period.window, &mut stacks);
            ensure!(has_shrunk, "it does not fit; raise --keep-size");
        }
    }
}

/// Sorts stacks by their share of their cause's time, so that long idle waits do not crowd out the rest.
fn rank(stacks: &mut [Stack]) {
    let mut totals = BTreeMap::<_, f64>::new();
    for stack in stacks.iter() {
        *totals.entry(stack.cause).or_default() += stack.ns as f64;
    }
    let share = |it: &Stack| it.ns as f64 / totals[&it.cause].max(1.0);
    stacks.sort_by(|a, b| share(b).total_cmp(&share(a)));
}

/// Halves whichever there is most of: the other processes, which are dropped; the targets, which are
/// pooled; or the files of a target. Returns false if nothing is left to halve.
fn shrink(window: &mut Window, stacks: &mut [Stack]) -> bool {
    let mut all = Vec::from_iter(
        window
            .processes
            .iter()
            .filter(|it| !it.1.is_pool() || !it.1.detailed),
    );
    all.sort_by_cached_key(|(_, it)| it.weight());
    let [targets, others] = [true, false].map(|detailed| {
        Vec::from_iter(
            all.iter()
                .filter(|it| it.1.detailed == detailed)
                .map(|it| *it.0),
        )
    });
    let files = window
        .processes
        .values()
        .map(|it| it.files.len())
        .max()
        .unwrap_or(0);
    match files.max(targets.len()).max(others.len()) {
        0 | 1 => return false,
        most if most == others.len() => window.forget(others.into_iter().take(most / 2)),
        most if most == targets.len() => {
            let homes = window.pool(targets.into_iter().take(most / 2));
            for stack in stacks {
                stack.process = homes.get(&stack.process).copied().unwrap_or(stack.process);
            }
        }
        most => (window.processes.values_mut()).for_each(|it| it.keep_costliest_files(most / 2)),
    }
    let used = HashSet::<_>::from_iter(window.processes.values().flat_map(Process::all_files));
    window.files.retain(|id, _| used.contains(id));
    window.drop_unused_cgroups();
    true
}

#[cfg(test)]
mod tests {
    use pagestall_model::{Cause, Name, ProcessId, SECOND_NS, Selection};

    use super::*;

    #[test]
    fn a_large_profile_is_cut_to_fit_and_keeps_its_target_and_each_causes_main_stack() {
        let noise = |n: u64| n.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut period = Period::default();
        (period.window.duration_ns, period.window.host.page_bytes) = (SECOND_NS, 4096);
        for id in 1..5000 {
            let process = period.window.processes.entry(ProcessId(id)).or_default();
            (process.pid, process.detailed) = (id as u32, id == 7);
            process.usage.time_ns[Cause::OnCpu] = noise(id) % SECOND_NS;
        }
        let stack = |n| Stack {
            process: ProcessId(7),
            cause: if n == 1 { Cause::DiskIo } else { Cause::Idle },
            ns: n,
            user: vec![Name::new(noise(n).to_string())],
            ..Stack::default()
        };
        period.stacks = Some((1..=5000).map(stack).collect());

        let bytes = fit(period.clone(), 16_384).unwrap();
        assert!((8192..=16_384).contains(&bytes.len()), "{}", bytes.len());
        let saved = crate::read(&bytes[..], Selection::default()).unwrap();
        assert_eq!(
            saved.selected()[0].1,
            &period.window.processes[&ProcessId(7)]
        );
        let times = Vec::from_iter(saved.stacks.unwrap().iter().map(|it| it.ns));
        assert!(times.contains(&1) && times.contains(&5000) && !times.contains(&2));
        assert!(fit(period, 100).is_err());
    }
}
