//! Parquet by column, against what pyarrow says of the same tables.

use std::fs;

use pagestall_reader::parquet::ParquetFile;
use pagestall_reader::{Method, Options, Reader, Source};
use pagestall_testkit::commands::{json_of, read};
use pagestall_testkit::files::files_in;
use pagestall_testkit::json::Json;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::TestRunner;

use crate::common::{samples, seeded};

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
