//! Arrow files through the library, against arrow's own reader.

use std::fs::{self, File};
use std::path::Path;

use arrow_ipc::reader::FileReader;
use arrow_ipc::writer::FileWriter;
use pagestall_reader::ipc::{ArrowFile, Problem};
use pagestall_reader::{Method, Reader, Source};
use pagestall_testkit::files::{Scratch, files_in};

use crate::common::{decode, options, samples, wide_batch, write_batch};

fn every_reader() -> Vec<Reader> {
    let new = |method: &Method| Reader::new(*method, &options()).unwrap();
    Method::ALL.iter().map(new).collect()
}

/// Whole, each column alone, and all columns backwards.
fn assert_decodes_as_arrow_does(readers: &mut [Reader], path: &Path) {
    let theirs = FileReader::try_new(File::open(path).unwrap(), None).unwrap();
    let schema = theirs.schema();
    let expected: Vec<_> = theirs.map(Result::unwrap).collect();
    for reader in &mut *readers {
        assert!(decode(reader, path, None).unwrap() == expected, "{path:?}");
    }
    let names: Vec<_> = schema.fields().iter().map(|f| f.name().as_str()).collect();
    let backwards: Vec<_> = names.iter().rev().copied().collect();
    for (turn, chosen) in names.chunks(1).chain([&backwards[..]]).enumerate() {
        let mut indices = Vec::new();
        for name in chosen {
            let same = (0..names.len()).filter(|at| names[*at] == *name && !indices.contains(at));
            indices.extend(same.collect::<Vec<_>>());
        }
        let projected = expected.iter().map(|it| it.project(&indices).unwrap());
        let ours = decode(&mut readers[turn % readers.len()], path, Some(chosen));
        assert!(
            ours.unwrap().into_iter().eq(projected),
            "{path:?} {chosen:?}"
        );
    }
}

#[test]
#[ignore = "needs outside data: cargo xtask test corpus"]
fn the_integration_corpus_decodes_as_arrow_decodes_it() {
    let corpus = std::env::var_os("PAGESTALL_ARROW_TESTING").expect("the corpus is named");
    let (mut readers, mut decoded) = (every_reader(), 0);
    for directory in files_in(Path::new(&corpus)) {
        for path in files_in(&directory) {
            if path.extension().is_none_or(|it| it != "arrow_file") {
                continue;
            } else if directory.to_string_lossy().ends_with("bigendian") {
                let error = decode(&mut readers[0], &path, None).unwrap_err();
                assert!(matches!(error.problem(), Problem::BigEndian), "{error}");
            } else {
                assert_decodes_as_arrow_does(&mut readers, &path);
                decoded += 1;
            }
        }
    }
    assert!(decoded > 50, "only {decoded} files in {corpus:?}");
}

#[test]
fn files_of_pyarrow_and_polars_decode_as_arrow_decodes_them() {
    let (samples, mut readers) = (samples(), every_reader());
    let files = files_in(&samples.join("good"));
    assert_eq!(files.len(), 11);
    for path in files {
        assert_decodes_as_arrow_does(&mut readers, &path);
    }
}

#[test]
fn values_stay_where_they_were_read() {
    let scratch = Scratch::new();
    let path = scratch.join("small");
    write_batch(&path, &wide_batch(1001));
    let source = Source::open(path).unwrap();
    for mut reader in every_reader() {
        let file = ArrowFile::open(&mut reader, &source, Some(&["c3"])).unwrap();
        let chunk = reader
            .read(&source, [file.request(0)])
            .next()
            .unwrap()
            .unwrap();
        let read_to = chunk.parts().last().unwrap().1.as_ptr();
        let batch = file.decode(0, chunk).unwrap();
        assert_eq!(batch.column(0).to_data().buffers()[0].as_ptr(), read_to);
    }
}

#[test]
fn small_batches_share_their_reads() {
    let (scratch, batch) = (Scratch::new(), wide_batch(10));
    let path = scratch.join("small");
    let mut writer = FileWriter::try_new(File::create(&path).unwrap(), &batch.schema()).unwrap();
    (0..5000).for_each(|_| writer.write(&batch).unwrap());
    writer.finish().unwrap();
    for mut reader in every_reader() {
        assert!(decode(&mut reader, &path, None).unwrap() == vec![batch.clone(); 5000]);
    }
    // Once for the headers and once for the data, each in reads of half a megabyte.
    let calls = || pagestall_testkit::cgroup::counter("/proc/thread-self/io", "syscr:");
    let (mut reader, before) = (
        Reader::new(Method::PreadDirect, &options()).unwrap(),
        calls(),
    );
    decode(&mut reader, &path, Some(&["c1"])).unwrap();
    let most = 2.0 * (path.metadata().unwrap().len() >> 19) as f64 + 20.0;
    assert!(calls() - before <= most, "{} reads", calls() - before);
}

#[test]
fn a_dictionary_may_be_extended_but_not_replaced() {
    let samples = samples();
    let path = samples.join("good/deltas");
    let mut bytes = fs::read(&path).unwrap();
    let end = bytes.len() - 10;
    let length = u32::from_le_bytes(*bytes[end..].first_chunk().unwrap()) as usize;
    let footer = arrow_ipc::root_as_footer(&bytes[end - length..end]).unwrap();
    let start = footer.dictionaries().unwrap().get(2).offset() as usize + 8;
    let message = arrow_ipc::root_as_message(&bytes[start..]).unwrap();
    let table = message.header_as_dictionary_batch().unwrap()._tab;
    let is_delta = start
        + table.loc()
        + usize::from(table.vtable().get(arrow_ipc::DictionaryBatch::VT_ISDELTA));
    assert_eq!(std::mem::replace(&mut bytes[is_delta], 0), 1);
    fs::write(&path, bytes).unwrap();
    let error = decode(&mut every_reader()[0], &path, None).unwrap_err();
    assert!(
        error.to_string().contains("a dictionary is replaced"),
        "{error}"
    );
}
