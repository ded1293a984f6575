//! Encodes a snapshot in the Prometheus text format or in OpenMetrics.

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeLabel, EncodeLabelSet, LabelSetEncoder, MetricEncoder, NoLabelSet,
    prometheus_text, text,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::catalogue::{self, Family, Sample, Samples, Value};
use super::groups::Labels;
use super::series::Detail;
use super::totals::Snapshot;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    Text,
    OpenMetrics,
}

impl Format {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Text => prometheus_text::CONTENT_TYPE,
            Self::OpenMetrics => "application/openmetrics-text; version=1.0.0; charset=utf-8",
        }
    }
}

pub fn encode(
    snapshot: Arc<Snapshot>,
    format: Format,
    has_subjects: bool,
) -> Result<String, String> {
    let mut registry = Registry::default();
    registry.register_collector(Box::new(Scrape {
        snapshot,
        has_subjects,
    }));
    let mut body = String::new();
    match format {
        Format::Text => prometheus_text::encode(&mut body, &registry),
        Format::OpenMetrics => text::encode(&mut body, &registry),
    }
    .map_err(|_| "cannot encode the metrics")?;
    Ok(body)
}

struct Scrape {
    snapshot: Arc<Snapshot>,
    has_subjects: bool,
}

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scrape").finish_non_exhaustive()
    }
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let (all, encoder) = (&*self.snapshot, &mut encoder);
        for family in catalogue::GROUP.iter().copied().flatten() {
            self.encode_family(
                encoder,
                family,
                all.groups.iter().map(|it| (&it.0, &it.1, it.1.detail)),
            )?;
        }
        for family in catalogue::RECENT {
            self.encode_family(encoder, family, all.findings.iter().map(in_full))?;
        }
        for family in catalogue::ENDINGS {
            self.encode_family(encoder, family, all.endings.iter().map(in_full))?;
        }
        for family in catalogue::CGROUP {
            self.encode_family(
                encoder,
                family,
                all.cgroups.iter().filter(|it| it.1.is_shown).map(in_full),
            )?;
        }
        for family in catalogue::DAEMON {
            self.encode_family(
                encoder,
                family,
                [(&Labels::new(), all, Detail::Full)].into_iter(),
            )?;
        }
        Ok(())
    }
}

fn in_full<T>((labels, subject): &(Labels, T)) -> (&Labels, &T, Detail) {
    (labels, subject, Detail::Full)
}

impl Scrape {
    fn encode_family<'a, T: 'a>(
        &self,
        encoder: &mut DescriptorEncoder,
        family: &Family<T>,
        subjects: impl Iterator<Item = (&'a Labels, &'a T, Detail)>,
    ) -> fmt::Result {
        if family
            .needs
            .is_some_and(|it| !self.snapshot.sources.has(it))
        {
            return Ok(());
        }
        let mut encoder =
            encoder.encode_descriptor(family.stem(), family.help, None, family.kind)?;
        let mut samples = Samples::new(&self.snapshot, self.has_subjects);
        for (subject_labels, subject, detail) in subjects {
            for sample in samples.read(family, subject, detail) {
                let labels = LabelSet {
                    subject: subject_labels,
                    names: family.labels,
                    sample,
                };
                encode_value(encoder.encode_family(&labels)?, family.kind, &sample.value)?;
            }
        }
        Ok(())
    }
}

fn encode_value(mut encoder: MetricEncoder, kind: MetricType, value: &Value) -> fmt::Result {
    match (kind, value) {
        (MetricType::Info, _) => encoder.encode_info(&Vec::<(&str, &str)>::new()),
        (_, Value::Latency { sum, buckets }) => {
            let count = buckets.iter().map(|(_, count)| count).sum();
            encoder.encode_histogram::<NoLabelSet>(*sum, count, buckets, None)
        }
        (MetricType::Counter, Value::Whole(n)) => {
            encoder.encode_counter::<NoLabelSet, _, u64>(n, None)
        }
        (MetricType::Counter, Value::Real(x)) => {
            encoder.encode_counter::<NoLabelSet, _, u64>(x, None)
        }
        (_, Value::Whole(n)) => encoder.encode_gauge(n),
        (_, Value::Real(x)) => encoder.encode_gauge(x),
    }
}

struct LabelSet<'a> {
    subject: &'a [(&'static str, String)],
    names: &'a [&'static str],
    sample: &'a Sample,
}

impl EncodeLabelSet for LabelSet<'_> {
    fn encode(&self, encoder: &mut LabelSetEncoder) -> fmt::Result {
        let subject = self.subject.iter().map(|(name, value)| (*name, &**value));
        let values = self.sample.labels.iter().map(|value| &**value);
        subject
            .chain(self.names.iter().copied().zip(values))
            .try_for_each(|label| label.encode(encoder.encode_label()))
    }
}
