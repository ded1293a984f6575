//! Matches stacks against the function names in the engines' files.

use std::collections::HashMap;
use std::rc::Rc;

use pagestall_model::{Cause, Name, Process, Stack, Window, short_name};

use super::engines::{self, Engine, Meaning, Patterns, WaitRule};

/// A thread that spins is in the lock's own function, or just below it.
const SPIN_DEPTH: usize = 2;

/// Caches the results for each frame, since stacks share most of their frames.
#[derive(Default)]
pub struct Frames {
    short_names: HashMap<Name, Rc<str>>,
    /// Keyed by the address of the patterns, and the frame.
    matches: HashMap<(*const Patterns, Name), bool>,
}

impl Frames {
    fn is_in(&mut self, patterns: &Patterns, frame: &Name) -> bool {
        !patterns.is_empty()
            && *self
                .matches
                .entry((patterns, frame.clone()))
                .or_insert_with(|| {
                    let short = self.short_names.entry(frame.clone());
                    patterns.has(short.or_insert_with(|| short_name(frame).into()))
                })
    }

    /// The engines that `process` contains, the most specific first.
    pub fn engines(
        &mut self,
        window: &Window,
        process: &Process,
        stacks: &[&Stack],
    ) -> Vec<&'static Engine> {
        let files = process
            .all_files()
            .filter_map(|id| window.files.get(&id)?.path.as_ref());
        let files = Vec::from_iter(files.take(256));
        let is_recognised = |engine: &&Engine| {
            engine.recognised_by.as_ref().is_none_or(|marks| {
                marks.processes.has_any([&process.name])
                    || marks.libraries.has_any(&process.programs)
                    || marks.threads.has_any(process.by_thread_name.keys())
                    || marks.files.has_any(files.iter().copied())
                    || (stacks.iter().flat_map(|it| &it.user))
                        .any(|it| self.is_in(&marks.functions, it))
            })
        };
        engines::all().iter().filter(is_recognised).collect()
    }

    /// The first of the engines' rules that matches `stack`.
    pub fn rule(
        &mut self,
        engines: &[&'static Engine],
        stack: &Stack,
    ) -> Option<&'static WaitRule> {
        let rules = engines.iter().flat_map(|engine| &engine.waits);
        let mut rules = rules.filter(|rule| match rule.means {
            Meaning::Spin | Meaning::InodeSpin => stack.cause == Cause::OnCpu,
            Meaning::Idle => matches!(stack.cause, Cause::Idle | Cause::Futex | Cause::IoUring),
            _ => matches!(stack.cause, Cause::Idle | Cause::Futex),
        });
        rules.find(|rule| {
            let (frames, depth) = match rule.means {
                Meaning::InodeSpin => (&stack.kernel, usize::MAX),
                Meaning::Spin => (&stack.user, SPIN_DEPTH),
                _ => (&stack.user, usize::MAX),
            };
            let mut inner = frames.iter().enumerate().rev().take(depth);
            inner
                .find(|it| self.is_in(&rule.functions, it.1))
                .is_some_and(|(at, _)| {
                    rule.called_by.is_empty()
                        || frames[..at]
                            .iter()
                            .any(|it| self.is_in(&rule.called_by, it))
                })
        })
    }
}

/// The frames of `stack` that no engine lists as plumbing, innermost first, each with its library.
pub fn own_frames<'a>(
    engines: &[&Engine],
    stack: &'a Stack,
) -> impl Iterator<Item = (String, Option<&'a Name>)> {
    (stack.own_frames()).filter(|(name, _)| !engines.iter().any(|it| it.plumbing.has(name)))
}

/// The innermost of those frames. If that is an unnamed function in a library, its caller is used.
pub fn call_site(engines: &[&Engine], stack: &Stack) -> Option<Name> {
    let mut names = own_frames(engines, stack).map(|it| it.0);
    let first = names.next()?;
    let is_in_library = first.starts_with('[') && !first.ends_with(" code]");
    let caller = names
        .next()
        .filter(|it| is_in_library && !it.starts_with('['));
    Some(Name::new(caller.unwrap_or(first)))
}
