//! The library of 59fa8d8, item by item. It is the compiler that checks this. `Store` is behind a
//! feature that the agent lacks, and so is listed in `agent/datafusion/tests/store.rs`.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::fs::Metadata;
use std::hash::Hash;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use pagestall_reader::ipc::{self, ArrowFile, Problem, RecordBatch, SchemaRef};
use pagestall_reader::parquet::ParquetFile;
use pagestall_reader::{
    Advice, AsyncReader, Bytes, Cache, CachedReader, Chunk, Chunks, Error, Method, Options, Reader,
    Request, Source, Stats, Tenant, Writer,
};

type Read<T> = Result<T, Error>;
type Decoded<T> = Result<T, ipc::Error>;
type Columns<'a> = Option<&'a [&'a str]>;

const _: fn(Method, &Options) -> Read<Reader> = Reader::new;
const _: fn(Method, &Options, usize) -> Read<Vec<Reader>> = Reader::for_threads;
const _: fn(&Reader) -> Vec<String> = Reader::fallbacks;
const _: fn(&Options) -> Read<AsyncReader> = AsyncReader::new;
const _: fn(&AsyncReader) -> Vec<String> = AsyncReader::fallbacks;
const _: fn(PathBuf) -> Read<Source> = Source::open;
const _: fn(&Source) -> &Path = Source::path;
const _: fn(&Source) -> u64 = Source::size;
const _: unsafe fn(&mut Options) = Options::allow_mmap;
const _: fn(&Options, Method) -> bool = Options::is_direct;
const _: fn(Range<u64>) -> Request = Request::from;
const _: fn(Vec<Range<u64>>) -> Request = Request::from_iter;
const _: fn(&mut Reader, &Source) -> Decoded<bool> = ArrowFile::recognises;
const _: fn(&mut Reader, &Source, Columns) -> Decoded<ArrowFile> = ArrowFile::open;
const _: fn(&ArrowFile) -> &SchemaRef = ArrowFile::schema;
const _: fn(&ArrowFile) -> usize = ArrowFile::batch_count;
const _: fn(&ArrowFile, usize) -> Request = ArrowFile::request;
const _: fn(&ArrowFile, usize, Chunk) -> Decoded<RecordBatch> = ArrowFile::decode;
const _: fn(&ArrowFile) -> &[Request] = ArrowFile::dictionary_requests;
const _: fn(&ipc::Error) -> &Path = ipc::Error::path;
const _: fn(&ipc::Error) -> &Problem = ipc::Error::problem;
const _: fn(Error) -> Problem = Problem::from;
const _: fn(ipc::arrow_array::RecordBatch) -> ipc::arrow_schema::SchemaRef = |it| it.schema();
const _: fn(&mut Reader, &Source) -> Decoded<Option<&'static str>> = ArrowFile::look_alike;
const _: fn() = ipc::silence_decoder_panics;
const _: fn(&mut Reader, &Source) -> Decoded<bool> = ParquetFile::recognises;
const _: fn(&mut Reader, &Source, Columns) -> Decoded<ParquetFile> = ParquetFile::open;
const _: fn(&ParquetFile) -> &SchemaRef = ParquetFile::schema;
const _: fn(&ParquetFile) -> usize = ParquetFile::row_group_count;
const _: fn(&ParquetFile, usize) -> Request = ParquetFile::request;
const _: fn(Chunk) -> Vec<Bytes> = Chunk::into_bytes;
const _: fn(&Tenant, &Options, usize) -> Read<Vec<Reader>> = Reader::cached;
const _: fn(&Options) -> Read<AsyncReader> = AsyncReader::or_pread;
const _: fn(&AsyncReader, &Tenant) -> CachedReader = AsyncReader::cached;
const _: fn(&CachedReader) -> &Tenant = CachedReader::tenant;
const _: fn(&CachedReader) -> Vec<String> = CachedReader::fallbacks;
const _: fn() -> Cache = Cache::default;
const _: fn(&Cache, &str, u64) -> Read<Tenant> = Cache::add;
const _: fn(&Cache, &str) -> Option<Tenant> = Cache::tenant;
const _: fn(&Cache, &str) -> Option<Tenant> = Cache::remove;
const _: fn(&Cache) -> BTreeMap<String, Stats> = Cache::stats;
const _: fn(u64) -> Read<Tenant> = Tenant::new;
const _: fn(&Tenant) -> Stats = Tenant::stats;
const _: fn(PathBuf) -> Read<Writer> = Writer::create;
const _: fn(&mut Writer, &[u8]) -> Read<()> = Writer::append;
const _: fn(Writer) -> Read<Metadata> = Writer::finish;
const _: fn(Writer) -> Read<Metadata> = Writer::finish_new;
const _: fn(&Writer) -> Vec<String> = Writer::fallbacks;

const _: fn(Stats) -> [u64; 5] = |it| {
    [
        it.hits,
        it.misses,
        it.disk_bytes,
        it.resident_bytes,
        it.quota_bytes,
    ]
};

const _: fn(&mut Reader, &CachedReader, &Source, &ParquetFile, Chunk) =
    |reader, cached, source, file, chunk| {
        fn future<T>(_: impl Future<Output = Read<T>> + Send) {}
        let _: Option<Decoded<RecordBatch>> = file.read(reader).next();
        let _: Option<Decoded<RecordBatch>> = file.decode(0, chunk).next();
        future::<Chunk>(cached.read(source, Request::default()));
        future::<Vec<Bytes>>(cached.read_ranges(source, &[0..1, 2..3]));
    };

const _: fn(&mut Reader, &AsyncReader, &Source, &ArrowFile, &Chunk) =
    |reader, asynchronous, source, file, chunk| {
        fn future(_: impl Future<Output = Read<Chunk>> + Send) {}
        fn parts<'a>(_: impl ExactSizeIterator<Item = (u64, &'a [u8])>) {}
        let mut chunks: Chunks<_> = reader.read(source, [Request::default()]);
        let _: Option<Read<Chunk>> = chunks.next();
        drop(chunks);
        let _: Option<Decoded<RecordBatch>> = file.read(reader).next();
        let _: Option<Range<u64>> = Request::default().ranges().next();
        future(asynchronous.read(source, Request::default()));
        parts(chunk.parts());
    };

