//! Stacks as pprof takes them: its `profile.proto`, gzipped.

use std::collections::HashMap;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use pagestall_model::Name;
use prost::Message;

use super::summary::{Side, Spent, Stacks, Summary};

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    /// Other fields refer to these by their place. The first is empty.
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(uint64, tag = "9")]
    start_ns: u64,
    #[prost(uint64, tag = "10")]
    duration_ns: u64,
    #[prost(uint64, repeated, tag = "13")]
    comments: Vec<u64>,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    /// Innermost first.
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    values: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    text: u64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "5")]
    file: u64,
    /// This stops pprof from looking for the binary.
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    #[prost(message, optional, tag = "4")]
    line: Option<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
}

#[derive(Default)]
struct Builder<'a> {
    profile: Profile,
    strings: HashMap<String, u64>,
    mappings: HashMap<&'a Name, u64>,
    locations: HashMap<(&'a Name, &'a Name), u64>,
}

impl<'a> Builder<'a> {
    /// Names are escaped, since pprof prints them as they are.
    fn string(&mut self, text: impl ToString) -> u64 {
        *self
            .strings
            .entry(text.to_string())
            .or_insert_with_key(|text| {
                self.profile.strings.push(text.clone());
                self.profile.strings.len() as u64 - 1
            })
    }

    fn location(&mut self, function: &'a Name, library: &'a Name) -> u64 {
        if let Some(id) = self.locations.get(&(function, library)) {
            return *id;
        }
        let (id, name, file) = (
            self.locations.len() as u64 + 1,
            self.string(function),
            self.string(library),
        );
        let profile = &mut self.profile;
        let mapping = *self.mappings.entry(library).or_insert_with(|| {
            let id = profile.mappings.len() as u64 + 1;
            profile.mappings.push(Mapping {
                id,
                file,
                has_functions: true,
            });
            id
        });
        let line = Some(Line { function: id });
        profile.functions.push(Function { id, name });
        profile.locations.push(Location { id, mapping, line });
        self.locations.insert((function, library), id);
        id
    }
}

pub fn write(summary: &Summary, stacks: &Stacks, output: &mut dyn Write) -> io::Result<()> {
    let (kernel, unknown) = (Name::new("[kernel]"), Name::default());
    let mut builder = Builder::default();
    builder.string("");
    // pprof shows the last sample type by default.
    for name in ["on_cpu", "off_cpu"] {
        let (name, unit) = (builder.string(name), builder.string("nanoseconds"));
        builder.profile.sample_types.push(ValueType { name, unit });
    }
    for Spent { process, stack, ns } in stacks.all.iter().filter(|it| it.ns > 0) {
        let libraries = stack.libraries.iter().chain(std::iter::repeat(&unknown));
        let frames =
            (stack.user.iter().zip(libraries)).chain(stack.kernel.iter().map(|it| (it, &kernel)));
        let mut locations = Vec::from_iter(frames.map(|(name, file)| builder.location(name, file)));
        locations.reverse();
        let labels = [
            ("cause", stack.cause.key().to_owned()),
            ("process", process.name.to_string()),
            ("pid", process.pid.to_string()),
            ("thread", stack.thread.to_string()),
        ];
        let labels = labels.into_iter().filter(|(_, text)| !text.is_empty());
        let labels = Vec::from_iter(labels.map(|(key, text)| Label {
            key: builder.string(key),
            text: builder.string(text),
        }));
        let values = match Side::of(stack.cause) {
            Side::OnCpu => vec![*ns, 0],
            Side::OffCpu => vec![0, *ns],
        };
        builder.profile.samples.push(Sample {
            locations,
            values,
            labels,
        });
    }
    let comments = vec![builder.string(&summary.verdict)];
    let profile = Profile {
        start_ns: summary.start.wall_ns,
        duration_ns: summary.duration_ns,
        comments,
        ..builder.profile
    };
    let mut packed = GzEncoder::new(output, Compression::fast());
    packed.write_all(&profile.encode_to_vec())?;
    packed.finish().map(drop)
}
