//! `AsyncReader` on ordinary runtimes.

use std::task::{Context, Waker};

use pagestall_reader::{AsyncReader, Options};
use pagestall_testkit::files::Scratch;
use pagestall_testkit::{MIB, serial};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;

use crate::common::{blocks, finish, holds, one_thread, patterned};

fn reader(runtime: &Runtime, window: usize, buffered: bool) -> AsyncReader {
    let (mut options, _context) = (Options::default(), runtime.enter());
    (options.window, options.buffered, options.depth) = (window, buffered, 8);
    AsyncReader::new(&options).unwrap()
}

#[test]
fn far_more_tasks_than_fit_in_the_window_all_get_their_bytes() {
    let _turn = serial();
    let scratch = Scratch::new();
    let (source, bytes) = patterned(&scratch, 8 * MIB);
    let bytes = std::sync::Arc::new(bytes);
    let mut many = Builder::new_multi_thread();
    let many = many.worker_threads(4).enable_all().build().unwrap();
    for (runtime, is_single) in [(one_thread(), true), (many, false)] {
        for buffered in [false, true] {
            let (reader, mut tasks) = (reader(&runtime, 128 << 10, buffered), JoinSet::new());
            for request in blocks(&source, 8000) {
                let (reader, source, bytes) = (reader.clone(), source.clone(), bytes.clone());
                let read =
                    async move { holds(&reader.read(&source, request).await.unwrap(), &bytes) };
                tasks.spawn_on(read, runtime.handle());
            }
            assert!(
                finish(&runtime, tasks.join_all())
                    .into_iter()
                    .all(|right| right)
            );
            // Across threads, a task may be slow to drop its chunk.
            assert!(!is_single || reader.fallbacks().is_empty());
        }
    }
}

#[test]
fn cancelled_reads_give_their_memory_back_and_spoil_no_other() {
    let _turn = serial();
    let scratch = Scratch::new();
    let (source, bytes) = patterned(&scratch, 8 * MIB);
    let runtime = one_thread();
    let reader = reader(&runtime, 1 << 20, false);
    finish(&runtime, async {
        for round in 0..40 {
            let mut doomed = Box::pin(reader.read(&source, (7 * MIB..8 * MIB).into()));
            let mut context = Context::from_waker(Waker::noop());
            assert!(doomed.as_mut().poll(&mut context).is_pending());
            // None, and it is not submitted yet; some, and the device has it.
            for _ in 0..round % 3 {
                tokio::task::yield_now().await;
            }
            drop(doomed);
            let chunk = reader.read(&source, (0..MIB).into()).await.unwrap();
            assert!(holds(&chunk, &bytes));
        }
    });
    assert_eq!(reader.fallbacks(), [""; 0]);
}

#[test]
fn a_forgotten_read_holds_nothing_up() {
    let _turn = serial();
    let scratch = Scratch::new();
    let (source, bytes) = patterned(&scratch, 2 * MIB);
    let runtime = one_thread();
    let reader = reader(&runtime, 1 << 20, false);
    let mut forgotten = Box::pin(reader.read(&source, (MIB..2 * MIB).into()));
    let mut context = Context::from_waker(Waker::noop());
    assert!(forgotten.as_mut().poll(&mut context).is_pending());
    std::mem::forget(forgotten);
    let chunk = finish(&runtime, reader.read(&source, (0..MIB).into()));
    assert!(holds(&chunk.unwrap(), &bytes));
}

#[test]
fn without_its_runtime_a_reader_fails_instead_of_hanging() {
    let _turn = serial();
    let scratch = Scratch::new();
    let (source, _) = patterned(&scratch, MIB);
    assert!(AsyncReader::new(&Options::default()).is_err());
    let reader = reader(&one_thread(), 1 << 20, false);
    let error = finish(&one_thread(), reader.read(&source, (0..MIB).into())).unwrap_err();
    assert!(error.to_string().contains("shut down"), "{error}");
}
