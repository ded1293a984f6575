//! Chunks as views of a mapping: the caller's page faults do the reading.

use std::collections::VecDeque;
use std::sync::Arc;

use super::chunk::{Memory, Part};
use super::mapping::Mapping;
use super::pool::Fallbacks;
use super::{Advice, Backend, Chunk, Options, Request, Requests, Result, Source};

/// The kernel cuts each `MADV_WILLNEED` down to the device's read-ahead or largest request.
const WILLNEED_STEP: usize = 128 << 10;

pub struct Mmap {
    advice: Advice,
    window: usize,
    depth: usize,
    fallbacks: Fallbacks,
    mapping: Option<Arc<Mapping>>,
    ahead: VecDeque<Request>,
    bytes_ahead: usize,
}

impl Mmap {
    pub fn new(advice: Advice, options: &Options, fallbacks: &Fallbacks) -> Self {
        Self {
            advice,
            window: options.window,
            depth: if advice == Advice::WillNeed {
                options.depth
            } else {
                1
            },
            fallbacks: fallbacks.clone(),
            mapping: None,
            ahead: VecDeque::new(),
            bytes_ahead: 0,
        }
    }

    fn map(&mut self, source: &Source) -> Result<Arc<Mapping>> {
        if let Some(mapping) = &self.mapping {
            return Ok(mapping.clone());
        }
        let mapping = source.mapping(self.advice)?;
        let whole = match self.advice {
            Advice::Normal | Advice::WillNeed => None,
            Advice::Sequential => Some(memmap2::Advice::Sequential),
            Advice::Random => Some(memmap2::Advice::Random),
            Advice::HugePage => Some(memmap2::Advice::HugePage),
        };
        if let Some(advice) = whole {
            self.advise(&mapping, advice, 0, mapping.raw.len());
        }
        Ok(self.mapping.insert(mapping).clone())
    }

    fn advise(&self, mapping: &Mapping, advice: memmap2::Advice, at: usize, len: usize) {
        if len > 0
            && let Err(error) = mapping.raw.advise_range(advice, at, len)
        {
            let name = self.advice.name();
            let sentence = format!("the advice {name} was refused ({error}): mapped without it");
            self.fallbacks.add(&sentence);
        }
    }

    fn prefetch(&self, mapping: &Mapping, part: &Part) {
        let end = part.at + part.len();
        for at in (part.at..end).step_by(WILLNEED_STEP) {
            let len = WILLNEED_STEP.min(end - at);
            self.advise(mapping, memmap2::Advice::WillNeed, at, len);
        }
    }
}

fn bytes(request: &Request) -> usize {
    request.parts.iter().map(Part::len).sum()
}

impl Backend for Mmap {
    fn next(&mut self, source: &Source, requests: Requests) -> Result<Option<Chunk>> {
        let mapping = self.map(source)?;
        if mapping.broken_at().is_some() {
            source.verify()?;
        }
        // Looks ahead while another request like the last would fit in the window.
        while self.ahead.len() < self.depth
            && self.bytes_ahead + self.ahead.back().map_or(0, bytes) <= self.window
            && let Some(mut request) = requests.next()
        {
            source.check(&request)?;
            for part in &mut request.parts {
                part.at = part.range.start as usize;
                if self.advice == Advice::WillNeed {
                    self.prefetch(&mapping, part);
                }
            }
            self.bytes_ahead += bytes(&request);
            self.ahead.push_back(request);
        }
        Ok(self.ahead.pop_front().map(|request| {
            self.bytes_ahead -= bytes(&request);
            Chunk {
                memory: Memory::Mapped(mapping),
                parts: request.parts,
            }
        }))
    }

    fn reset(&mut self) {
        self.mapping = None;
        self.ahead.clear();
        self.bytes_ahead = 0;
    }
}
