//! `pagestall read` on tables: partitioned folders, and more files than can be open at once.

use std::fs;
use std::os::unix::fs::symlink;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use pagestall_reader::Method;
use pagestall_testkit::commands::{assert_fails, json_of, read};
use pagestall_testkit::env;
use pagestall_testkit::files::{Scratch, files_in};
use pagestall_testkit::process::run;
use rustix::process::Resource;

use crate::common::{with_limit, write_batch};

/// One set of the files of table_samples.py.
pub fn tables(set: &str) -> Scratch {
    let scratch = Scratch::new();
    let script = include_str!("table_samples.py");
    run(env::python().args(["-c", script, set]).arg(scratch.path())).expect_code(0);
    scratch
}

fn ids(values: impl IntoIterator<Item = i64>) -> RecordBatch {
    let array: ArrayRef = Arc::new(Int64Array::from_iter_values(values));
    RecordBatch::try_from_iter([("id", array)]).unwrap()
}

#[test]
fn a_partitioned_folder_gives_each_row_once() {
    let tables = tables("partitioned");
    for writer in ["parquet", "ipc", "duckdb", "polars"] {
        let root = tables.join(writer);
        let folders = files_in(&root).into_iter().flat_map(|day| files_in(&day));
        let mut files = Vec::from_iter(folders.flat_map(|kind| files_in(&kind)));
        files.sort();
        let named = json_of(read(&files[0], "--columns id").args(&files[1..]));

        for clutter in [
            "_SUCCESS",
            "_metadata",
            "_delta_log/0.json",
            "_temporary/0/day=0/part-0",
            ".hive-staging/part-0",
            "day=0/.part-0.crc",
            "day=0/part-0.crc",
        ] {
            let path = root.join(clutter);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "not data").unwrap();
        }
        fs::write(root.join("day=0/000001_0"), "").unwrap();
        for (link, target) in [("day=1/loop", ".."), ("up", ".."), ("current", "day=2")] {
            symlink(target, root.join(link)).unwrap();
        }
        let moved = tables.join(format!("{writer}-elsewhere"));
        fs::rename(root.join("day=0"), &moved).unwrap();
        symlink(moved, root.join("day=0")).unwrap();

        let report = json_of(&mut read(&root, "--columns id"));
        assert_eq!(report.at("rows"), 600, "{writer}");
        assert_eq!(report.at("columns.id.sum"), 599 * 300);
        // It depends on the order of the files.
        assert_eq!(report.at("checksum"), named.at("checksum"));
        assert!(report.text("notes.0").contains("_delta_log"));

        let key = &mut read(&root, "--columns id,day");
        // Polars stores the keys in the files too.
        match writer {
            "polars" => assert_eq!(json_of(key).at("columns.day.sum"), 600),
            _ => assert_fails(key, 1, &[r#""day" is a partition key"#, "leave it out"]),
        }
    }
}

#[test]
fn every_reader_reads_more_files_than_the_hard_limit_allows() {
    let scratch = Scratch::new();
    for number in 0..100 {
        write_batch(&scratch.join(format!("{number:03}")), &ids([number; 2000]));
    }
    let mut files = files_in(scratch.path());
    files.sort();
    let unlimited = json_of(read(&files[0], "--raw").args(&files[1..]));
    for method in Method::ALL {
        let limited = |limit, flags: &str| {
            let flags = format!("{flags} --repeat 2 --reader {}", method.name());
            let mut command = read(&files[0], &flags);
            json_of(with_limit(
                command.args(&files[1..]),
                Resource::Nofile,
                limit,
            ))
        };
        let report = limited(64, "--threads 2");
        assert_eq!(report.at("columns.id.sum"), 2000 * 99 * 50, "{method:?}");
        assert!(
            report
                .at("fallbacks")
                .to_string()
                .contains("of 100 files stay open")
        );
        // Many threads, each with several requests under way.
        let report = limited(32, "--threads 40 --raw --request-size 4K");
        assert_eq!(
            report.at("checksum"),
            unlimited.at("checksum"),
            "{method:?}"
        );
    }
}

#[test]
fn a_sum_beyond_64_bits_is_exact() {
    let scratch = Scratch::new();
    let path = scratch.join("large");
    for values in [[i64::MAX, i64::MAX, 7], [i64::MIN, -1, 3]] {
        let values = values.repeat(101);
        write_batch(&path, &ids(values.clone()));
        let sum: i128 = values.into_iter().map(i128::from).sum();
        let report = json_of(&mut read(&path, ""));
        assert_eq!(report.text("columns.id.exact_sum"), sum.to_string());
        assert!((report.number("columns.id.sum") / sum as f64 - 1.0).abs() < 1e-15);
        let text = run(&mut read(&path, "")).expect_code(0).stdout;
        assert!(text.contains(&sum.to_string()), "{text}");
    }
}
