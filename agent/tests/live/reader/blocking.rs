//! The library's readers, against the bytes that were written.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use pagestall_reader::{Advice, Chunk, Error, Method, Options, Reader, Source};
use pagestall_testkit::files::{Scratch, cached_bytes, pattern};
use pagestall_testkit::{MIB, serial};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::common::{blocks, holds, options, patterned, seeded};

/// Favours the edges of the file and of blocks.
fn offset(len: u64) -> impl Strategy<Value = u64> + Clone {
    let near_block = (0..=len / 512, 0..3_u64).prop_map(|(n, d)| (n * 512 + d).saturating_sub(1));
    prop_oneof![Just(0), Just(len), 0..=len, near_block].prop_map(move |at| at.min(len))
}

fn range(len: u64) -> impl Strategy<Value = Range<u64>> + Clone {
    prop_oneof![
        (offset(len), offset(len)).prop_map(|(a, b)| a.min(b)..a.max(b)),
        (offset(len), 0..3_u64).prop_map(move |(at, n)| at..len.min(at + n)),
        (offset(len), 0..9000_u64).prop_map(move |(at, n)| at..len.min(at + n)),
    ]
}

type Ranges = Vec<Range<u64>>;

/// A file's length, the parts of it that are not holes, and requests.
fn case() -> impl Strategy<Value = (u64, Ranges, Vec<Ranges>)> {
    let edges = select(&[0, 1, 511, 512, 4095, 4096, 4097][..]);
    prop_oneof![edges, 0..400_000_u64].prop_flat_map(|len| {
        let whole = Just(Vec::from_iter(Some(0..len)));
        let written = prop_oneof![whole, vec(range(len), 0..4)];
        (Just(len), written, vec(vec(range(len), 0..6), 0..8))
    })
}

fn any_options() -> impl Strategy<Value = Options> {
    let sizes = (1..200_usize, 1..20_usize, select(&[0, 100, 16384][..]));
    let rest = (1..40_usize, any::<bool>(), select(Advice::ALL));
    (sizes, rest).prop_map(
        |((window, read_size, max_gap), (depth, buffered, advice))| {
            let mut options = options();
            (options.window, options.read_size) = (window * 4096, read_size * 4096);
            (options.max_gap, options.depth) = (max_gap, depth);
            (options.buffered, options.advice) = (buffered, advice);
            options
        },
    )
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn every_reader_returns_the_wanted_bytes(
        (len, written, requests) in case(),
        options in any_options(),
    ) {
        let scratch = Scratch::new();
        let path = scratch.join("data");
        let file = File::create(&path).unwrap();
        file.set_len(len).unwrap();
        let (all, mut expected) = (pattern(len), vec![0; len as usize]);
        for range in written {
            let part = range.start as usize..range.end as usize;
            expected[part.clone()].copy_from_slice(&all[part.clone()]);
            file.write_all_at(&all[part], range.start).unwrap();
        }
        let source = Source::open(&path).unwrap();
        for &method in Method::ALL {
            let mut reader = Reader::new(method, &options).unwrap();
            let asked = requests.iter().map(|ranges| ranges.iter().cloned().collect());
            let mut answered = Vec::new();
            for chunk in reader.read(&source, asked) {
                let chunk = chunk.unwrap();
                prop_assert!(holds(&chunk, &expected), "{method:?}: {chunk:?}");
                let ranges = chunk.parts().map(|(at, bytes)| at..at + bytes.len() as u64);
                answered.push(ranges.collect::<Vec<_>>());
            }
            prop_assert_eq!(&answered, &requests, "{:?}", method);
        }
    }
}

