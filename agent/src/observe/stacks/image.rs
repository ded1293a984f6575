//! Rebuilds a program or a library that cannot be opened, from what a process has loaded of it.
//!
//! A user other than root cannot open a library that an upgrade has replaced, nor one in a private
//! directory. But its unwind tables, its dynamic symbols and its build id are loaded with it. Its
//! section headers are not, so those parts are found through the program headers, and are put in a
//! new ELF file that has only their sections.

use gimli::{BaseAddresses, EhFrameHdr};
use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, GnuHashTable, HashTable, ProgramHeader};
use object::{LittleEndian as LE, U32, U64, pod};

use crate::observe::host::proc::Mapping;

/// The file header and the program headers lie within the first page.
const HEADER_BYTES: u64 = 4096;
/// Enough for the hash table of half a million symbols.
const MAX_HASH_BYTES: u64 = 4 << 20;

type Header = FileHeader64<LE>;

/// Reads up to a number of bytes at an address of the process.
pub trait Read: FnMut(u64, u64) -> Option<Vec<u8>> {}

impl<F: FnMut(u64, u64) -> Option<Vec<u8>>> Read for F {}

struct Section {
    name: &'static str,
    kind: u32,
    address: u64,
    bytes: Vec<u8>,
}

/// A loaded file. Addresses are those at which it was linked.
struct Image<'a, R> {
    read: R,
    segments: &'a [ProgramHeader64<LE>],
    /// How far the loader has moved it.
    bias: u64,
    bytes_left: u64,
    sections: Vec<Section>,
}

/// An ELF file for `mapping`, which is one of `maps`. Parts that exceed `most` bytes are left out.
pub fn rebuild(
    maps: &[Mapping],
    mapping: &Mapping,
    mut read: impl Read,
    most: u64,
) -> Option<Vec<u8>> {
    // Memory that no file backs is the process's data, which must not be read.
    if mapping.inode == 0 {
        return None;
    }
    let is_start = |it: &&Mapping| {
        (it.offset, it.device, it.inode) == (0, mapping.device, mapping.inode)
            && it.addresses.start <= mapping.addresses.start
    };
    let bytes_left = most.checked_sub(HEADER_BYTES)?;
    // A small file's segments can all begin in its first page, so try each mapping of that page.
    let (start, headers) = maps.iter().rev().filter(is_start).find_map(|it| {
        let (start, headers) = (it.addresses.start, read(it.addresses.start, HEADER_BYTES)?);
        let segments = program_headers(&headers)?;
        let code = segments
            .iter()
            .find(|it| is_load(it) && it.p_flags(LE) & elf::PF_X != 0)?;
        let linked =
            linked_at(code).wrapping_sub(linked_at(segments.iter().find(|it| is_load(it))?));
        let loaded = mapping.addresses.start.wrapping_sub(mapping.offset);
        (start.wrapping_add(linked) == loaded).then_some((start, headers))
    })?;
    let segments = program_headers(&headers)?;
    let mut image = Image {
        read,
        segments,
        bias: start.wrapping_sub(linked_at(segments.iter().find(|it| is_load(it))?)),
        bytes_left,
        sections: Vec::new(),
    };
    image.copy_unwind_tables();
    for note in segments.iter().filter(|it| it.p_type(LE) == elf::PT_NOTE) {
        image.copy(".note", elf::SHT_NOTE, note.p_vaddr(LE), note.p_filesz(LE));
    }
    image.copy_symbols();
    let sections = image.sections;
    assemble(headers, sections)
}

fn program_headers(headers: &[u8]) -> Option<&[ProgramHeader64<LE>]> {
    Header::parse(headers)
        .ok()?
        .program_headers(LE, headers)
        .ok()
}

fn is_load(segment: &ProgramHeader64<LE>) -> bool {
    segment.p_type(LE) == elf::PT_LOAD
}

/// The address that the start of the file would have in `segment`.
fn linked_at(segment: &ProgramHeader64<LE>) -> u64 {
    segment.p_vaddr(LE).wrapping_sub(segment.p_offset(LE))
}

