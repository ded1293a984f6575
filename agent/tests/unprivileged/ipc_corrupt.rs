//! Damaged Arrow files give an error: no panic, and no allocation of the size that they claim.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::{Cell, RefCell};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use arrow_ipc::{Endianness, Footer, FooterArgs, Schema, SchemaArgs};
use pagestall_reader::ipc::{Error, Problem};
use pagestall_reader::{Method, Options, Reader};
use pagestall_testkit::files::{Scratch, files_in};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::TestRunner;

use crate::common::{decode, samples, seeded};

thread_local!(static LARGEST: Cell<usize> = const { Cell::new(0) });

/// Notes each thread's largest allocation.
struct Watchful;

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Watchful {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Watchful = Watchful;

/// The limit on metadata, which is also the most that arrow reserves on a buffer's word.
const MOST: usize = 64 << 20;

fn failure(path: &Path, bytes: &[u8]) -> Error {
    fs::write(path, bytes).unwrap();
    let mut reader = Reader::new(Method::Pread, &Options::default()).unwrap();
    let error = decode(&mut reader, path, None).unwrap_err();
    assert!(
        error.to_string().contains(path.to_str().unwrap()),
        "{error}"
    );
    error
}

#[test]
fn no_damage_panics_or_allocates_without_bound() {
    let samples = samples();
    let reader = RefCell::new(Reader::new(Method::Pread, &Options::default()).unwrap());
    let edges = [
        -1,
        i64::MIN,
        i64::MAX,
        1 << 31,
        (1 << 32) - 1,
        1 << 32,
        1 << 40,
    ];
    let value = prop_oneof![select(edges.to_vec()), 0..40_i64, 0..5000_i64, any::<i64>()];
    let damage = (any::<Index>(), select(&[1_usize, 2, 4, 8][..]), value);
    let cases = std::env::var("PROPTEST_CASES").map_or(3000, |cases| cases.parse().unwrap());

    for path in files_in(&samples.join("good")) {
        let original = fs::read(&path).unwrap();
        if original.len() > 100_000 {
            continue;
        }
        let (file, refused) = (
            File::options().write(true).open(&path).unwrap(),
            Cell::new(0),
        );
        let damages = proptest::collection::vec(damage.clone(), 1..4);
        let outcome = TestRunner::new(seeded(cases)).run(&damages, |damages| {
            file.write_all_at(&original, 0).unwrap();
            for (place, width, value) in damages {
                let at = place.index(original.len() / width) * width;
                file.write_all_at(&value.to_le_bytes()[..width], at as u64)
                    .unwrap();
            }
            LARGEST.set(0);
            if let Err(error) = decode(&mut reader.borrow_mut(), &path, None) {
                refused.set(refused.get() + 1);
                // What a caught panic turns into.
                prop_assert!(!error.to_string().contains("arrow cannot decode"));
            }
            prop_assert!(LARGEST.get() <= MOST, "allocated {}", LARGEST.get());
            Ok(())
        });
        assert_eq!(
            outcome.map_err(|error| error.to_string()),
            Ok(()),
            "{path:?}"
        );
        assert!(refused.get() > cases / 10, "{path:?} was hardly damaged");
    }
}

#[test]
fn each_kind_of_damage_is_named() {
    let samples = samples();
    let path = samples.join("damaged");
    let whole = fs::read(samples.join("good/numbers-feather")).unwrap();
    for len in [6, 8, 17, whole.len() / 2, whole.len() - 1] {
        let error = failure(&path, &whole[..len]);
        assert!(matches!(error.problem(), Problem::CutShort), "{error}");
    }
    let replaced = |at: usize, with: &[u8]| {
        let mut bytes = whole.clone();
        bytes[at..][..with.len()].copy_from_slice(with);
        failure(&path, &bytes).to_string()
    };
    let huge_footer = replaced(whole.len() - 10, &i32::MAX.to_le_bytes());
    assert!(huge_footer.contains("limit of 67108864"), "{huge_footer}");
    let short_footer = replaced(whole.len() - 10, &3_i32.to_le_bytes());
    assert!(
        short_footer.contains("is corrupt: bad footer"),
        "{short_footer}"
    );
    // A compressed buffer's length comes just before its LZ4 frame.
    let frame = whole
        .windows(4)
        .position(|it| it == [0x04, 0x22, 0x4d, 0x18]);
    let bomb = replaced(frame.unwrap() - 8, &(1_i64 << 40).to_le_bytes());
    assert!(bomb.contains("limit of 4294967296"), "{bomb}");
}

#[test]
fn big_endian_files_are_refused() {
    let mut builder = flatbuffers::FlatBufferBuilder::new();
    let schema = SchemaArgs {
        endianness: Endianness::Big,
        ..Default::default()
    };
    let footer = FooterArgs {
        schema: Some(Schema::create(&mut builder, &schema)),
        ..Default::default()
    };
    let footer = Footer::create(&mut builder, &footer);
    builder.finish_minimal(footer);
    let footer = builder.finished_data();
    let len = (footer.len() as u32).to_le_bytes();
    let bytes = [b"ARROW1\0\0", footer, &len, b"ARROW1"].concat();
    let error = failure(&Scratch::new().join("big"), &bytes).to_string();
    assert!(
        error.contains("big-endian") && error.contains("byte order"),
        "{error}"
    );
}