#[test]
fn a_file_that_shrinks_is_an_error() {
    let _turn = serial();
    let scratch = Scratch::new();
    let mut options = options();
    options.window = 256 << 10;
    for &method in Method::ALL {
        // The last cut stays within a page, where mmap gets no signal.
        for new_len in [0, MIB + 100, 2 * MIB - 1] {
            let (source, _) = patterned(&scratch, 2 * MIB);
            let mut reader = Reader::new(method, &options).unwrap();
            let mut chunks = reader.read(&source, blocks(&source, 64 << 10));
            chunks.next().unwrap().unwrap();
            let file = File::options().write(true).open(source.path()).unwrap();
            file.set_len(new_len).unwrap();
            let touch = |chunk: Chunk| chunk.parts().map(|(_, bytes)| bytes.to_vec()).collect();
            let end = chunks.try_for_each(|chunk| {
                chunk
                    .map(touch)
                    .map(std::hint::black_box::<Vec<_>>)
                    .map(drop)
            });
            assert!(
                matches!(end, Err(Error::Shrank { .. })),
                "{method:?}, {new_len}: {end:?}"
            );
            assert!(chunks.next().is_none());
        }
    }
}

#[test]
fn a_reader_is_as_good_as_new_after_a_read_was_given_up() {
    let _turn = serial();
    let scratch = Scratch::new();
    let (source, bytes) = patterned(&scratch, 4 * MIB);
    let mut options = options();
    options.window = 1 << 20;
    let ways: [fn(&mut Reader, &Source); 4] = [
        |reader, source| drop(reader.read(source, blocks(source, 64 << 10)).next()),
        |reader, source| {
            let mut chunks = reader.read(source, blocks(source, 64 << 10));
            chunks.next();
            std::mem::forget(chunks);
        },
        |reader, source| {
            let mut chunks = reader.read(source, blocks(source, 64 << 10));
            let consume = move || {
                chunks
                    .next()
                    .map(|_| std::panic::resume_unwind(Box::new(())))
            };
            catch_unwind(AssertUnwindSafe(consume)).unwrap_err();
        },
        |reader, source| {
            let requests = blocks(source, 64 << 10)
                .take(5)
                .chain([(0..u64::MAX).into()]);
            let error = reader.read(source, requests).find_map(Result::err);
            assert!(matches!(error, Some(Error::OutOfRange { .. })));
        },
    ];
    for &method in Method::ALL {
        let mut reader = Reader::new(method, &options).unwrap();
        for give_up in ways {
            give_up(&mut reader, &source);
            // Each of these takes the whole window, so none of it may have been lost.
            let chunks = reader.read(&source, blocks(&source, MIB));
            let right = chunks.filter(|chunk| holds(chunk.as_ref().unwrap(), &bytes));
            assert_eq!(right.count(), 4, "{method:?}");
            assert_eq!(reader.fallbacks(), [""; 0], "{method:?}");
        }
    }
}

#[test]
fn kept_chunks_outlive_the_window_and_the_reader() {
    let _turn = serial();
    let scratch = Scratch::new();
    let (source, bytes) = patterned(&scratch, MIB);
    let mut options = options();
    options.window = 128 << 10;
    for method in [Method::Uring, Method::UringTokio, Method::Pread] {
        let mut reader = Reader::new(method, &options).unwrap();
        let kept: Vec<_> = reader.read(&source, blocks(&source, 32 << 10)).collect();
        assert!(reader.fallbacks()[0].contains("fill the window"));
        drop(reader);
        assert_eq!(kept.len(), 32);
        assert!(kept.into_iter().all(|chunk| holds(&chunk.unwrap(), &bytes)));
    }
}

#[test]
fn direct_readers_leave_the_cache_alone() {
    let _turn = serial();
    let scratch = Scratch::new();
    for &method in Method::ALL {
        let (source, bytes) = patterned(&scratch, 2 * MIB);
        let mut reader = Reader::new(method, &options()).unwrap();
        let mut chunks = reader.read(&source, blocks(&source, 100_001));
        assert!(chunks.all(|chunk| holds(&chunk.unwrap(), &bytes)));
        let expected = if options().is_direct(method) {
            0
        } else {
            2 * MIB
        };
        assert_eq!(cached_bytes(source.path()), expected as f64, "{method:?}");
    }
}

#[test]
fn mmap_has_to_be_allowed() {
    let _turn = serial();
    let refused = Reader::new(Method::Mmap, &Options::default());
    assert!(matches!(refused, Err(Error::InvalidOption(_))));
}
