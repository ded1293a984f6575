//! The cache, against the bytes that were written and the kernel's count of what was read.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::Barrier;
use std::task::{Context, Waker};
use std::thread;

use pagestall_reader::{
    AsyncReader, Cache, CachedReader, Options, Reader, Request, Source, Tenant,
};
use pagestall_testkit::cgroup::{Cgroup, counter, inside};
use pagestall_testkit::commands::json_of;
use pagestall_testkit::files::{Scratch, cached_bytes};
use pagestall_testkit::process::wait_for;
use pagestall_testkit::{MIB, commands, serial};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;

use crate::common::{blocks, finish, holds, one_thread, patterned};

pub fn reader_of(tenant: &Tenant) -> Reader {
    Reader::cached(tenant, &Options::default(), 1)
        .unwrap()
        .remove(0)
}

pub fn async_reader(runtime: &Runtime, tenant: &Tenant) -> CachedReader {
    let _context = runtime.enter();
    AsyncReader::new(&Options::default())
        .unwrap()
        .cached(tenant)
}

pub fn workers() -> Runtime {
    Builder::new_multi_thread()
        .worker_threads(4)
        .enable_all()
        .build()
        .unwrap()
}

/// A file that was changed within the clock's present tick is not cached yet.
pub fn settled(scratch: &Scratch, len: u64) -> (Source, Vec<u8>) {
    let (source, bytes) = patterned(scratch, len);
    let tenant = Tenant::new(MIB).unwrap();
    wait_for("the file to be cached", || {
        reader_of(&tenant)
            .read(&source, [(0..1).into()])
            .for_each(drop);
        (tenant.stats().resident_bytes > 0).then_some(())
    });
    (source, bytes)
}

fn scan(
    reader: &mut Reader,
    source: &Source,
    requests: impl IntoIterator<Item = Request>,
    bytes: &[u8],
) {
    assert!(
        reader
            .read(source, requests)
            .all(|chunk| holds(&chunk.unwrap(), bytes))
    );
}

fn from_storage(work: impl FnOnce()) -> u64 {
    let before = counter("/proc/self/io", "read_bytes:");
    work();
    (counter("/proc/self/io", "read_bytes:") - before) as u64
}

/// How far the peak of resident memory rose.
fn growth(work: impl FnOnce()) -> u64 {
    fs::write("/proc/self/clear_refs", "5").unwrap();
    let before = counter("/proc/self/status", "VmHWM:");
    work();
    (counter("/proc/self/status", "VmHWM:") - before) as u64 * 1024
}

fn numbers(seed: u64) -> impl FnMut(u64) -> u64 {
    let mut state = seed;
    move |below| {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (state >> 33) % below
    }
}

#[test]
fn threads_that_miss_together_read_each_range_once() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let (source, bytes) = settled(&scratch, 16 * MIB);
    let (tenant, start) = (Tenant::new(32 * MIB).unwrap(), Barrier::new(8));
    let readers = Reader::cached(&tenant, &Options::default(), 8).unwrap();
    let read = from_storage(|| {
        thread::scope(|scope| {
            for mut reader in readers {
                let (source, bytes, start) = (&source, &bytes, &start);
                scope.spawn(move || {
                    start.wait();
                    scan(&mut reader, source, blocks(source, 64 << 10), bytes);
                });
            }
        })
    });
    let stats = tenant.stats();
    assert_eq!((stats.misses, stats.hits), (256, 7 * 256));
    assert_eq!((read, stats.disk_bytes), (16 * MIB, 16 * MIB));
    assert!((16 * MIB..17 * MIB).contains(&stats.resident_bytes));
    assert_eq!(cached_bytes(source.path()), 0.0);
}

#[test]
fn tasks_that_miss_together_read_each_range_once_and_share_its_memory() {
    let (_turn, scratch, runtime) = (serial(), Scratch::new(), workers());
    let (source, bytes) = settled(&scratch, 4 * MIB);
    let tenant = Tenant::new(32 * MIB).unwrap();
    let (reader, mut tasks) = (async_reader(&runtime, &tenant), JoinSet::new());
    let mut answers = Vec::new();
    let read = from_storage(|| {
        for _ in 0..100 {
            let (reader, source) = (reader.clone(), source.clone());
            let read = async move {
                reader
                    .read_ranges(&source, &[0..MIB, 3 * MIB..4 * MIB])
                    .await
            };
            tasks.spawn_on(read, runtime.handle());
        }
        answers.extend(
            finish(&runtime, tasks.join_all())
                .into_iter()
                .map(Result::unwrap),
        );
    });
    assert_eq!(
        (read, tenant.stats().misses, tenant.stats().hits),
        (2 * MIB, 2, 198)
    );
    assert!(answers[0][1] == bytes[3 << 20..]);
    assert!(
        answers
            .iter()
            .all(|it| it[1].as_ptr() == answers[0][1].as_ptr())
    );
}

