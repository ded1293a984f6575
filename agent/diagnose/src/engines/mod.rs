//! What is known about particular engines: how to recognise each, what its waits mean, and what to
//! advise. Each engine is one TOML file in this folder, and `docs/engines.md` describes the format.

mod patterns;

use std::sync::OnceLock;

use anyhow::{Result, anyhow, bail, ensure};
use pagestall_model::{Keys, Name};
use serde::Deserialize;

pub use self::patterns::{Patterns, TaskPatterns};
use super::{Kind, Reason};

/// If a process matches several, the earliest gives its name, and its advice is tried first.
const BUILT_IN: &[&str] = &[
    include_str!("postgresql.toml"),
    include_str!("mysql.toml"),
    include_str!("mongodb.toml"),
    include_str!("clickhouse.toml"),
    include_str!("redis.toml"),
    include_str!("etcd.toml"),
    include_str!("prometheus.toml"),
    include_str!("lucene.toml"),
    include_str!("rocksdb.toml"),
    include_str!("lmdb.toml"),
    include_str!("duckdb.toml"),
    include_str!("datafusion.toml"),
    include_str!("arrow.toml"),
    include_str!("sqlite.toml"),
    include_str!("jvm.toml"),
    include_str!("go.toml"),
    include_str!("node.toml"),
    include_str!("tokio.toml"),
    include_str!("rayon.toml"),
];
/// The waits of the C library and of language runtimes, which apply to every process.
const COMMON: &str = include_str!("common.toml");

static ALL: OnceLock<Vec<Engine>> = OnceLock::new();

/// Adds the user's engines, each replacing any built-in one of the same name. It has no effect
/// after the first diagnosis.
pub fn install(mut own: Vec<Engine>) {
    let built_in = BUILT_IN
        .iter()
        .chain([&COMMON])
        .filter_map(|text| Engine::parse(text).ok());
    let kept = Vec::from_iter(built_in.filter(|it| own.iter().all(|own| own.name != it.name)));
    own.extend(kept);
    _ = ALL.set(own);
}

pub fn all() -> &'static [Engine] {
    if ALL.get().is_none() {
        install(Vec::new());
    }
    ALL.get().map_or(&[], Vec::as_slice)
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Engine {
    pub name: String,
    /// It is a packaged server, so advice to change its code is left out.
    #[serde(default)]
    pub server: bool,
    /// Its threads run the tasks of a scheduler that preempts them. It replaces a thread that blocks in a
    /// system call, but not one that blocks in a page fault.
    #[serde(default)]
    pub schedules_tasks: bool,
    /// If this is absent, the waits apply to every process, and no process is named after the
    /// engine.
    pub recognised_by: Option<Marks>,
    /// Functions that only wait on behalf of their caller, and so are never shown as a call site.
    #[serde(default)]
    pub plumbing: Patterns,
    #[serde(default)]
    pub waits: Vec<WaitRule>,
    #[serde(default)]
    pub work: Vec<WorkRule>,
    #[serde(default)]
    advice: Vec<Advice>,
}

/// Work that is often needless, such as a scan for lack of an index. Only its user can tell, so it is no finding.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WorkRule {
    pub functions: Patterns,
    /// It follows "Busy".
    pub doing: String,
    pub advice: String,
}

