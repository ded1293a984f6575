//! Parquet by column, against what pyarrow says of the same tables.

use std::fs;

use pagestall_reader::parquet::ParquetFile;
use pagestall_reader::{Method, Options, Reader, Source};
use pagestall_testkit::commands::{assert_fails, json_of, read};
use pagestall_testkit::files::files_in;
use pagestall_testkit::json::Json;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::TestRunner;
use rustix::process::Resource;

use crate::common::{samples, seeded, with_limit};
use crate::tables::tables;

const ALL: &str = "name,unit price,wraps,small,id";

#[test]
fn every_writer_codec_and_reader_gives_pyarrows_sums() {
    let samples = samples();
    let expected = Json::parse(&fs::read_to_string(samples.join("numbers.json")).unwrap());
    let files = files_in(&samples.join("parquet"));
    assert_eq!(files.len(), 9);
    let methods = Method::ALL.iter().zip(files.iter().cycle());
    for (method, file) in methods {
        let report = json_of(read(file, "--reader").args([method.name(), "--columns", ALL]));
        assert_eq!(
            (report.at("columns"), report.at("rows")),
            (&expected.0, &70_000.into()),
            "{file:?}"
        );
        let order = report.at("columns").as_object().unwrap().keys();
        assert!(order.eq(ALL.split(',')));
    }
}

#[test]
fn damage_gives_an_error_or_rows_and_never_a_crash() {
    let samples = samples();
    let (path, whole) = (
        samples.join("damaged"),
        fs::read(samples.join("other/parquet")).unwrap(),
    );
    let reader = std::cell::RefCell::new(Reader::new(Method::Pread, &Options::default()).unwrap());
    let errors = std::cell::Cell::new(0);
    let damage = proptest::collection::vec((any::<Index>(), any::<u8>()), 1..4);
    let outcome = TestRunner::new(seeded(1500)).run(&damage, |damage| {
        let mut bytes = whole.clone();
        damage
            .iter()
            .for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
        fs::write(&path, bytes).unwrap();
        let reader = &mut reader.borrow_mut();
        let file = ParquetFile::open(reader, &Source::open(&path).unwrap(), None);
        if let Err(error) = file.and_then(|file| file.read(reader).try_for_each(|it| it.map(drop)))
        {
            prop_assert!(error.to_string().contains("damaged"));
            errors.set(errors.get() + 1);
        }
        Ok(())
    });
    outcome.unwrap();
    assert!(errors.get() > 300);
}

#[test]
fn what_expands_hugely_is_read_in_bounded_memory() {
    let tables = tables("expanding");
    let files = files_in(tables.path());
    assert_eq!(files.len(), 9);
    for file in files {
        let rows = file.to_str().unwrap().rsplit('-').next().unwrap();
        let rows: u64 = rows.parse().unwrap();
        // The whole column takes 200 MB or more.
        let mut command = read(&file, "--columns v,id --threads 1 --window 1M");
        let report = json_of(with_limit(&mut command, Resource::Data, 160 << 20));
        assert_eq!(report.at("rows"), rows, "{file:?}");
        assert_eq!(
            report.at("columns.id.sum"),
            rows * (rows - 1) / 2,
            "{file:?}"
        );
    }
}

#[test]
fn a_flipped_bit_in_a_page_with_a_checksum_is_an_error() {
    const VALUE: u64 = 0x1122_3344_5566_7788;
    let tables = tables("checksums");
    let files = files_in(tables.path());
    assert_eq!(files.len(), 4);
    for file in files {
        let sound = json_of(&mut read(&file, "--columns v"));
        assert_eq!(sound.at("columns.v.sum"), VALUE + 3);
        let mut bytes = fs::read(&file).unwrap();
        let at = bytes.windows(8).position(|it| it == VALUE.to_le_bytes());
        bytes[at.unwrap()] ^= 1;
        fs::write(&file, bytes).unwrap();
        let words = [r#"is corrupt: in column "v""#, "checksum"];
        assert_fails(&mut read(&file, "--columns id,v"), 1, &words);
    }
}

#[test]
fn a_valid_file_is_never_called_corrupt() {
    let tables = tables("unusual");
    let files = files_in(&tables.join("readable"));
    assert_eq!(files.len(), 12);
    for file in files {
        let report = json_of(&mut read(&file, "--columns v,id"));
        assert_eq!(report.at("columns.id.sum"), 255 * 128, "{file:?}");
        assert_eq!(report.at("columns.v.nulls"), 1, "{file:?}");
    }
    for (name, cause) in [
        ("int128", "holds 128-bit integers"),
        ("int128-nested", "holds 128-bit integers"),
        ("encrypted", "is encrypted"),
        ("lzo", "is compressed with LZO"),
    ] {
        let file = tables.join("refused").join(name);
        let report = json_of(&mut read(&file, "--columns id"));
        assert_eq!(report.at("columns.id.sum"), 255 * 128, "{name}");
        let words = format!(r#"has a column "v" that {cause}"#);
        assert_fails(&mut read(&file, "--columns id,v"), 1, &[&words]);
    }
}