#[test]
fn nobody_waits_for_a_reader_that_has_stopped() {
    let (_turn, scratch, runtime) = (serial(), Scratch::new(), one_thread());
    let (source, bytes) = settled(&scratch, 8 * MIB);
    let tenant = Tenant::new(32 * MIB).unwrap();
    let mut paused = reader_of(&tenant);
    let mut chunks = paused.read(&source, blocks(&source, 64 << 10));
    chunks.next().unwrap().unwrap();
    scan(
        &mut reader_of(&tenant),
        &source,
        blocks(&source, 64 << 10),
        &bytes,
    );
    assert_eq!(tenant.stats().misses, 128);

    let reader = async_reader(&runtime, &tenant);
    for (round, is_dropped) in [(0, false), (1, true)] {
        let request = Request::from(round..8 * MIB);
        let mut stopped = Some(Box::pin(reader.read(&source, request.clone())));
        let first = stopped.as_mut().unwrap().as_mut();
        assert!(
            first
                .poll(&mut Context::from_waker(Waker::noop()))
                .is_pending()
        );
        finish(&runtime, tokio::task::yield_now());
        stopped.take_if(|_| is_dropped);
        assert!(holds(
            &finish(&runtime, reader.read(&source, request)).unwrap(),
            &bytes
        ));
    }
}

#[test]
fn a_changed_file_is_never_served_stale_however_soon_or_slyly() {
    let (_turn, scratch, runtime) = (serial(), Scratch::new(), one_thread());
    let (source, _) = settled(&scratch, MIB);
    let tenant = Tenant::new(8 * MIB).unwrap();
    let (mut blocking, tasks) = (reader_of(&tenant), async_reader(&runtime, &tenant));
    let mut first_word = |round: u32| {
        let chunk = match round % 2 {
            0 => blocking.read(&source, [(0..4).into()]).next().unwrap(),
            _ => finish(&runtime, tasks.read(&source, (0..4).into())),
        };
        chunk.unwrap().into_bytes().remove(0)
    };
    let time = source.path().metadata().unwrap().modified().unwrap();
    for round in 0..300 {
        // Some changes come after a hit, and the rest as fast as they can.
        let hits = tenant.stats().hits;
        while round % 15 == 0 && tenant.stats().hits == hits {
            first_word(round);
        }
        let file = File::options().write(true).open(source.path()).unwrap();
        file.write_all_at(&round.to_le_bytes(), 0).unwrap();
        file.set_modified(time).unwrap();
        drop(file);
        assert_eq!(first_word(round), round.to_le_bytes()[..]);
    }
}

#[test]
fn one_tenants_scan_costs_another_no_hit_and_its_own_hot_part_few() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let (source, bytes) = settled(&scratch, 32 * MIB);
    let hit_rate = |with_neighbour: bool| {
        let cache = Cache::default();
        let [mut quiet, mut loud] =
            ["quiet", "loud"].map(|it| reader_of(&cache.add(it, 4 * MIB).unwrap()));
        let mut random = numbers(1);
        for _ in 0..4 {
            // One at a time, so that the order of admission is given.
            for at in (0..1500).map(|_| random(750) * 8192) {
                scan(&mut quiet, &source, [(at..at + 8192).into()], &bytes);
            }
            if with_neighbour {
                scan(&mut loud, &source, blocks(&source, 64 << 10), &bytes);
            }
        }
        let stats = cache.stats();
        assert!(stats.values().all(|it| it.resident_bytes <= 4 * MIB));
        assert_eq!(stats["loud"].disk_bytes > 64 * MIB, with_neighbour);
        (stats["quiet"].hits, stats["quiet"].misses)
    };
    let alone = hit_rate(false);
    assert!(alone.0 > 3000 && alone.1 > 750, "{alone:?}");
    assert_eq!(hit_rate(true), alone);

    let tenant = Tenant::new(4 * MIB).unwrap();
    let (mut reader, hot) = (reader_of(&tenant), || blocks(&source, 8192).take(128));
    (0..2).for_each(|_| scan(&mut reader, &source, hot(), &bytes));
    scan(&mut reader, &source, blocks(&source, 64 << 10), &bytes);
    assert_eq!(
        from_storage(|| scan(&mut reader, &source, hot(), &bytes)),
        0
    );
}