/// The signs by which an engine is recognised. One match is enough.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Marks {
    pub processes: TaskPatterns,
    pub libraries: Patterns,
    pub threads: TaskPatterns,
    pub files: Patterns,
    pub functions: Patterns,
    /// Any program in Go.
    pub go: bool,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WaitRule {
    pub functions: Patterns,
    /// If this is not empty, one of these must be among the callers.
    #[serde(default)]
    pub called_by: Patterns,
    /// If this is not empty, the function's own caller must be in one of these programs or libraries.
    #[serde(default)]
    pub called_from: Patterns,
    /// The rule does not apply if the thread that ended the wait is known to have been in none of these.
    #[serde(default)]
    pub woken_from: Patterns,
    pub means: Meaning,
    /// What is waited for, in words.
    pub object: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Meaning {
    Idle,
    /// Both locks and idle pools wait here, and only a named caller could tell them apart.
    Unclear,
    /// One of the engine's own locks, which a client can hold for as long as it likes.
    Lock,
    /// A briefly held lock. Waits for it are charged to whatever its holder waits for.
    Latch,
    Mutex,
    Semaphore,
    Retry,
    /// It waits for its turn, since the engine runs only so many operations at once.
    ConcurrencyLimit,
    /// It waits for a child process, and does nothing else meanwhile.
    Child,
    BlockedOutput,
    WriteStall,
    /// Spinning on the CPU for a lock in user space.
    Spin,
    /// Spinning on the CPU for an inode's lock in the kernel.
    InodeSpin,
    /// It waits for I/O that another thread or process does for it.
    Storage,
    InterpreterLock,
    /// It waits for a garbage collection to end.
    CollectionPause,
    /// It waits for the end of a pause of all threads, which is a collection if the other pauses are.
    Pause,
    /// It collects garbage. This and the rest are work on a CPU.
    Collection,
    Spill,
    /// It loads what its own cache lacked, or makes room for that.
    CacheMiss,
}

impl Meaning {
    /// Whether it is CPU time that does none of the program's work.
    pub fn is_overhead(self) -> bool {
        matches!(self, Self::Collection | Self::Spill | Self::CacheMiss)
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Advice {
    kind: Option<String>,
    reason: Option<String>,
    object: Option<String>,
    /// It is to shrink the engine's own memory, and so applies only where that could free enough.
    #[serde(default)]
    shrinks: bool,
    text: String,
}

/// What advice is wanted for. The default asks for an engine's fallback advice.
#[derive(Clone, Copy, Default)]
pub struct Question<'a> {
    pub kind: Option<Kind>,
    pub reason: Option<Reason>,
    pub object: Option<&'a Name>,
    pub can_shrink: bool,
}

impl Engine {
    pub fn parse(text: &str) -> Result<Self> {
        let inert = |text: &str| text.replace(|c| c != '\n' && Name::is_unsafe(c), " ");
        let mut engine: Self = toml::from_str(text).map_err(|error| {
            // Text from a web page has these, and the error shows them as if they were spaces.
            let line = error
                .span()
                .and_then(|at| text.get(..at.start))
                .map(|it| it.matches('\n').count());
            let hint = match line.and_then(|it| text.lines().nth(it)) {
                Some(line) if line.contains('\u{a0}') => {
                    "; the line has no-break spaces, so type its spaces again"
                }
                _ => "",
            };
            anyhow!("{}{hint}", inert(error.to_string().trim_end()))
        })?;
        ensure!(!engine.name.trim().is_empty(), "its name is empty");
        for advice in &engine.advice {
            ensure!(
                !advice.text.trim().is_empty(),
                "an advice has an empty text"
            );
            check::<Kind>("kind", advice.kind.as_deref())?;
            check::<Reason>("reason", advice.reason.as_deref())?;
        }
        // Reports print these without escaping, so remove control characters here.
        let objects = engine.waits.iter_mut().filter_map(|it| it.object.as_mut());
        let texts =
            (engine.advice.iter_mut()).flat_map(|it| it.object.iter_mut().chain([&mut it.text]));
        for text in objects.chain(texts).chain([&mut engine.name]) {
            *text = Vec::from_iter(inert(text).split_whitespace()).join(" ");
        }
        Ok(engine)
    }

    /// The first advice that matches.
    pub fn advice(&self, question: Question) -> Option<&str> {
        let Question {
            kind,
            reason,
            object,
            can_shrink,
        } = question;
        let fits = |it: &&Advice| {
            it.kind.as_deref() == kind.map(Kind::key)
                && (can_shrink || !it.shrinks)
                && it
                    .reason
                    .as_deref()
                    .is_none_or(|it| Some(it) == reason.map(Reason::key))
                && it
                    .object
                    .as_ref()
                    .is_none_or(|it| Some(it.as_bytes()) == object.map(Name::bytes))
        };
        self.advice.iter().find(fits).map(|it| it.text.as_str())
    }
}

fn check<K: Keys>(key: &str, value: Option<&str>) -> Result<()> {
    if let Some(value) = value.filter(|it| K::named(it).is_none()) {
        let known = Vec::from_iter(K::EACH.iter().map(|it| it.name())).join(", ");
        bail!("an advice has the {key} {value:?}, which is none of {known}");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_file_is_read_and_its_advice_can_be_reached() {
        for text in BUILT_IN.iter().chain([&COMMON]) {
            let engine = Engine::parse(text).unwrap();
            for object in engine.advice.iter().filter_map(|it| it.object.as_ref()) {
                assert!(
                    engine
                        .waits
                        .iter()
                        .any(|it| it.object.as_ref() == Some(object)),
                    "{object}"
                );
            }
            assert_eq!(
                engine.server,
                engine.advice(Question::default()).is_some(),
                "{}",
                engine.name
            );
        }
    }

    #[test]
    fn a_file_as_an_editor_saves_it_is_the_same() {
        let text = "\u{feff}name = 'mine'\r\n[[advice]]\r\nkind = 'disk_bound'\r\ntext = '''\r\nSet\r\n  it.'''\r\n";
        let engine = Engine::parse(text).unwrap();
        assert_eq!(
            engine.advice(Question {
                kind: Some(Kind::DiskBound),
                reason: Some(Reason::Sync),
                ..Question::default()
            }),
            Some("Set it.")
        );
    }
}
