//! The cache beside writes that are in progress, which a file's change time does not show.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt, chown};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use io_uring::{IoUring, opcode, types};
use memmap2::MmapMut;
use pagestall_reader::{CachedReader, Options, Reader, Source, Tenant};
use pagestall_testkit::files::Scratch;
use pagestall_testkit::mounts::Mounts;
use pagestall_testkit::process::{PATIENCE, wait_for};
use pagestall_testkit::{MIB, serial};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use tokio::runtime::Runtime;

use super::cache::{async_reader, reader_of, settled};
use crate::common::{finish, one_thread};

const LEN: usize = 64 << 10;

/// A blocking and an async reader, each with a cache of its own.
struct Readers {
    blocking: (Reader, Tenant),
    tasks: CachedReader,
    runtime: Runtime,
}

impl Readers {
    fn new() -> Self {
        let (runtime, [one, other]) = (one_thread(), [MIB; 2].map(|it| Tenant::new(it).unwrap()));
        Self {
            blocking: (reader_of(&one), one),
            tasks: async_reader(&runtime, &other),
            runtime,
        }
    }

    fn first_bytes(&mut self, source: &Source) -> [u8; 2] {
        let chunks = [
            self.blocking
                .0
                .read(source, [(0..1).into()])
                .next()
                .unwrap(),
            finish(&self.runtime, self.tasks.read(source, (0..1).into())),
        ];
        chunks.map(|chunk| chunk.unwrap().into_bytes()[0][0])
    }

    /// Reads until both have had a hit, and every answer must be `expected`.
    fn cache(&mut self, source: &Source, expected: u8) {
        let hits = |it: &Self| [&it.blocking.1, it.tasks.tenant()].map(|it| it.stats().hits);
        let before = hits(self);
        wait_for("hits", || {
            assert_eq!(self.first_bytes(source), [expected; 2]);
            let after = hits(self);
            (after[0] > before[0] && after[1] > before[1]).then_some(())
        });
    }
}

/// Makes `memory` stop whoever touches it, until the returned descriptor is closed. It then reads as
/// zeros. A write from it stops after the kernel has set the change time, and before any data moves.
fn trap(memory: &MmapMut) -> File {
    const UFFDIO_API: u64 = 0xc018_aa3f;
    const UFFDIO_REGISTER: u64 = 0xc020_aa00;
    let (mut api, mut register) = ([0xaa_u64, 0, 0], [memory.as_ptr() as u64, LEN as u64, 1, 0]);
    // SAFETY: the arrays have the layouts of `uffdio_api` and `uffdio_register`, and the descriptor
    // is new.
    unsafe {
        let fd = libc::syscall(libc::SYS_userfaultfd, libc::O_CLOEXEC) as i32;
        assert!(fd >= 0, "this test needs userfaultfd");
        assert_eq!(libc::ioctl(fd, UFFDIO_API as _, &mut api), 0);
        assert_eq!(libc::ioctl(fd, UFFDIO_REGISTER as _, &mut register), 0);
        OwnedFd::from_raw_fd(fd).into()
    }
}

fn by_pwrite(file: &File, bytes: &[u8]) {
    file.write_all_at(bytes, 0).unwrap();
}

fn by_io_uring(file: &File, bytes: &[u8]) {
    let mut ring = IoUring::new(1).unwrap();
    let write = opcode::Write::new(types::Fd(file.as_raw_fd()), bytes.as_ptr(), LEN as u32);
    // SAFETY: the file and the bytes outlive the wait.
    unsafe { ring.submission().push(&write.build()) }.unwrap();
    ring.submit_and_wait(1).unwrap();
    assert_eq!(ring.completion().next().unwrap().result(), LEN as i32);
}

fn by_aio(file: &File, bytes: &[u8]) {
    const IOCB_CMD_PWRITE: u64 = 1;
    let command = IOCB_CMD_PWRITE | (file.as_raw_fd() as u64) << 32;
    let write = [0, 0, command, bytes.as_ptr() as u64, LEN as u64, 0, 0, 0];
    let (mut context, mut event) = (0_u64, [0_u64; 4]);
    // SAFETY: the arrays have the layouts of `iocb` and `io_event`, and outlive the wait.
    unsafe {
        assert_eq!(libc::syscall(libc::SYS_io_setup, 1, &mut context), 0);
        assert_eq!(
            libc::syscall(libc::SYS_io_submit, context, 1_u64, &[&write]),
            1
        );
        libc::syscall(
            libc::SYS_io_getevents,
            context,
            1_u64,
            1_u64,
            &mut event,
            0_u64,
        );
        libc::syscall(libc::SYS_io_destroy, context);
    }
    assert_eq!(event[2], LEN as u64);
}

#[test]
fn what_is_read_during_an_overwrite_is_not_served_after_it() {
    let _turn = serial();
    overwrite_in_every_way();
}

