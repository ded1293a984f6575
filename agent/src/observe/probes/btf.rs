//! A small BTF reader, for the offsets and prototypes that aya does not expose.

use anyhow::{Context, Result, ensure};

const INT: u8 = 1;
const POINTER: u8 = 2;
const ARRAY: u8 = 3;
const STRUCT: u8 = 4;
const UNION: u8 = 5;
const ENUM: u8 = 6;
const FORWARD: u8 = 7;
const TYPEDEF: u8 = 8;
const RESTRICT: u8 = 11;
const FUNCTION: u8 = 12;
const PROTOTYPE: u8 = 13;
const VARIABLE: u8 = 14;
const SECTION: u8 = 15;
const FLOAT: u8 = 16;
const DECLARATION_TAG: u8 = 17;
const TYPE_TAG: u8 = 18;
const ENUM64: u8 = 19;

/// Steps allowed for one lookup, since damaged BTF may have cycles.
const MAX_STEPS: u32 = 20_000;

pub struct Btf<'a> {
    strings: &'a [u8],
    /// Indexed by type id. The first stands for `void`.
    types: Vec<Type<'a>>,
    /// The ids of each kind, since there are too many types to search them all for every name.
    by_kind: [Vec<u32>; ENUM64 as usize + 1],
}

#[derive(Clone, Copy, Default)]
struct Type<'a> {
    name: u32,
    kind: u8,
    packs_bit_sizes: bool,
    size_or_type: u32,
    /// Members, parameters or enumerators.
    tail: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member {
    pub bit: u32,
    type_id: u32,
}

/// The `index`th little-endian word.
fn word(bytes: &[u8], index: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(index * 4..)?.first_chunk()?))
}