impl<R: Read> Image<'_, R> {
    /// How many bytes of the file are loaded from `address` to the end of its segment.
    fn extent(&self, address: u64) -> Option<u64> {
        self.segments
            .iter()
            .filter(|it| is_load(it))
            .find_map(|it| {
                let into = address.checked_sub(it.p_vaddr(LE))?;
                it.p_filesz(LE).checked_sub(into).filter(|left| *left > 0)
            })
    }

    fn bytes(&mut self, address: u64, length: u64) -> Option<Vec<u8>> {
        let length = Some(length.min(self.extent(address)?)).filter(|it| *it <= self.bytes_left)?;
        (self.read)(address.wrapping_add(self.bias), length)
    }

    fn copy(&mut self, name: &'static str, kind: u32, address: u64, length: u64) -> Option<&[u8]> {
        let bytes = self.bytes(address, length)?;
        self.bytes_left -= bytes.len() as u64;
        self.sections.push(Section {
            name,
            kind,
            address,
            bytes,
        });
        Some(&self.sections.last()?.bytes)
    }

    /// The address and size of the segment of this `kind`.
    fn segment(&self, kind: u32) -> Option<(u64, u64)> {
        let segment = self.segments.iter().find(|it| it.p_type(LE) == kind)?;
        Some((segment.p_vaddr(LE), segment.p_filesz(LE)))
    }

    fn copy_unwind_tables(&mut self) -> Option<()> {
        let (address, length) = self.segment(elf::PT_GNU_EH_FRAME)?;
        let index = self.copy(".eh_frame_hdr", elf::SHT_PROGBITS, address, length)?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(address);
        let index = EhFrameHdr::new(index, gimli::LittleEndian)
            .parse(&bases, 8)
            .ok()?;
        let frames = index.eh_frame_ptr().direct().ok()?;
        // Nothing gives its size, so take it up to the end of its last entry.
        let table = index.table()?;
        let entries = table.iter(&bases).map_while(|it| it.ok()?.1.direct().ok());
        let last = entries.max()?;
        let length = u32::from_le_bytes(*self.bytes(last, 4)?.first_chunk()?);
        let length = last
            .checked_sub(frames)?
            .checked_add(4 + u64::from(length))?;
        self.copy(".eh_frame", elf::SHT_PROGBITS, frames, length)
            .map(drop)
    }

    fn copy_symbols(&mut self) -> Option<()> {
        let (address, length) = self.segment(elf::PT_DYNAMIC)?;
        let entries = self.bytes(address, length)?;
        let entries: &[Dyn64<LE>] = pod::slice_from_all_bytes(&entries).ok()?;
        let value = |tag| {
            Some(
                entries
                    .iter()
                    .find(|it| it.d_tag.get(LE) == tag)?
                    .d_val
                    .get(LE),
            )
        };
        // glibc's loader relocates these addresses in place, and musl's does not.
        let bias = self.bias;
        let address = |tag| value(tag).map(|it| it.checked_sub(bias).unwrap_or(it));
        // Only the hash table shows how many symbols there are.
        let count = if let Some(table) = address(elf::DT_GNU_HASH) {
            let table = self.bytes(table, MAX_HASH_BYTES)?;
            GnuHashTable::<Header>::parse(LE, &table)
                .ok()?
                .symbol_table_length(LE)?
        } else {
            let table = self.bytes(address(elf::DT_HASH)?, MAX_HASH_BYTES)?;
            HashTable::<Header>::parse(LE, &table)
                .ok()?
                .symbol_table_length()
        };
        let length = u64::from(count) * size_of::<Sym64<LE>>() as u64;
        self.copy(
            ".dynstr",
            elf::SHT_STRTAB,
            address(elf::DT_STRTAB)?,
            value(elf::DT_STRSZ)?,
        )?;
        self.copy(".dynsym", elf::SHT_DYNSYM, address(elf::DT_SYMTAB)?, length)
            .map(drop)
    }
}

/// Appends the sections and their headers to `file`, which holds the program headers.
fn assemble(mut file: Vec<u8>, mut sections: Vec<Section>) -> Option<Vec<u8>> {
    let section = |name, kind, bytes| Section {
        name,
        kind,
        address: 0,
        bytes,
    };
    sections.insert(0, section("", elf::SHT_NULL, Vec::new()));
    let names = sections.iter().map(|it| it.name).chain([".shstrtab"]);
    let names = names.flat_map(|it| it.bytes().chain([0])).collect();
    sections.push(section(".shstrtab", elf::SHT_STRTAB, names));

    let (mut headers, mut name_at) = (Vec::new(), 0);
    for section in &sections {
        let is_symbols = section.kind == elf::SHT_DYNSYM;
        headers.push(SectionHeader64 {
            sh_name: U32::new(LE, name_at),
            sh_type: U32::new(LE, section.kind),
            sh_flags: U64::default(),
            sh_addr: U64::new(LE, section.address),
            sh_offset: U64::new(LE, file.len() as u64),
            sh_size: U64::new(LE, section.bytes.len() as u64),
            // The symbols' names are in the section before them.
            sh_link: U32::new(
                LE,
                if is_symbols {
                    headers.len() as u32 - 1
                } else {
                    0
                },
            ),
            sh_info: U32::default(),
            sh_addralign: U64::default(),
            sh_entsize: U64::new(LE, u64::from(is_symbols) * size_of::<Sym64<LE>>() as u64),
        });
        name_at += section.name.len() as u32 + 1;
        file.extend(&section.bytes);
        file.resize(file.len().next_multiple_of(8), 0);
    }
    let headers_at = file.len() as u64;
    file.extend(pod::bytes_of_slice(&headers));
    let (header, _) = pod::from_bytes_mut::<Header>(&mut file).ok()?;
    header.e_shoff.set(LE, headers_at);
    header
        .e_shentsize
        .set(LE, size_of::<SectionHeader64<LE>>() as u16);
    header.e_shnum.set(LE, headers.len() as u16);
    header.e_shstrndx.set(LE, headers.len() as u16 - 1);
    Some(file)
}
