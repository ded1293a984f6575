//! Writes BTF, to stand in for kernels that are not booted here.

use std::collections::HashMap;

#[derive(Default)]
pub struct Builder {
    types: Vec<u32>,
    strings: Vec<u8>,
    ids: HashMap<String, u32>,
    count: u32,
}

impl Builder {
    pub fn new() -> Self {
        let mut builder = Self {
            strings: vec![0],
            ..Self::default()
        };
        builder.add("long", 1, 0, 8, &[64]);
        builder
    }

    fn string(&mut self, text: &str) -> u32 {
        if text.is_empty() {
            return 0;
        }
        let offset = self.strings.len() as u32;
        self.strings.extend(text.bytes().chain([0]));
        offset
    }

    fn add(&mut self, name: &str, kind: u32, count: usize, size_or_type: u32, tail: &[u32]) -> u32 {
        let offset = self.string(name);
        self.types
            .extend([offset, kind << 24 | count as u32, size_or_type]);
        self.types.extend(tail);
        self.count += 1;
        self.ids.insert(name.to_owned(), self.count);
        self.count
    }

    /// `members` are like `flags@0 count:atomic@8 :inner@16 in_iowait@24.3`: a name, a type other
    /// than `long`, the byte, and for a bit field the bit.
    pub fn structure(&mut self, name: &str, size: u32, members: &str) -> &mut Self {
        let mut tail = Vec::new();
        for member in members.split_whitespace() {
            let (declaration, place) = member.split_once('@').unwrap();
            let (field, type_name) = declaration.split_once(':').unwrap_or((declaration, "long"));
            let offset = match place.split_once('.') {
                Some((byte, bit)) => {
                    1 << 24 | (byte.parse::<u32>().unwrap() * 8 + bit.parse::<u32>().unwrap())
                }
                None => place.parse::<u32>().unwrap() * 8,
            };
            tail.extend([self.string(field), self.ids[type_name], offset]);
        }
        self.add(name, 0x80 | 4, tail.len() / 3, size, &tail);
        self
    }

    /// Adds an array of `long`s, under a name that only members use.
    pub fn array(&mut self, name: &str, length: u32) -> &mut Self {
        self.add(name, 3, 0, 0, &[1, 1, length]);
        self
    }

    pub fn enumeration(&mut self, name: &str, values: &[(&str, u32)]) -> &mut Self {
        let tail: Vec<_> = values
            .iter()
            .flat_map(|(name, value)| [self.string(name), *value])
            .collect();
        self.add(name, 6, values.len(), 4, &tail);
        self
    }

    fn prototype(&mut self, arguments: usize) -> u32 {
        self.add("", 13, arguments, 1, &[0, 1].repeat(arguments))
    }

    pub fn function(&mut self, name: &str, arguments: usize) -> &mut Self {
        let prototype = self.prototype(arguments);
        self.add(name, 12, 0, prototype, &[]);
        self
    }

    pub fn tracepoint(&mut self, name: &str, arguments: usize) -> &mut Self {
        let prototype = self.prototype(arguments + 1);
        let pointer = self.add("", 2, 0, prototype, &[]);
        self.add(&format!("btf_trace_{name}"), 8, 0, pointer, &[]);
        self
    }

    pub fn bytes(&self) -> Vec<u8> {
        let length = self.types.len() as u32 * 4;
        let header = [
            0x0001_eb9f,
            24,
            0,
            length,
            length,
            self.strings.len() as u32,
        ];
        let words = header.iter().chain(&self.types);
        words
            .flat_map(|word| word.to_le_bytes())
            .chain(self.strings.iter().copied())
            .collect()
    }
}
