//! The lists of names in an engine's file, in which `*` and `?` are wildcards.

use pagestall_model::Name;
use serde::Deserialize;
use wildmatch::WildMatch;

/// The kernel keeps this much of the name of a process or a thread.
const NAME_BYTES: usize = 15;

#[derive(Debug, Default, Deserialize)]
#[serde(from = "Vec<String>")]
pub struct Patterns(Vec<WildMatch>);

impl From<Vec<String>> for Patterns {
    fn from(texts: Vec<String>) -> Self {
        Self(texts.iter().map(|it| WildMatch::new(it.trim())).collect())
    }
}

impl Patterns {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| pattern.matches(name))
    }

    pub fn has_any<'a>(&self, names: impl IntoIterator<Item = &'a Name>) -> bool {
        !self.is_empty() && names.into_iter().any(|it| self.has(&it.text()))
    }
}

/// Patterns for the names of processes or threads, which the kernel may have cut short.
#[derive(Debug, Default, Deserialize)]
#[serde(from = "Vec<String>")]
pub struct TaskPatterns {
    whole: Patterns,
    /// What may be left of those names after the cut.
    cut: Patterns,
}

impl From<Vec<String>> for TaskPatterns {
    fn from(texts: Vec<String>) -> Self {
        Self {
            cut: Patterns(texts.iter().flat_map(|it| beginnings(it.trim())).collect()),
            whole: texts.into(),
        }
    }
}

impl TaskPatterns {
    pub fn has_any<'a>(&self, names: impl IntoIterator<Item = &'a Name>) -> bool {
        names.into_iter().any(|name| {
            self.whole.has_any([name])
                || name.bytes().len() == NAME_BYTES && self.cut.has_any([name])
        })
    }
}

/// The beginnings of `pattern` that could match a name that was cut. Each must spell out most of
/// that name, or the start of `*-compaction` would match every long name.
fn beginnings(pattern: &str) -> impl Iterator<Item = WildMatch> {
    // The cut may fall within a character, and the longest beginning has a `*` beside every byte.
    let all = (1..=2 * NAME_BYTES).filter_map(|length| pattern.as_bytes().get(..length));
    all.filter(|start| {
        let spelled = start.iter().filter(|byte| **byte != b'*').count();
        (NAME_BYTES.div_ceil(2)..=NAME_BYTES).contains(&spelled)
    })
    .map(|start| WildMatch::new(&Name::new(start).text()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_matches_as_the_kernel_keeps_it() {
        for (pattern, name, matches) in [
            ("analytics-engine-server", "analytics-engine-server", true),
            ("analytics-engine-*", "analytics-engine-7", true),
            ("pool-*-thread-worker", "pool-12-thread-worker", true),
            ("*-compaction-thread", "l0-compaction-thread", true),
            ("хранилище-данных", "хранилище-данных", true),
            ("analytics-engine-server", "analytics-eng", false),
            ("analytics", "analytics-engine-server", false),
            ("*-compaction-thread", "systemd-journal-remote", false),
            ("*-compaction-thread", "a-long-process-name", false),
        ] {
            let kept = Name::new(&name.as_bytes()[..name.len().min(NAME_BYTES)]);
            let patterns = TaskPatterns::from(vec![pattern.to_owned()]);
            assert_eq!(patterns.has_any([&kept]), matches, "{pattern} {name}");
        }
    }
}
