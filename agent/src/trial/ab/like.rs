//! Plans `ab --like`: scales another load down to this machine, and lists the remedies ("choices")
//! to try on it. This module does no I/O.

use std::time::Duration;

use pagestall_diagnose::{Access, Shape};
use pagestall_model::units;
use pagestall_reader::{Advice, Method};

use crate::trial::scan::Content;

/// How long a trial of a choice may take. A thrashing one could need hours for a whole pass.
pub const CHOICE_TIME: Duration = Duration::from_secs(1);

const PAGE: u64 = 4096;
const MOST_FILES: usize = 256;
const MOST_THREADS: usize = 1024;
const MOST_PROCESSES: usize = 32;
/// With less cache than this share of the data, nearly every read misses anyway.
const LEAST_CACHED: u64 = 8;
/// A thread with this much cache does not lose its readahead before using it.
const AMPLE_BYTES: u64 = 16 << 20;
/// Random reads that a thread makes in one file before it turns to another.
const READS_PER_VISIT: u64 = 32;

/// One thing that the load's owner could do, such as adding memory or using fewer threads.
#[derive(Clone, Debug, PartialEq)]
pub struct Choice {
    pub key: &'static str,
    pub label: String,
    pub method: Method,
    pub advice: Option<Advice>,
    pub threads: usize,
    /// The memory left for the page cache or for buffers. `None` means no limit.
    pub room_bytes: Option<u64>,
    /// The memory limit of the real load that `room_bytes` corresponds to.
    pub stands_for_bytes: Option<u64>,
}

pub struct Like {
    /// The shape of the real load.
    pub given: Shape,
    /// The same shape, scaled to this machine.
    pub here: Shape,
    pub choices: Vec<Choice>,
}

impl Like {
    /// Scales `given` to `bytes` of data and `cpus`. Each of `limits` becomes a "more memory"
    /// choice.
    pub fn new(given: Shape, bytes: u64, cpus: usize, limits: &[u64]) -> Self {
        let scale = units::share(bytes, given.data_bytes());
        let here = scaled(&given, scale, cpus);
        let (method, advice) = match here.access {
            Access::Mmap => (Method::Mmap, Advice::Normal),
            Access::MmapRandom => (Method::MmapTuned, Advice::Random),
            Access::Pread => (Method::Pread, Advice::Normal),
        };
        let private = given.seen.as_ref().map_or(0, |it| it.private_bytes);
        let today = Choice {
            key: "as_today",
            label: "as today".into(),
            method,
            advice: Some(advice),
            threads: here.threads,
            room_bytes: here.room_bytes,
            stands_for_bytes: given.room_bytes.map(|it| it.saturating_add(private)),
        };
        let other = |key, label: &str| Choice {
            key,
            label: label.into(),
            ..today.clone()
        };
        let with_limit = |limit: u64, label: &str| Choice {
            room_bytes: Some((limit.saturating_sub(private) as f64 * scale) as u64),
            stands_for_bytes: Some(limit),
            ..other("more_memory", label)
        };
        let mut choices = vec![today.clone()];
        choices.extend(limits.iter().map(|it| with_limit(*it, &units::bytes(*it))));
        if limits.is_empty() && here.room_bytes.is_some() {
            let fit = private.saturating_add(given.data_bytes());
            let enough = units::round_up(fit.saturating_add(fit / 10));
            let more = enough.max(
                today
                    .stands_for_bytes
                    .map_or(0, |it| it.saturating_add(it / 4)),
            );
            choices.push(with_limit(more, "more memory"));
        }
        choices.extend((here.threads > 1).then(|| Choice {
            threads: here.threads.div_ceil(4),
            ..other("fewer_threads", "fewer threads")
        }));
        choices.push(Choice {
            method: Method::MmapTuned,
            advice: None,
            ..other("best_madvise", "best madvise")
        });
        choices.push(Choice {
            method: Method::Uring,
            ..other("uring_direct", "io_uring")
        });
        Self {
            given,
            here,
            choices,
        }
    }

