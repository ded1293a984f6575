//! A file mapping that survives SIGBUS.
//!
//! Touching a page past the file's new end, or one that the drive cannot read, raises SIGBUS. The
//! handler puts zeros over the rest of that mapping and marks it; the reader then reports an error.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{io, mem, ptr};

use memmap2::{MmapOptions, MmapRaw};

const INTACT: usize = usize::MAX;

/// A mapping as the signal handler sees it. Watches are reused and never freed, so the handler
/// needs no lock.
#[derive(Default)]
struct Watch {
    taken: AtomicBool,
    /// Zero while there is no mapping.
    start: AtomicUsize,
    len: AtomicUsize,
    broken_at: AtomicUsize,
    next: OnceLock<&'static Watch>,
}

struct Handler {
    first: Watch,
    page: usize,
    previous: libc::sigaction,
}

static HANDLER: OnceLock<Handler> = OnceLock::new();

pub struct Mapping {
    pub raw: MmapRaw,
    watch: &'static Watch,
}

impl Mapping {
    pub fn new(file: &File, size: u64) -> io::Result<Self> {
        let mut options = MmapOptions::new();
        let raw = options.len(size as usize).map_raw_read_only(file)?;
        let mut watch = &HANDLER.get_or_init(install).first;
        while watch.taken.swap(true, SeqCst) {
            watch = watch.next.get_or_init(|| Box::leak(Box::default()));
        }
        watch.broken_at.store(INTACT, SeqCst);
        watch.len.store(raw.len(), SeqCst);
        watch.start.store(raw.as_ptr().addr(), SeqCst);
        Ok(Self { raw, watch })
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: mapped for as long as `self` lives. That the file does not change is the promise
        // of `Options::allow_mmap`; nothing here can enforce it.
        unsafe { std::slice::from_raw_parts(self.raw.as_ptr(), self.raw.len()) }
    }

    /// The offset from which the mapping has been replaced with zeros, if any.
    pub fn broken_at(&self) -> Option<u64> {
        let offset = self.watch.broken_at.load(SeqCst);
        (offset != INTACT).then_some(offset as u64)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        self.watch.start.store(0, SeqCst);
        self.watch.taken.store(false, SeqCst);
    }
}

fn install() -> Handler {
    // SAFETY: all zeros is a valid `sigaction`, and `on_sigbus` has the signature of SA_SIGINFO.
    let previous = unsafe {
        let (mut action, mut previous): (libc::sigaction, _) = mem::zeroed();
        action.sa_sigaction = on_sigbus as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &action, &mut previous);
        previous
    };
    Handler {
        first: Watch::default(),
        page: rustix::param::page_size(),
        previous,
    }
}

extern "C" fn on_sigbus(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // Unset only during `install`; returning repeats the fault.
    let Some(handler) = HANDLER.get() else { return };
    // SAFETY: the kernel passes a valid `siginfo_t`, with an address when it is the sender.
    let address = unsafe { ((*info).si_code > 0).then(|| (*info).si_addr().addr()) };
    if address.is_some_and(|address| handler.patch(address)) {
        return;
    }
    let previous = &handler.previous;
    // SAFETY: passes the signal on in the form that the previous disposition asked for.
    unsafe {
        if previous.sa_flags & libc::SA_SIGINFO != 0 && previous.sa_sigaction > libc::SIG_IGN {
            type Action = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
            mem::transmute::<usize, Action>(previous.sa_sigaction)(signal, info, context);
        } else {
            libc::sigaction(signal, previous, ptr::null_mut());
            libc::raise(signal);
        }
    }
}

impl Handler {
    fn patch(&self, address: usize) -> bool {
        let watches = std::iter::successors(Some(&self.first), |watch| watch.next.get().copied());
        for watch in watches {
            let (start, len) = (watch.start.load(SeqCst), watch.len.load(SeqCst));
            // Loading `start` a second time rejects a watch that was reused between the loads.
            let inside = start != 0 && (start..start + len).contains(&address);
            if !inside || watch.start.load(SeqCst) != start {
                continue;
            }
            let page = address - address % self.page;
            watch.broken_at.fetch_min(page - start, SeqCst);
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
            let (to, len) = (ptr::without_provenance_mut(page), start + len - page);
            // SAFETY: replaces pages of our own mapping only, which the faulting thread's borrow
            // keeps alive. `mmap` is a bare system call on Linux, so a handler may make it.
            let zeros = unsafe { libc::mmap(to, len, libc::PROT_READ, flags, -1, 0) };
            return zeros != libc::MAP_FAILED;
        }
        false
    }
}
