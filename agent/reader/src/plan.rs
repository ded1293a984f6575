//! Turns wanted ranges into aligned reads and a layout in memory. Pure arithmetic.

use super::chunk::Part;

/// The constraints on a plan.
#[derive(Clone, Copy)]
pub struct Shape {
    /// The alignment of every read's offset, length and place in memory.
    pub align: usize,
    pub max_gap: usize,
    /// A multiple of `align`.
    pub read_size: usize,
}

/// One transfer from the file to a chunk's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Read {
    pub offset: u64,
    pub at: usize,
    pub len: usize,
    /// The bytes that must arrive. The rest of `len` is alignment, and may lie past the file's end.
    pub need: usize,
}

/// How a read stands after the kernel's answer.
#[derive(Debug, PartialEq, Eq)]
pub enum Progress {
    Done,
    Resume(Read),
    EndOfFile,
}

impl Read {
    /// A short read resumes at a multiple of `align`, so some bytes may be read twice.
    pub fn advance(self, got: usize, align: usize) -> Progress {
        let kept = got - got % align;
        if got >= self.need {
            Progress::Done
        } else if kept == 0 {
            Progress::EndOfFile
        } else {
            Progress::Resume(Self {
                offset: self.offset + kept as u64,
                at: self.at + kept,
                len: self.len - kept,
                need: self.need - kept,
            })
        }
    }
}

pub struct Plan {
    pub parts: Vec<Part>,
    pub reads: Vec<Read>,
    /// Bytes of memory that the reads fill.
    pub len: usize,
}

impl Plan {
    pub fn new(mut parts: Vec<Part>, shape: Shape) -> Self {
        let (mut reads, mut len) = (Vec::new(), 0);
        let align = shape.align as u64;
        let mut sorted: Vec<_> = parts.iter_mut().filter(|part| part.len() > 0).collect();
        sorted.sort_unstable_by_key(|part| part.range.start);
        let mut sorted = sorted.into_iter().peekable();

        while let Some(first) = sorted.peek() {
            let start = first.range.start - first.range.start % align;
            let mut end = first.range.end;
            while let Some(part) = sorted.next_if(|part| {
                let shares_block = part.range.start < end.next_multiple_of(align);
                shares_block || part.range.start - end <= shape.max_gap as u64
            }) {
                part.at = len + (part.range.start - start) as usize;
                end = end.max(part.range.end);
            }
            for offset in (start..end).step_by(shape.read_size) {
                let need = shape.read_size.min((end - offset) as usize);
                let read = Read {
                    offset,
                    at: len,
                    len: need.next_multiple_of(shape.align),
                    need,
                };
                len += read.len;
                reads.push(read);
            }
        }
        Self { parts, reads, len }
    }
}

#[cfg(test)]
mod tests {
    use super::super::Request;
    use super::*;

    const SHAPE: Shape = Shape {
        align: 512,
        max_gap: 1000,
        read_size: 4096,
    };

    fn read(offset: u64, at: usize, len: usize, need: usize) -> Read {
        Read {
            offset,
            at,
            len,
            need,
        }
    }

    #[test]
    fn near_ranges_merge_and_long_ones_are_cut() {
        let request = Request::from_iter([10_000..15_000, 600..700, 9..9, 1700..1800]);
        let plan = Plan::new(request.parts, SHAPE);
        let expected = [
            read(512, 0, 1536, 1288),
            read(9728, 1536, 4096, 4096),
            read(13_824, 5632, 1536, 1176),
        ];
        assert_eq!(plan.reads, expected);
        let places: Vec<_> = plan.parts.iter().map(|part| part.at).collect();
        assert_eq!((places, plan.len), (vec![1808, 88, 0, 1188], 7168));
    }

    #[test]
    fn a_short_read_resumes_aligned_or_ends() {
        let whole = read(1024, 0, 2048, 2000);
        assert_eq!(whole.advance(2000, 512), Progress::Done);
        let rest = read(1536, 512, 1536, 1488);
        assert_eq!(whole.advance(700, 512), Progress::Resume(rest));
        assert_eq!(rest.advance(188, 512), Progress::EndOfFile);
    }
}
