//! What the recent findings are about. An alert looks that up, also between the bursts of a stall.

use std::collections::BTreeMap;

use pagestall_diagnose::{Incident, Kind};
use pagestall_model::{Name, SECOND_NS, Span};

use crate::daemon::Address;
use crate::daemon::groups::{Key, Labels};
use crate::daemon::incidents::ongoing_link;

const KEPT_NS: u64 = 900 * SECOND_NS;
/// A link is renewed after this long, so that it does not lead to what the record has lost.
const LINK_NS: u64 = 3600 * SECOND_NS;
const MOST: usize = 128;

pub struct FindingView {
    pub incident: Incident,
    /// It is empty without a record.
    pub url: String,
}

struct Recent {
    /// The latest, with any subject and culprit that only earlier ones had.
    incident: Incident,
    link: String,
    linked_at: u64,
}

#[derive(Default)]
pub struct RecentFindings(BTreeMap<(Name, Option<Name>, Kind), Recent>);

impl RecentFindings {
    pub fn add(&mut self, mut incident: Incident) {
        let key = (
            incident.name.clone(),
            incident.cgroup.clone(),
            incident.finding.kind,
        );
        let mut link = None;
        if let Some(old) = self.0.remove(&key) {
            if old.incident.finding.reason == incident.finding.reason {
                incident.finding.subject =
                    incident.finding.subject.or(old.incident.finding.subject);
                incident.culprit = incident.culprit.or(old.incident.culprit);
            }
            // Each kill has its own minutes before.
            if incident.finding.kind != Kind::Killed {
                let is_current = incident.span.to < old.linked_at + LINK_NS;
                link = is_current.then_some((old.link, old.linked_at));
                incident.span = Span::ending(
                    incident.span.to.max(old.incident.span.to),
                    incident.span.ns(),
                );
            }
        }
        let (link, linked_at) = link.unwrap_or_else(|| (ongoing_link(&incident), incident.span.to));
        self.0.insert(
            key,
            Recent {
                incident,
                link,
                linked_at,
            },
        );
        if self.0.len() > MOST
            && let Some((oldest, _)) = self.0.iter().min_by_key(|it| it.1.incident.span.to)
        {
            self.0.remove(&oldest.clone());
        }
    }

    pub fn expire(&mut self, now_ns: u64) {
        self.0
            .retain(|_, it| it.incident.span.to + KEPT_NS > now_ns);
    }

    pub fn has(&self, group: &Key) -> bool {
        self.0
            .keys()
            .any(|(name, cgroup, _)| group.is(name, cgroup.as_ref()))
    }

    pub fn show(&self, address: Option<&Address>) -> Vec<(Labels, FindingView)> {
        let show = |Recent { incident, link, .. }: &Recent| {
            let view = FindingView {
                incident: incident.clone(),
                url: address.map(|it| it.join(link)).unwrap_or_default(),
            };
            let key = Key::named(&incident.name, incident.cgroup.as_ref());
            (key.labels(incident.pod.as_ref()), view)
        };
        self.0.values().map(show).collect()
    }
}