impl<'a> Btf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        ensure!(
            bytes.starts_with(&[0x9f, 0xeb, 1]),
            "it is not little-endian BTF"
        );
        let section = |at: usize| {
            let start = word(bytes, 1)? as usize + word(bytes, at)? as usize;
            bytes.get(start..start + word(bytes, at + 1)? as usize)
        };
        let (mut rest, strings) = section(2).zip(section(4)).context("it is truncated")?;
        let mut btf = Self {
            strings,
            types: vec![Type::default()],
            by_kind: Default::default(),
        };
        while !rest.is_empty() {
            let next = split_type(&mut rest).context("it holds a damaged or unknown type")?;
            btf.by_kind[usize::from(next.kind)].push(btf.types.len() as u32);
            btf.types.push(next);
        }
        Ok(btf)
    }

    #[cfg(test)]
    pub fn type_count(&self) -> usize {
        self.types.len()
    }

    fn is_named(&self, offset: u32, name: &str) -> bool {
        let rest = self
            .strings
            .get(offset as usize..)
            .and_then(|text| text.strip_prefix(name.as_bytes()));
        rest.is_some_and(|rest| rest.first() == Some(&0))
    }

    fn named(&self, kind: u8, name: &str) -> impl Iterator<Item = Type<'a>> {
        let of_kind = self.by_kind[usize::from(kind)]
            .iter()
            .map(|id| self.types[*id as usize]);
        of_kind.filter(move |it| self.is_named(it.name, name))
    }

    /// The type behind typedefs and qualifiers.
    fn resolve(&self, mut id: u32) -> Option<Type<'a>> {
        for _ in 0..32 {
            let found = *self.types.get(id as usize)?;
            if !matches!(found.kind, TYPEDEF..=RESTRICT | TYPE_TAG) {
                return Some(found);
            }
            id = found.size_or_type;
        }
        None
    }

    /// The member at `path`, such as `bio.bi_iter.bi_size`, looking inside anonymous members too.
    pub fn member(&self, path: &str) -> Option<Member> {
        let (structure, fields) = path.split_once('.')?;
        let mut steps_left = MAX_STEPS;
        self.named(STRUCT, structure).find_map(|mut parent| {
            let mut found = Member { bit: 0, type_id: 0 };
            for field in fields.split('.') {
                let next = self.member_of(parent, field, 0, &mut steps_left)?;
                parent = self.resolve(next.type_id)?;
                found = next.within(found.bit)?;
            }
            Some(found)
        })
    }

    fn member_of(
        &self,
        parent: Type,
        field: &str,
        depth: u32,
        steps_left: &mut u32,
    ) -> Option<Member> {
        if !matches!(parent.kind, STRUCT | UNION) || depth > 8 {
            return None;
        }
        for entry in parent.tail.chunks_exact(12) {
            *steps_left = steps_left.checked_sub(1)?;
            let (name, type_id, offset) = (word(entry, 0)?, word(entry, 1)?, word(entry, 2)?);
            let bit = if parent.packs_bit_sizes {
                offset & 0xff_ffff
            } else {
                offset
            };
            if self.is_named(name, field) {
                return Some(Member { bit, type_id });
            }
            if name == 0
                && let Some(inner) =
                    self.member_of(self.resolve(type_id)?, field, depth + 1, steps_left)
            {
                return inner.within(bit);
            }
        }
        None
    }

    pub fn array_length(&self, path: &str) -> Option<u32> {
        let array = self.resolve(self.member(path)?.type_id)?;
        word(array.tail, 2).filter(|_| array.kind == ARRAY)
    }

    pub fn struct_size(&self, name: &str) -> Option<u32> {
        Some(self.named(STRUCT, name).next()?.size_or_type)
    }

    pub fn enumerator(&self, enumeration: &str, name: &str) -> Option<u32> {
        let mut entries = self
            .named(ENUM, enumeration)
            .flat_map(|it| it.tail.chunks_exact(8));
        word(
            entries.find(|entry| word(entry, 0).is_some_and(|at| self.is_named(at, name)))?,
            1,
        )
    }

    pub fn function_id(&self, name: &str) -> Option<u32> {
        let mut ids = self.by_kind[usize::from(FUNCTION)].iter().copied();
        ids.find(|id| self.is_named(self.types[*id as usize].name, name))
    }

    /// How many arguments the function has; `None` if it is absent, inlined or renamed.
    pub fn function_arguments(&self, name: &str) -> Option<usize> {
        self.arguments(self.named(FUNCTION, name).next()?.size_or_type)
    }

    pub fn tracepoint_arguments(&self, name: &str) -> Option<usize> {
        let typedef = self.named(TYPEDEF, &format!("btf_trace_{name}")).next()?;
        let pointer = self.resolve(typedef.size_or_type)?;
        // The first argument is the tracepoint's private data.
        self.arguments(pointer.size_or_type)?.checked_sub(1)
    }

    fn arguments(&self, prototype: u32) -> Option<usize> {
        Some(
            self.resolve(prototype)
                .filter(|it| it.kind == PROTOTYPE)?
                .tail
                .len()
                / 8,
        )
    }
}

impl Member {
    fn within(self, outer_bit: u32) -> Option<Self> {
        let bit = self.bit.checked_add(outer_bit)?;
        Some(Self { bit, ..self })
    }
}

fn split_type<'a>(rest: &mut &'a [u8]) -> Option<Type<'a>> {
    let (name, info, size_or_type) = (word(rest, 0)?, word(rest, 1)?, word(rest, 2)?);
    let (kind, count) = ((info >> 24) as u8 & 0x7f, info as usize & 0xff_ffff);
    let length = match kind {
        POINTER | FORWARD..=FUNCTION | FLOAT | TYPE_TAG => 0,
        INT | VARIABLE | DECLARATION_TAG => 4,
        ARRAY => 12,
        ENUM | PROTOTYPE => 8 * count,
        STRUCT | UNION | SECTION | ENUM64 => 12 * count,
        _ => return None,
    };
    let tail;
    (tail, *rest) = rest[12..].split_at_checked(length)?;
    Some(Type {
        name,
        kind,
        packs_bit_sizes: info >> 31 == 1,
        size_or_type,
        tail,
    })
}
