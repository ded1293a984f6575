//! Names for kernel addresses and file offsets.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use blazesym::MaybeDefault;
use blazesym::symbolize::source::{Elf, Kernel, Source};
use blazesym::symbolize::{Input, Symbolizer};

use super::RawStack;
use super::binaries::Binaries;
use super::locate::Place;
use crate::model::Name;

/// How the functions between the scheduler and the probe begin.
const TRACING: [&str; 5] = ["bpf_", "__bpf_", "__traceiter_", "trace_", "__trace_"];

/// Functions at the bottom of a thread's stack.
const ENTRY_POINTS: [&str; 12] = [
    "main",
    "_start",
    "_dl_start",
    "__libc_start_main",
    "start_thread",
    "clone",
    "__clone",
    "clone3",
    "__clone3",
    "runtime.goexit",
    "runtime.mstart",
    "runtime.rt0_go",
];

pub struct Symbols<'a> {
    binaries: &'a Binaries,
    kernel: HashMap<u64, Name>,
    user: HashMap<Place, Name>,
}

impl<'a> Symbols<'a> {
    pub fn look_up<'s>(binaries: &'a Binaries, stacks: impl Iterator<Item = &'s RawStack>) -> Self {
        let mut addresses = BTreeSet::new();
        let mut offsets: BTreeMap<usize, BTreeSet<u64>> = BTreeMap::new();
        for stack in stacks {
            addresses.extend(&stack.kernel);
            for place in &stack.user {
                if let Place::File { binary, offset } = *place {
                    offsets.entry(binary).or_default().insert(offset);
                }
            }
        }
        let kallsyms = Source::Kernel(Kernel {
            vmlinux: MaybeDefault::None,
            kaslr_offset: Some(0),
            debug_syms: false,
            ..Kernel::default()
        });
        let kernel = names(&kallsyms, addresses, |all| Input::AbsAddr(all)).into_iter();
        let kernel = kernel.map(|(address, name)| (address, Name::new(name)));
        let mut user = HashMap::new();
        for (binary, offsets) in offsets {
            let Some(path) = binaries.get(binary).path() else {
                continue;
            };
            let elf = Source::Elf(Elf {
                debug_syms: false,
                ..Elf::new(path)
            });
            for (offset, name) in names(&elf, offsets, |all| Input::FileOffset(all)) {
                user.insert(Place::File { binary, offset }, Name::new(name));
            }
        }
        Self {
            binaries,
            kernel: kernel.collect(),
            user,
        }
    }

    /// The user frames and the kernel frames, outermost first.
    pub fn frames(&self, stack: &RawStack) -> (Vec<Name>, Vec<Name>) {
        let user = stack.user.iter().rev().map(|place| {
            let name = self.user.get(place).cloned();
            name.ok_or_else(|| match self.library(place) {
                Some(library) => Name::new([b"[", library, b"]"].concat()),
                None => Name::new("[unknown]"),
            })
        });
        let kernel = self.without_tracing(&stack.kernel).iter().rev();
        let kernel = kernel.map(|address| {
            let name = self.kernel.get(address).cloned();
            name.ok_or_else(|| Name::new("[kernel]"))
        });
        (named(user), named(kernel))
    }

    /// Whether the user stack ends before it reaches the start of its thread.
    pub fn is_cut_short(&self, stack: &RawStack) -> bool {
        let is_entry = |place: &Place| {
            let name = self.user.get(place).map_or(&[][..], Name::bytes);
            let name = name.strip_suffix(b".abi0").unwrap_or(name);
            ENTRY_POINTS.iter().any(|entry| entry.as_bytes() == name)
        };
        // A stripped C library does not name its entry points, but they are what calls the program.
        let in_libc = |place: &Place| {
            let library = self.library(place).unwrap_or_default();
            let names = ["libc.so", "libc-", "libpthread", "ld-musl"];
            names.iter().any(|n| library.starts_with(n.as_bytes()))
        };
        let from_libc = stack.user.last().is_some_and(in_libc) && !stack.user.iter().all(in_libc);
        stack.walked && !from_libc && !stack.user.iter().any(is_entry)
    }

    fn library(&self, place: &Place) -> Option<&[u8]> {
        match place {
            Place::File { binary, .. } => Some(self.binaries.get(*binary).name.bytes()),
            Place::Unknown => None,
        }
    }

    fn without_tracing<'s>(&self, kernel: &'s [u64]) -> &'s [u64] {
        let is_tracing = |address: &u64| {
            let name = self.kernel.get(address).map_or(&[][..], Name::bytes);
            TRACING.iter().any(|t| name.starts_with(t.as_bytes()))
        };
        // The probe itself may have no symbol, or a neighbour's, so cut at the outermost match.
        let last = kernel.iter().take(6).rposition(is_tracing);
        &kernel[last.map_or(0, |last| last + 1)..]
    }
}

/// Those of `wanted` that have a name. A source that cannot be read, or is hidden, has none.
fn names(
    source: &Source,
    wanted: BTreeSet<u64>,
    input: fn(&[u64]) -> Input<&[u64]>,
) -> Vec<(u64, String)> {
    let wanted = Vec::from_iter(wanted);
    // One for each source, so that one file at a time is open and mapped.
    let symbolizer = Symbolizer::builder().enable_code_info(false).build();
    let found = symbolizer.symbolize(source, input(&wanted));
    let found = wanted.iter().zip(found.unwrap_or_default());
    found
        .filter_map(|(at, symbol)| Some((*at, symbol.into_sym()?)))
        .filter(|(_, symbol)| symbol.addr != 0)
        .map(|(at, symbol)| (at, symbol.name.into_owned()))
        .collect()
}

/// A run of nameless frames, each an `Err` with what stands for it, becomes one.
fn named(frames: impl Iterator<Item = Result<Name, Name>>) -> Vec<Name> {
    let mut frames: Vec<_> = frames.collect();
    frames.dedup_by(|a, b| a.is_err() && a == b);
    frames.into_iter().map(|(Ok(n) | Err(n))| n).collect()
}
