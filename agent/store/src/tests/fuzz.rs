//! Real files, corrupted at random but with valid checksums, go through the parser, the rules and
//! each view.
//!
//! `PROPTEST_CASES` makes a longer run, and `PROPTEST_RNG_SEED` another one.

use std::ops::Range;
use std::sync::LazyLock;

use minicbor::Decoder;
use minicbor::data::Type;
use pagestall_view::summary::Side;
use pagestall_view::{flame, folded, html, json, text};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;

pub fn samples() -> impl Iterator<Item = Vec<u8>> {
    let names = [
        "released/format-1",
        "page-cache/neighbour",
        "waits/quota",
        "page-cache/sparse-scan",
        "guests/guest-equals",
        "views/hooks-off",
        "curves/curve-loop",
    ];
    let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/saved");
    (names.into_iter())
        .map(move |name| std::fs::read(format!("{directory}/{name}.pagestall")).unwrap())
}

type Unpacked = Vec<(Header, Vec<u8>)>;

/// In files this short, each record is a stream by itself.
static FILES: LazyLock<Vec<Unpacked>> = LazyLock::new(|| {
    let unpack = |file: Vec<u8>| {
        let record = |(header, place): (Header, Range<usize>)| {
            let mut unpacked = vec![0; header.unpacked_bytes as usize];
            let mut stream = zstd::Decoder::new(&file[place][HEADER_BYTES..]).unwrap();
            std::io::Read::read_exact(&mut stream, &mut unpacked).unwrap();
            (header, unpacked)
        };
        layout(&file)
            .into_iter()
            .filter(|it| it.0.begins_stream)
            .map(record)
            .collect()
    };
    samples().map(unpack).collect()
});

/// Where each value of `wanted` type lies, as far as the bytes are CBOR.
fn places(cbor: &[u8], wanted: &[Type]) -> Vec<Range<usize>> {
    let (mut decoder, mut places) = (Decoder::new(cbor), Vec::new());
    while let (start, Ok(found)) = (decoder.position(), decoder.datatype()) {
        let passed = match found {
            Type::Map => decoder.map().is_ok(),
            Type::Array => decoder.array().is_ok(),
            _ => decoder.skip().is_ok(),
        };
        if !passed {
            break;
        }
        places.extend(wanted.contains(&found).then(|| start..decoder.position()));
    }
    places
}

#[derive(Clone, Debug)]
enum Change {
    /// In place of a value of one of these types.
    Value(&'static [Type], Vec<u8>),
    /// One key under the name of another.
    Key(Index),
    Bytes(usize, Vec<u8>),
    Header(u8, u32, u64),
}

fn encoded(value: impl Stored) -> Vec<u8> {
    let mut output = Output::new(Vec::new());
    value.put(&mut output);
    output.into_writer()
}

fn change() -> impl Strategy<Value = Change> {
    const NUMBERS: &[Type] = &[
        Type::U8,
        Type::U16,
        Type::U32,
        Type::U64,
        Type::I32,
        Type::I64,
    ];
    let number = || {
        prop_oneof![
            Just(0),
            (0..64_u32, 0..2_u64).prop_map(|(bit, less)| (1 << bit) - less),
            Just(u64::MAX)
        ]
    };
    let bytes = || prop::collection::vec(any::<u8>(), 0..12);
    let real = prop::sample::select(&[f64::NAN, f64::INFINITY, -1.0, 0.0, f64::MAX]);
    prop_oneof![
        12 => number().prop_map(|it| Change::Value(NUMBERS, encoded(it))),
        1 => any::<i64>().prop_map(|it| Change::Value(NUMBERS, encoded(it))),
        1 => real.prop_map(|it| Change::Value(&[Type::F64], encoded(it))),
        2 => (bytes(), 0..200_usize).prop_map(|(it, times)| Change::Value(&[Type::Bytes], encoded(Name::new(it.repeat(times))))),
        1 => Just(Change::Value(&[Type::String], encoded("\x1b[2J\n\u{202e}`".to_owned()))),
        4 => any::<Index>().prop_map(Change::Key),
        1 => (0..9_usize, bytes()).prop_map(|(length, it)| Change::Bytes(length, it)),
        1 => (0..7_u8, 0..9_u32, number()).prop_map(|(kind, sequence, ns)| Change::Header(kind, sequence, ns)),
    ]
}

fn apply((header, cbor): &mut (Header, Vec<u8>), at: Index, change: Change) {
    let pick = |index: Index, types| {
        Some(places(cbor, types))
            .filter(|it| !it.is_empty())
            .map(|it| index.get(&it).clone())
    };
    let edit = match change {
        Change::Value(types, value) => pick(at, types).zip(Some(value)),
        Change::Key(other) => {
            pick(at, &[Type::String]).zip(pick(other, &[Type::String]).map(|it| cbor[it].to_vec()))
        }
        Change::Bytes(length, bytes) => {
            let start = at.index(cbor.len() + 1);
            Some((start..cbor.len().min(start + length), bytes))
        }
        Change::Header(kind, sequence, ns) => {
            (header.kind, header.sequence) = (kind, sequence);
            header.moment = Moment::default().after(ns);
            None
        }
    };
    if let Some((place, bytes)) = edit {
        cbor.splice(place, bytes);
    }
}

fn config() -> ProptestConfig {
    let config = ProptestConfig::default();
    ProptestConfig {
        rng_seed: match config.rng_seed {
            RngSeed::Random => RngSeed::Fixed(10),
            given => given,
        },
        failure_persistence: None,
        ..config
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn no_file_panics_or_drives_a_terminal(
        file: Index,
        changes in prop::collection::vec((any::<Index>(), any::<Index>(), change()), 1..24),
    ) {
        let mut records = file.get(&FILES).clone();
        for (which, at, change) in changes {
            apply(which.get_mut(&mut records), at, change);
        }
        let file = Vec::from_iter(records.iter().flat_map(|(header, cbor)| record(*header, cbor)));
        if let Ok(period) = open(&file) {
            let summary = Summary::of(&period);
            let mut json = Vec::new();
            json::write(&json::Report(&summary), &mut json).unwrap();
            let mut views = vec![text::render(&summary), String::from_utf8(json).unwrap(), html::render(&summary).unwrap()];
            views.extend(summary.stacks.iter().flat_map(|it| [flame::render(it, Side::OnCpu, ""), flame::render(it, Side::OffCpu, ""), folded::render(&it.fold(Side::OffCpu))]));
            for view in views {
                prop_assert!(!view.contains(|c| c != '\n' && Name::is_unsafe(c)));
            }
        }
    }
}