pub fn overwrite_in_every_way() {
    /// Longer than any tick of the clock that stamps files.
    const TICKS: Duration = Duration::from_millis(25);
    let scratch = Scratch::new();
    let ways = [
        ("pwrite", by_pwrite as fn(&File, &[u8])),
        ("io_uring", by_io_uring),
        ("AIO", by_aio),
    ];
    let mut stale = Vec::new();
    for (name, write) in ways {
        for flags in [libc::O_DIRECT, 0] {
            let ((source, old), mut readers) = (settled(&scratch, MIB), Readers::new());
            readers.cache(&source, old[0]);
            let mut options = File::options();
            let file = options.write(true).custom_flags(flags).open(source.path());
            let (file, zeros) = (file.unwrap(), MmapMut::map_anon(LEN).unwrap());
            let (mut trap, (have_read, reads)) = (trap(&zeros), mpsc::channel::<()>());
            thread::scope(|scope| {
                scope.spawn(|| write(&file, &zeros));
                std::io::Read::read_exact(&mut trap, &mut [0; 32]).unwrap();
                thread::sleep(TICKS);
                scope.spawn(move || {
                    // A buffered write holds the file's lock, for which the reads wait.
                    let _ = reads.recv_timeout(if flags == 0 { TICKS } else { 20 * TICKS });
                    drop(trap);
                });
                readers.first_bytes(&source);
                drop(have_read);
            });
            if readers.first_bytes(&source) != [0; 2] {
                stale.push((name, flags));
                continue;
            }
            drop(file);
            readers.cache(&source, 0);
        }
    }
    assert_eq!(stale, []);
}

/// Only the first store to a clean page sets the change time, and the mapping outlives its descriptor.
fn store_through_a_mapping(path: &Path, readers: &mut Readers) {
    let source = Source::open(path).unwrap();
    let file = File::options().read(true).write(true).open(path).unwrap();
    // SAFETY: nothing else writes to this file.
    let mut mapping = unsafe { MmapMut::map_mut(&file) }.unwrap();
    drop(file);
    readers.first_bytes(&source);
    for value in 1..=20 {
        mapping[0] = value;
        assert_eq!(readers.first_bytes(&source), [value; 2]);
        thread::sleep(Duration::from_millis(value.into()) / 2);
        assert_eq!(readers.first_bytes(&source), [value; 2]);
    }
    drop(mapping);
    readers.cache(&source, 20);
}

#[test]
fn a_store_through_a_shared_mapping_is_seen_at_once() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let mut readers = Readers::new();
    store_through_a_mapping(&scratch.cold_file("data", 1), &mut readers);
    assert!(readers.tasks.fallbacks()[0].contains("open for writing"));

    fs::create_dir(scratch.join("lower")).unwrap();
    scratch.cold_file("lower/data", 1);
    let overlay = Mounts::overlay(&scratch);
    store_through_a_mapping(&overlay.reach(&scratch.join("merged/data")), &mut readers);
}

#[test]
fn a_request_that_is_made_after_a_write_sees_it() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let ((source, _), mut readers) = (settled(&scratch, MIB), Readers::new());
    readers.first_bytes(&source);
    let requests = [false, true].into_iter().map(|writes_first| {
        if writes_first {
            let file = File::options().write(true).open(source.path()).unwrap();
            by_pwrite(&file, &[0]);
        }
        (0..1).into()
    });
    let last = readers.blocking.0.read(&source, requests).last().unwrap();
    assert_eq!(last.unwrap().into_bytes()[0][0], 0);
}

#[test]
fn another_users_file_is_cached_only_on_the_callers_promise() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let path = scratch.cold_file("data", 1);
    chown(&path, Some(65534), None).unwrap();
    Readers::new().cache(&Source::open(&path).unwrap(), 0xa5);
    let without_the_capability = thread::spawn(move || {
        let mut sets = capabilities(None).unwrap();
        sets.effective.remove(CapabilitySet::LEASE);
        set_capabilities(None, sets).unwrap();
        [false, true].map(|promise| {
            let (tenant, mut options) = (Tenant::new(MIB).unwrap(), Options::default());
            options.assume_no_overwrites = promise;
            let mut reader = Reader::cached(&tenant, &options, 1).unwrap().remove(0);
            let source = Source::open(&path).unwrap();
            (0..2).for_each(|_| reader.read(&source, [(0..1).into()]).for_each(drop));
            (tenant.stats().hits, reader.fallbacks().concat())
        })
    });
    let [(hits, said), promised] = without_the_capability.join().unwrap();
    assert!(hits == 0 && said.contains("CAP_LEASE"), "{hits}: {said}");
    assert_eq!(promised, (1, String::new()));
}

/// SIGIO would end this process.
#[test]
fn a_writer_that_breaks_the_readers_lease_raises_no_signal_in_its_process() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let (path, has_broken) = (
        settled(&scratch, MIB).0.path().to_owned(),
        AtomicBool::new(false),
    );
    let (mut readers, start) = (Readers::new(), Instant::now());
    let goes_on = || !has_broken.load(Relaxed) && start.elapsed() < PATIENCE;
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut options = File::options();
            options.write(true).custom_flags(libc::O_NONBLOCK);
            while goes_on() {
                // This is how the kernel tells an open that may not wait of a lease.
                let met = options.open(&path).err().and_then(|it| it.raw_os_error());
                has_broken.store(met == Some(libc::EWOULDBLOCK), Relaxed);
            }
        });
        while goes_on() {
            readers.first_bytes(&Source::open(&path).unwrap());
        }
    });
    assert!(has_broken.into_inner());
}
