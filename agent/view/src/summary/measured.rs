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

    /// `value`, unless there is a reason why it is missing.
    pub fn unless(why_missing: Option<&'a str>, value: T) -> Self {
        why_missing.map_or(Self::Exact(value), Self::Missing)
    }

    pub fn known(&self) -> Option<&T> {
        match self {
            Self::Exact(value) | Self::Estimate(value) => Some(value),
            Self::Missing(_) => None,
        }
    }

    /// What goes before a number that is worked out from it: `~` for an estimate above zero.
    pub fn mark(&self, is_above_zero: bool) -> &'static str {
        match self {
            Self::Estimate(_) if is_above_zero => "~",
            _ => "",
        }
    }

    pub fn why_missing(&self) -> Option<&'a str> {
        match self {
            Self::Missing(reason) => Some(reason),
            _ => None,
        }
    }
}

impl<T> Measured<'_, Vec<T>> {
    /// The entries that are known. A view must not take an empty list for none: see
    /// [`Self::why_missing`].
    pub fn list(&self) -> &[T] {
        self.known().map_or(&[], Vec::as_slice)
    }
}

impl<T: Copy + Default + PartialEq> Measured<'_, T> {
    /// Formats it with `words`. A non-zero estimate gets a `~`, and a missing figure is "n/a".
    pub fn show(&self, words: impl Fn(T) -> String) -> String {
        match self.known() {
            Some(value) => self.mark(*value != T::default()).to_owned() + &words(*value),
            None => "n/a".to_owned(),
        }
    }
}
