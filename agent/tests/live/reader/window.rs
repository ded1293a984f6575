//! An Arrow file whose one batch is larger than the reader's window.

use arrow_select::concat::concat_batches;
use pagestall_reader::ipc::ArrowFile;
use pagestall_reader::{Method, Reader, Source};
use pagestall_testkit::files::Scratch;
use pagestall_testkit::{MIB, serial};

use crate::common::{decode, options, wide_batch, write_batch};

#[test]
fn one_large_batch_is_read_in_slices_that_fit_the_window() {
    let _turn = serial();
    let (scratch, batch) = (Scratch::new(), wide_batch(300_001));
    let path = scratch.join("large");
    write_batch(&path, &batch);
    let mut options = options();
    options.window = 3 * MIB as usize;
    let mut reader = Reader::new(Method::Uring, &options).unwrap();
    let file = ArrowFile::open(&mut reader, &Source::open(&path).unwrap(), None).unwrap();
    assert!(file.read(&mut reader).all(|slice| slice.is_ok()));
    assert_eq!(reader.fallbacks(), [""; 0]);
    let slices = decode(&mut reader, &path, None).unwrap();
    assert!(slices.len() > 8);
    assert!(concat_batches(file.schema(), &slices).unwrap() == batch);
}