    pub fn content(&self) -> Content {
        let visits = self.here.threads.max(self.here.files.len()) as u64;
        match self.here.random_bytes {
            Some(size) => Content::Scattered {
                size,
                every: (self.here.data_bytes() / visits / READS_PER_VISIT).max(1),
            },
            None => Content::Bytes,
        }
    }
}

/// Scales a shape, keeping the two ratios that cause a thrash: data to cache, and cache to threads.
fn scaled(given: &Shape, scale: f64, cpus: usize) -> Shape {
    let times = |bytes: u64| (bytes as f64 * scale) as u64;
    let least = given.random_bytes.unwrap_or(PAGE).next_multiple_of(PAGE);
    let most_files = (times(given.data_bytes()) / least).clamp(1, MOST_FILES as u64);
    let each = given.files.len().div_ceil(most_files as usize);
    let size = |files: &[u64]| files.iter().map(|it| times(*it)).sum::<u64>();
    let files = given.files.chunks(each).map(size);
    let files = Vec::from_iter(files.map(|it| (it / PAGE * PAGE).max(least)));
    let data: u64 = files.iter().sum();

    let their_cpus = given.seen.as_ref().map_or(cpus, |it| it.cpus.max(cpus));
    let mut threads = (given.threads.saturating_mul(cpus).div_ceil(their_cpus)).min(MOST_THREADS);
    let mut room_bytes = given.room_bytes.map(times);
    if let Some((room, theirs)) = room_bytes.as_mut().zip(given.room_bytes) {
        let each = (theirs / given.threads as u64).clamp(1, AMPLE_BYTES);
        *room = (*room).max((each * threads as u64).min(data / LEAST_CACHED));
        threads = threads.min(room.div_ceil(each).max(1) as usize);
    }
    Shape {
        files,
        room_bytes,
        threads,
        processes: given.processes.min(threads).min(MOST_PROCESSES),
        seen: None,
        ..*given
    }
}

#[cfg(test)]
mod tests {
    use pagestall_diagnose::Observed;

    use super::*;

    const MIB: u64 = 1 << 20;

    fn shape(files: usize, data_mib: u64, room_mib: u64, threads: usize) -> Shape {
        Shape {
            files: vec![data_mib * MIB / files as u64; files],
            room_bytes: Some(room_mib * MIB),
            threads,
            processes: 1,
            ..Shape::default()
        }
    }

    #[test]
    fn a_load_that_fits_the_machine_is_taken_as_it_is() {
        let like = Like::new(shape(8, 512, 20, 32), 512 * MIB, 2, &[]);
        assert_eq!(like.here, like.given);
        let keys = Vec::from_iter(like.choices.iter().map(|it| it.key));
        let all = "as_today more_memory fewer_threads best_madvise uring_direct";
        assert_eq!(keys.join(" "), all);
        assert_eq!(like.choices[1].room_bytes, Some(564 * MIB));
    }

    #[test]
    fn scaling_keeps_the_share_that_is_cached_and_each_threads_room() {
        let here = |given| Like::new(given, 1024 * MIB, 4, &[]).here.to_string();
        assert_eq!(
            here(shape(64, 102_400, 51_200, 16)),
            "mmap,files=64,data=1G,room=512M,threads=16"
        );
        // 2 MiB each.
        assert_eq!(
            here(shape(1024, 1 << 20, 2048, 1024)),
            "mmap,files=256,data=1G,room=128M,threads=64"
        );
        let seen = Some(Observed {
            who: String::new(),
            cpus: 64,
            private_bytes: 0,
        });
        assert_eq!(
            here(Shape {
                seen,
                ..shape(1, 1024, 512, 128)
            }),
            "mmap,data=1G,room=512M,threads=8"
        );
    }

    #[test]
    fn limits_are_in_the_real_loads_terms() {
        let mut given = shape(1, 10_240, 1024, 1);
        given.seen = Some(Observed {
            who: String::new(),
            cpus: 2,
            private_bytes: 3072 * MIB,
        });
        let like = Like::new(given, 1280 * MIB, 2, &[7168 * MIB]);
        assert_eq!(like.choices[1].label, "7.0 GiB");
        assert_eq!(like.choices[1].room_bytes, Some(512 * MIB));
    }
}