const _: fn(&Options) -> ([usize; 4], bool, Advice) = |it| {
    (
        [it.window, it.depth, it.read_size, it.max_gap],
        it.buffered,
        it.advice,
    )
};

const _: fn(Error) = |error| match error {
    Error::Open { path, cause, .. } => drop::<(PathBuf, io::Error)>((path, cause)),
    Error::Read {
        path,
        offset,
        cause,
        ..
    } => drop::<(PathBuf, u64, io::Error)>((path, offset, cause)),
    Error::Shrank { path, size, .. } => drop::<(PathBuf, u64)>((path, size)),
    Error::OutOfRange {
        path, range, size, ..
    } => drop::<(PathBuf, Range<u64>, u64)>((path, range, size)),
    Error::UringUnavailable(cause) => drop::<io::Error>(cause),
    Error::System { action, cause, .. } => drop::<(&str, io::Error)>((action, cause)),
    Error::Write { path, cause, .. } => drop::<(PathBuf, io::Error)>((path, cause)),
    Error::InvalidOption(what) => _ = str::len(what),
    _ => {}
};

const _: fn(Problem) = |problem| match problem {
    Problem::Read(error) => drop::<Error>(error),
    Problem::UnsupportedColumn { name, cause, .. } => drop::<(String, String)>((name, cause)),
    Problem::OtherFormat(what) | Problem::NotParquet(what) => _ = str::len(what),
    Problem::BigEndian | Problem::CutShort => {}
    Problem::Corrupt(why) => drop::<String>(why),
    Problem::TooLarge {
        what, size, limit, ..
    } => _ = (str::len(what), u64::max(size, limit)),
    Problem::UnknownColumn { name, known, .. } => drop::<(String, Vec<String>)>((name, known)),
    _ => {}
};

const _: () = {
    const fn sent<T: Send>() {}
    const fn shared<T: Send + Sync>() {}
    const fn value<T: Clone + Debug + Send + Sync>() {}
    const fn plain<T: Default + Eq>() {}
    const fn key<T: Copy + Debug + Eq + Hash>() {}
    const fn error<T: std::error::Error + Send + Sync>() {}
    let _ = (
        sent::<Reader>,
        shared::<ArrowFile>,
        shared::<AsyncReader>,
        shared::<Chunk>,
        shared::<Cache>,
        shared::<Tenant>,
        shared::<CachedReader>,
        sent::<Writer>,
    );
    let _ = (
        value::<Source>,
        value::<Options>,
        value::<Request>,
        plain::<Request>,
    );
    let _ = (AsyncReader::clone, Options::default, <Chunk as Debug>::fmt);
    let _ = (
        key::<Method>,
        key::<Advice>,
        error::<Error>,
        error::<ipc::Error>,
        error::<Problem>,
    );
};

#[test]
fn methods_and_hints_keep_their_names() {
    use Advice::*;
    use Method::*;
    for (method, name) in [
        (Mmap, "mmap"),
        (MmapTuned, "mmap-tuned"),
        (Pread, "pread"),
        (PreadDirect, "pread-direct"),
        (Uring, "uring"),
        (UringBuffered, "uring-buffered"),
        (UringNaive, "uring-naive"),
        (UringTokio, "uring-tokio"),
        (TokioFs, "tokio-fs"),
        (UringCached, "uring-cached"),
    ] {
        assert!(
            Method::ALL.contains(&method) && method.name() == name,
            "{name}"
        );
    }
    for (advice, name) in [
        (Normal, "normal"),
        (Sequential, "sequential"),
        (Random, "random"),
        (WillNeed, "willneed"),
        (HugePage, "hugepage"),
    ] {
        assert!(
            Advice::ALL.contains(&advice) && advice.name() == name,
            "{name}"
        );
    }
}
