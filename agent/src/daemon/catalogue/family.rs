//! The types with which the catalogue declares a metric and reads its samples.

use std::borrow::Cow;

use pagestall_model::{Figure, Histogram, seconds};
use prometheus_client::metrics::MetricType;

use crate::daemon::series::Detail;
use crate::daemon::totals::Snapshot;

/// One metric, which has series for each `T`: a group, a cgroup or the daemon.
pub struct Family<T> {
    /// The full name, as used in a query.
    pub name: &'static str,
    pub kind: MetricType,
    pub help: &'static str,
    /// Its labels in addition to those that identify the `T`.
    pub labels: &'static [&'static str],
    /// The metric has no series on a host that cannot measure this figure.
    pub needs: Option<Figure>,
    /// Whether a `T`'s series are left out while all are zero. `rate()` then misses the first
    /// increase, so use it only for detail, never for what alerts and the time budget rely on.
    pub once_used: bool,
    /// The least detail at which a group has it.
    pub detail: Detail,
    read: Read<T>,
}

type Read<T> = fn(&T, &mut Samples);

/// Declares `fn KIND(name, help, read) -> Family`.
macro_rules! kinds {
    ($($function:ident: $kind:ident),+) => {$(
        pub(super) const fn $function<T>(name: &'static str, help: &'static str, read: Read<T>) -> Family<T> {
            Family {
                name,
                kind: MetricType::$kind,
                help,
                labels: &[],
                needs: None,
                once_used: false,
                detail: Detail::Full,
                read,
            }
        }
    )+};
}
kinds!(counter: Counter, gauge: Gauge, histogram: Histogram, info: Info);

impl<T> Family<T> {
    pub(super) const fn by(self, labels: &'static [&'static str]) -> Self {
        Self { labels, ..self }
    }

    pub(super) const fn needs(self, figure: Figure) -> Self {
        Self {
            needs: Some(figure),
            ..self
        }
    }

    pub(super) const fn from(self, detail: Detail) -> Self {
        Self { detail, ..self }
    }

    pub(super) const fn once_used(self) -> Self {
        Self {
            once_used: true,
            ..self
        }
    }

    /// The name without the suffix that the encoders add.
    pub fn stem(&self) -> &'static str {
        let suffix = match self.kind {
            MetricType::Counter => "_total",
            MetricType::Info => "_info",
            _ => "",
        };
        self.name.strip_suffix(suffix).unwrap_or(self.name)
    }
}

pub enum Value {
    Whole(u64),
    Real(f64),
    /// Each bucket's upper bound and its own count.
    Latency {
        sum: f64,
        buckets: Vec<(f64, u64)>,
    },
}

impl Value {
    pub fn series(&self) -> usize {
        match self {
            Self::Latency { buckets, .. } => buckets.len() + 2,
            _ => 1,
        }
    }

    fn is_zero(&self) -> bool {
        match self {
            Self::Whole(n) => *n == 0,
            Self::Real(x) => *x == 0.0,
            Self::Latency { buckets, .. } => buckets.iter().all(|(_, count)| *count == 0),
        }
    }

    /// Reduces a histogram to every other bucket from `least` seconds up to about one second, so
    /// that the bounds are powers of four.
    pub(super) fn latency(histogram: &Histogram, least: f64) -> Self {
        Self::buckets(histogram, |index, bound| {
            index % 2 == 0 && (least..2.0).contains(&bound)
        })
    }

    /// Reduces a histogram to the buckets that `is_kept` accepts by their index and bound.
    pub(super) fn buckets(histogram: &Histogram, is_kept: impl Fn(usize, f64) -> bool) -> Self {
        let mut buckets = Vec::new();
        let mut carried = 0;
        for (index, (bound, count)) in histogram.buckets().enumerate() {
            carried += count;
            if bound.is_infinite() || is_kept(index, bound) {
                buckets.push((bound, std::mem::take(&mut carried)));
            }
        }
        let sum = seconds(histogram.sum_ns);
        Self::Latency { sum, buckets }
    }
}

impl From<u64> for Value {
    fn from(n: u64) -> Self {
        Self::Whole(n)
    }
}

impl From<u32> for Value {
    fn from(n: u32) -> Self {
        Self::Whole(n.into())
    }
}

impl From<f64> for Value {
    fn from(x: f64) -> Self {
        Self::Real(x)
    }
}

pub struct Sample {
    /// Values for [`Family::labels`].
    pub labels: Vec<Cow<'static, str>>,
    pub value: Value,
}

/// Collects the samples that a family gives for one group, cgroup or daemon.
pub struct Samples<'a> {
    pub(super) snapshot: &'a Snapshot,
    pub(super) has_subjects: bool,
    list: Vec<Sample>,
}

impl<'a> Samples<'a> {
    pub fn new(snapshot: &'a Snapshot, has_subjects: bool) -> Self {
        let list = Vec::new();
        Self {
            snapshot,
            has_subjects,
            list,
        }
    }

    /// The samples of `subject` that are exported at `detail`.
    pub fn read<T>(&mut self, family: &Family<T>, subject: &T, detail: Detail) -> &[Sample] {
        self.list.clear();
        if detail >= family.detail && family.needs.is_none_or(|it| self.snapshot.sources.has(it)) {
            (family.read)(subject, self);
        }
        let drops_zeros = detail < Detail::Full && !matches!(family.kind, MetricType::Gauge);
        if drops_zeros || family.once_used && self.list.iter().all(|it| it.value.is_zero()) {
            self.list.retain(|it| !it.value.is_zero());
        }
        &self.list
    }

    pub(super) fn add<const N: usize>(
        &mut self,
        labels: [impl Into<Cow<'static, str>>; N],
        value: impl Into<Value>,
    ) {
        self.list.push(Sample {
            labels: labels.map(Into::into).into(),
            value: value.into(),
        });
    }

    pub(super) fn only(&mut self, value: impl Into<Value>) {
        self.add([""; 0], value);
    }

    pub(super) fn if_known(&mut self, value: Option<impl Into<Value>>) {
        value.into_iter().for_each(|value| self.only(value));
    }

    /// One sample for each of `keys`, from the counters of a tally.
    pub(super) fn each<V: Into<Value>, const N: usize>(
        &mut self,
        keys: [&'static str; N],
        values: [V; N],
    ) {
        for (key, value) in keys.into_iter().zip(values) {
            self.add([key], value);
        }
    }
}
