//! Read futures that are polled, left alone and dropped in any order.

use std::fs;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use pagestall_reader::{AsyncReader, Bytes, CachedReader, Options, Source, Tenant};
use pagestall_testkit::files::Scratch;
use pagestall_testkit::{MIB, serial};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::TestRunner;
use tokio::runtime::Runtime;
use tokio::task::{JoinSet, yield_now};

use super::cache::{settled, workers};
use crate::common::{finish, holds, one_thread, seeded};

const WINDOW: u64 = 64 << 10;

type Read<'a> = Pin<Box<dyn Future<Output = Bytes> + 'a>>;

/// Reads through a tenant's cache, or without one.
fn read<'a>(
    plain: &'a AsyncReader,
    cached: Option<&'a CachedReader>,
    source: &'a Source,
    range: Range<u64>,
) -> Read<'a> {
    Box::pin(async move {
        let chunk = match cached {
            Some(cached) => cached.read(source, range.into()).await,
            None => plain.read(source, range.into()).await,
        };
        chunk.unwrap().into_bytes().remove(0)
    })
}

fn poll_once(read: &mut Read) -> Poll<Bytes> {
    read.as_mut().poll(&mut Context::from_waker(Waker::noop()))
}

fn reader(runtime: &Runtime, window: u64) -> AsyncReader {
    let (mut options, _context) = (Options::default(), runtime.enter());
    (options.window, options.depth) = (window as usize, 4);
    AsyncReader::new(&options).unwrap()
}

/// This is what `stream::iter(..).map(read).buffered(8)` does when the loop's body reads too.
#[test]
fn a_read_in_the_body_of_a_loop_over_buffered_reads_ends() {
    let (_turn, scratch, runtime) = (serial(), Scratch::new(), one_thread());
    let (source, bytes) = settled(&scratch, 8 * MIB);
    let plain = reader(&runtime, 4 * MIB);
    let mib = |at: u64| read(&plain, None, &source, at * MIB..(at + 1) * MIB);
    let mut buffered = Vec::from_iter((0..8).map(mib));
    assert!(buffered.iter_mut().all(|it| poll_once(it).is_pending()));
    for (next, expected) in buffered.into_iter().zip(bytes.chunks(MIB as usize)) {
        assert!(finish(&runtime, next) == expected);
        assert!(finish(&runtime, mib(0)) == bytes[..MIB as usize]);
    }
}

#[test]
fn a_window_that_a_stalled_read_fills_starves_nobody_beside_a_busy_tenant() {
    let (_turn, scratch, runtime) = (serial(), Scratch::new(), one_thread());
    let (source, bytes) = settled(&scratch, 8 * MIB);
    let (plain, mut scans) = (reader(&runtime, 4 * MIB), JoinSet::new());
    let mut stalled = read(&plain, None, &source, 0..4 * MIB);
    assert!(poll_once(&mut stalled).is_pending());
    let busy = plain.cached(&Tenant::new(8 * MIB).unwrap());
    for first in 0..32 {
        let (busy, source) = (busy.clone(), source.clone());
        let scan = async move {
            for at in (first..4 * MIB).step_by(32).cycle() {
                busy.read(&source, (at..at + 65536).into()).await.unwrap();
            }
        };
        scans.spawn_on(scan, runtime.handle());
    }
    let chunk = finish(&runtime, async {
        while busy.tenant().stats().misses < 64 {
            yield_now().await;
        }
        plain.read(&source, (0..MIB).into()).await
    });
    assert!(holds(&chunk.unwrap(), &bytes));
}

#[derive(Clone, Debug)]
enum Step {
    /// Begins a read for this tenant or for none, and polls it once.
    Begin(Option<usize>, Range<u64>),
    Poll(Index),
    Finish(Index),
    Drop(Index),
    /// Lets the runtime take this many turns.
    Run(usize),
}

fn step() -> impl Strategy<Value = Step> {
    // Few ranges, so that reads often want the same one.
    let lengths = select(&[0, 100, WINDOW / 4, WINDOW / 2, WINDOW, 2 * WINDOW][..]);
    let range = (0..3_u64, lengths).prop_map(|(at, len)| at * WINDOW..at * WINDOW + len);
    let tenant = select(&[None, None, Some(0), Some(1), Some(2)][..]);
    prop_oneof![
        5 => (tenant, range).prop_map(|(tenant, range)| Step::Begin(tenant, range)),
        1 => any::<Index>().prop_map(Step::Poll),
        1 => any::<Index>().prop_map(Step::Finish),
        2 => any::<Index>().prop_map(Step::Drop),
        1 => (1..4_usize).prop_map(Step::Run),
    ]
}

async fn play(plain: AsyncReader, steps: Vec<Step>, source: &Source, bytes: &[u8]) {
    let tenants = [0, 2 * WINDOW, MIB].map(|quota| plain.cached(&Tenant::new(quota).unwrap()));
    let begin = |tenant: Option<usize>, range: Range<u64>| {
        let expected = &bytes[range.start as usize..range.end as usize];
        let cached = tenant.map(|it| &tenants[it]);
        (read(&plain, cached, source, range), expected)
    };
    let whole_window = async || begin(None, 0..WINDOW).0.await.as_ptr();
    let (window, mut open) = (whole_window().await, Vec::new());
    for step in steps {
        let polled = match step {
            Step::Begin(tenant, range) => {
                open.push(begin(tenant, range));
                open.len() - 1
            }
            Step::Run(turns) => {
                for _ in 0..turns {
                    yield_now().await;
                }
                continue;
            }
            _ if open.is_empty() => continue,
            Step::Poll(which) => which.index(open.len()),
            Step::Finish(which) => {
                let (read, expected) = open.remove(which.index(open.len()));
                assert!(read.await == expected);
                continue;
            }
            Step::Drop(which) => {
                drop(open.remove(which.index(open.len())));
                continue;
            }
        };
        if let Poll::Ready(answer) = poll_once(&mut open[polled].0) {
            assert!(answer == open.remove(polled).1);
        }
    }
    // Each of these needs every grant of its budget, while the others are still stalled.
    let last = [None, Some(0), Some(1), Some(2)].map(|it| begin(it, 1..2 * WINDOW));
    for (read, expected) in last.into_iter().chain(open.into_iter().rev()) {
        assert!(read.await == expected);
    }
    // Once the kernel has answered the dropped reads, no page of the window is missing.
    while whole_window().await != window {}
}

#[test]
fn every_read_that_is_polled_ends_whatever_becomes_of_the_others_and_nothing_leaks() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let (source, bytes) = settled(&scratch, MIB);
    let descriptors = || fs::read_dir("/proc/self/fd").unwrap().count();
    for runtime in [one_thread(), workers()] {
        let before = descriptors();
        let outcome = TestRunner::new(seeded(60)).run(&vec(step(), 1..50), |steps| {
            let plain = reader(&runtime, WINDOW);
            finish(&runtime, async {
                play(plain, steps, &source, &bytes).await;
                while runtime.metrics().num_alive_tasks() > 0 || descriptors() > before {
                    yield_now().await;
                }
            });
            Ok(())
        });
        outcome.unwrap();
    }
}
