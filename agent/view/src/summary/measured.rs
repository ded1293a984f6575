//! A figure together with how well it is known.

use pagestall_model::{Counter, Figure, Sources};

#[derive(Clone, Copy, Debug)]
pub enum Measured<'a, T> {
    Exact(T),
    Estimate(T),
    /// It was not measured, for this reason.
    Missing(&'a str),
}

impl<'a, T> Measured<'a, T> {
    pub fn of(sources: &'a Sources, figure: Figure, value: T) -> Self {
        match sources.why_missing(figure) {
            Some(reason) => Self::Missing(reason),
            None if sources.is_estimate(figure) => Self::Estimate(value),
            None => Self::Exact(value),
        }
    }

    pub fn counter(sources: &'a Sources, counter: Counter, value: T) -> Self {
        match counter.needs() {
            _ if !sources.counters.contains(&counter) => Self::Missing(Sources::TOO_NEW),
            Some(figure) => Self::of(sources, figure, value),
            None => Self::Exact(value),
        }
    }

    pub fn known(&self) -> Option<&T> {
        match self {
            Self::Exact(value) | Self::Estimate(value) => Some(value),
            Self::Missing(_) => None,
        }
    }

    pub fn why_missing(&self) -> Option<&'a str> {
        match self {
            Self::Missing(reason) => Some(reason),
            _ => None,
        }
    }
}

impl<T: Copy + Default + PartialEq> Measured<'_, T> {
    /// Formats it with `words`. A non-zero estimate gets a `~`, and a missing figure is "n/a".
    pub fn show(&self, words: impl Fn(T) -> String) -> String {
        match *self {
            Self::Estimate(value) if value != T::default() => format!("~{}", words(value)),
            Self::Exact(value) | Self::Estimate(value) => words(value),
            Self::Missing(_) => "n/a".to_owned(),
        }
    }
}
