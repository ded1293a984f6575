//! Joins small requests that are adjacent in the file into one read, and splits the answer again.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::chunk::Memory;
use super::{Chunk, Options, Request};

/// A request that spans more is worth a read of its own.
const SMALL_BYTES: u64 = 16 << 10;

/// A cap on the requests in one read, since repeated requests for the same bytes would never fill
/// it.
const MOST_JOINED: usize = 1024;

/// The limits on joining requests. The default joins none.
#[derive(Clone, Copy, Default)]
pub struct Reach {
    max_gap: u64,
    span: u64,
}

impl Reach {
    pub fn of(options: &Options) -> Self {
        Self {
            max_gap: options.max_gap as u64,
            span: options.read_size.min(options.window / 4) as u64,
        }
    }
}

/// The requests, with runs of small ones joined.
pub struct Joined<R> {
    requests: R,
    /// A request that was taken from `requests` but lay too far away to be joined.
    held: Option<Request>,
    reach: Reach,
    file_size: u64,
    /// For each request handed out and not yet answered, how many were joined to it.
    joined: VecDeque<usize>,
    /// How many ranges each of the joined requests has.
    lengths: VecDeque<usize>,
}

impl<R: Iterator<Item = Request>> Joined<R> {
    pub fn new(requests: R, reach: Reach, file_size: u64) -> Self {
        Self {
            requests,
            held: None,
            reach,
            file_size,
            joined: VecDeque::new(),
            lengths: VecDeque::new(),
        }
    }

    /// Splits the answer to the oldest joined request. Returns the chunk of its first request, and
    /// puts the other chunks into `rest`, which must be empty.
    pub fn split(&mut self, mut chunk: Chunk, rest: &mut VecDeque<Chunk>) -> Chunk {
        let count = self.joined.pop_front().unwrap_or(0);
        if count == 0 {
            return chunk;
        }
        let memory = Arc::new(chunk.memory);
        for length in self.lengths.drain(..count).rev() {
            rest.push_front(Chunk {
                memory: Memory::Shared(memory.clone()),
                parts: chunk.parts.split_off(chunk.parts.len() - length),
            });
        }
        Chunk {
            memory: Memory::Shared(memory),
            parts: chunk.parts,
        }
    }
}

/// The range from a request's first byte to its last, if that is small. An invalid request is not
/// joined, so that it fails in its own turn.
fn small_span(request: &Request, file_size: u64) -> Option<Range<u64>> {
    let is_good = request
        .ranges()
        .all(|it| it.start <= it.end && it.end <= file_size);
    let ranges = request.ranges().filter(|range| !range.is_empty());
    let span = ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))?;
    (is_good && span.end - span.start <= SMALL_BYTES).then_some(span)
}

impl<R: Iterator<Item = Request>> Iterator for Joined<R> {
    type Item = Request;

    fn next(&mut self) -> Option<Request> {
        let mut request = self.held.take().or_else(|| self.requests.next())?;
        let (reach, size, before) = (self.reach, self.file_size, self.lengths.len());
        if let Some(mut span) = small_span(&request, size).filter(|_| reach.span > 0) {
            self.held = self.requests.next();
            while let Some(next) = self.held.as_ref().and_then(|it| small_span(it, size))
                && (span.start..=span.end.saturating_add(reach.max_gap)).contains(&next.start)
                && next.end - span.start <= reach.span
                && self.lengths.len() - before < MOST_JOINED
                && let Some(mut joining) = std::mem::replace(&mut self.held, self.requests.next())
            {
                span.end = span.end.max(next.end);
                self.lengths.push_back(joining.parts.len());
                request.parts.append(&mut joining.parts);
            }
        }
        self.joined.push_back(self.lengths.len() - before);
        Some(request)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_small_neighbours_in_order_are_joined() {
        let reach = Reach {
            max_gap: 100,
            span: 1000,
        };
        let starts = |ranges: &[Range<u64>]| {
            let requests = ranges.iter().cloned().map(Request::from);
            let joined = Joined::new(requests, reach, 50_000);
            Vec::from_iter(joined.map(|it| Vec::from_iter(it.ranges().map(|it| it.start))))
        };
        assert_eq!(
            starts(&[0..10, 110..120, 221..230]),
            [vec![0, 110], vec![221]],
            "a gap"
        );
        assert_eq!(
            starts(&[0..600, 600..1000, 1000..1001]),
            [vec![0, 600], vec![1000]],
            "full"
        );
        assert_eq!(starts(&[50..60, 40..50]), [[50], [40]], "backwards");
        assert_eq!(
            starts(&[49_990..50_000, 50_000..50_001]),
            [[49_990], [50_000]],
            "past the end"
        );
    }
}