#[test]
fn memory_stays_within_the_quota_as_the_sizes_of_requests_change() {
    const QUOTA: u64 = 64 * MIB;
    let (_turn, scratch) = (serial(), Scratch::new());
    let source = Source::open(scratch.sparse_file("holes", 4096)).unwrap();
    let tenant = Tenant::new(QUOTA).unwrap();
    let (mut reader, mut random) = (reader_of(&tenant), numbers(2));
    // The window is faulted in by the first read.
    reader.read(&source, [(0..1).into()]).for_each(drop);
    let grown = growth(|| {
        for most in [16 << 10, 2 * MIB, 64 << 10, 3 * MIB, 8 << 10] {
            let mut request = |_| {
                let at = random(4000 * MIB);
                Request::from(at..at + 1 + random(most))
            };
            let requests = Vec::from_iter((0..4 * QUOTA / most).map(&mut request));
            // Used twice, they take the place of those before.
            for some in requests.chunks((QUOTA / 16 / most) as usize) {
                assert!(
                    reader
                        .read(&source, [some, some].concat())
                        .all(|it| it.is_ok())
                );
            }
        }
    });
    assert!((QUOTA * 9 / 10..=QUOTA).contains(&tenant.stats().resident_bytes));
    assert!(
        (QUOTA * 9 / 10..QUOTA * 11 / 10).contains(&grown),
        "{grown}"
    );
}

#[test]
fn ten_thousand_reads_at_once_take_little_memory() {
    let (_turn, scratch, runtime) = (serial(), Scratch::new(), workers());
    let source = Source::open(scratch.sparse_file("holes", 2500)).unwrap();
    let plain = runtime
        .block_on(async { AsyncReader::new(&Options::default()) })
        .unwrap();
    let cached = plain.cached(&Tenant::new(16 * MIB).unwrap());
    for is_cached in [false, true] {
        let mut tasks = JoinSet::new();
        let grown = growth(|| {
            for request in blocks(&source, 256 << 10) {
                let (plain, cached, source) = (plain.clone(), cached.clone(), source.clone());
                let read = async move {
                    let chunk = match is_cached {
                        true => cached.read(&source, request).await,
                        false => plain.read(&source, request).await,
                    };
                    chunk
                        .unwrap()
                        .parts()
                        .map(|(_, bytes)| bytes.len() as u64)
                        .sum::<u64>()
                };
                tasks.spawn_on(read, runtime.handle());
            }
            assert_eq!(
                finish(&runtime, tasks.join_all()).iter().sum::<u64>(),
                2500 * MIB
            );
        });
        // The quota, a window of answers, and 4 KiB for each task.
        assert!(
            grown < 18 * MIB + 16 * MIB + 10_000 * 4096,
            "{is_cached}: {grown}"
        );
    }
}

#[test]
fn the_command_sizes_its_cache_to_the_limit() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let (source, _) = settled(&scratch, 64 * MIB);
    let read = commands::read(
        source.path(),
        "--reader uring-cached --repeat 3 --threads 1 --format json",
    );
    let under = |mib| {
        let cgroup = Cgroup::memory(Some(mib));
        let said = pagestall_testkit::process::run(&mut inside(cgroup.directory(), &read));
        pagestall_testkit::json::Json::parse(&said.expect_code(0).stdout)
    };
    let (roomy, tight) = (under(256), under(64));
    assert_eq!(roomy.at("cache.disk_bytes"), 64 * MIB);
    assert_eq!(
        (roomy.number("cache.hits"), roomy.number("cache.misses")),
        (256.0, 128.0)
    );
    assert!(
        tight.number("cache.hits") > 0.0 && tight.number("cache.quota_bytes") < (48 * MIB) as f64,
        "{tight}"
    );
    assert_eq!(roomy.at("checksum"), tight.at("checksum"));
    let none = json_of(&mut commands::read(
        source.path(),
        "--reader uring-cached --repeat 2 --cache 1K",
    ));
    assert_eq!(
        (none.at("cache.resident_bytes"), none.at("checksum")),
        (&0.into(), roomy.at("checksum"))
    );
}

#[test]
fn a_small_answer_that_is_kept_keeps_no_block_window_or_cache_resident() {
    let (_turn, scratch, runtime) = (serial(), Scratch::new(), one_thread());
    let (source, bytes) = settled(&scratch, 48 * MIB);
    let resident = || counter("/proc/self/status", "RssAnon:") as u64 * 1024;
    let (before, tenant) = (resident(), Tenant::new(12 * MIB).unwrap());
    let reader = async_reader(&runtime, &tenant);
    // The answers fill the cache, then the window, and then most of a shared block.
    let ranges = Vec::from_iter((0..768).map(|it| it << 16..(it + 1) << 16));
    let answers = finish(&runtime, reader.read_ranges(&source, &ranges)).unwrap();
    assert!(resident() > before + 40 * MIB);
    let kept = Vec::from_iter(answers.into_iter().enumerate().step_by(100));
    drop((reader, tenant, runtime));
    let grown = resident().saturating_sub(before);
    assert!(grown < 4 * MIB, "{grown}");
    for (index, answer) in kept {
        assert!(answer == bytes[index << 16..][..1 << 16]);
    }
}
