//! Parquet by column, against what pyarrow says of the same tables.

use std::fs;

use pagestall::reader::parquet::ParquetFile;
use pagestall::reader::{Method, Options, Reader, Source};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::TestRunner;

use crate::ab::{ab, result};
use crate::ipc::{files_in, samples};
use crate::read::{assert_fails, command, report};
use crate::reader::seeded;
use crate::support::{json::Json, serial};

const ALL: &str = "name,unit price,wraps,small,id";

#[test]
fn every_writer_codec_and_reader_gives_pyarrows_sums() {
    let (_turn, samples) = (serial(), samples());
    let expected = Json::parse(&fs::read_to_string(samples.join("numbers.json")).unwrap());
    let files = files_in(&samples.join("parquet"));
    assert_eq!(files.len(), 9);
    let methods = Method::ALL.iter().zip(files.iter().cycle());
    for (method, file) in methods {
        let report = report(command(file, "--reader").args([method.name(), "--columns", ALL]));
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
fn only_the_chosen_columns_are_read_also_by_ab() {
    let (_turn, samples) = (serial(), samples());
    let file = samples.join("parquet/none");
    let sizes = Json::parse(&fs::read_to_string(samples.join("parquet.json")).unwrap());
    assert_eq!(
        report(&mut command(&file, "--columns small")).at("bytes"),
        sizes.at("small")
    );
    let flags =
        "--columns id --scenarios cold --readers mmap,uring-cached --repeats 1 --no-attribution";
    let report = report(ab(&samples, flags).arg(&file));
    assert_eq!(
        result(&report, "cold", "uring-cached").at("bytes"),
        sizes.at("id")
    );
    assert_fails(
        &mut command(&file, "--columns Name"),
        1,
        &[r#"did you mean "name""#],
    );
    let bytes = fs::read(&file).unwrap();
    fs::write(&file, &bytes[..bytes.len() - 1]).unwrap();
    assert_fails(
        &mut command(&file, "--columns id"),
        1,
        &["Parquet", "cut short"],
    );
}

#[test]
fn damage_gives_an_error_or_rows_and_never_a_crash() {
    let (_turn, samples) = (serial(), samples());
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
