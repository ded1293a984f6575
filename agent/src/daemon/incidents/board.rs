//! The incidents that the routes list.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pagestall_diagnose::{Incident, Kind};
use pagestall_model::{Name, SECOND_NS, Span};
use pagestall_view::html::front_page::{FrontPage, Row};
use pagestall_view::json;
use pagestall_view::summary::{LookBack, report_link};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::tracker::{Change, Phase};
use crate::daemon::Address;

/// Beyond this many, the oldest are forgotten.
const MOST: usize = 2000;
const MOST_ON_PAGE: usize = 200;
/// How far a link reaches past the start of an incident whose end is not yet known.
const ONGOING_NS: u64 = 600 * SECOND_NS;

/// An incident as it is listed, and as a line of the record's index.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub id: u64,
    from_ns: u64,
    pub to_ns: u64,
    #[serde(skip)]
    pub is_ongoing: bool,
    /// Its entry of `incidents`, kept as text, which takes a tenth of the memory.
    json: Box<RawValue>,
    row: Row,
}

pub struct Board {
    host: Name,
    address: Address,
    /// The record's folder. Without one, there are no reports to link to.
    record: Option<Name>,
    keep_ns: u64,
    entries: Mutex<HashMap<u64, Arc<Entry>>>,
}

/// A link to the report on `incident` that stays the same, and stays useful, while it goes on.
pub fn ongoing_link(incident: &Incident) -> String {
    let mut span = incident.period();
    if incident.finding.kind != Kind::Killed {
        span.to = span.to.max(span.from.saturating_add(ONGOING_NS));
    }
    report_link(incident, span)
}

impl Board {
    pub fn new(host: Name, address: Address, record: Option<&Path>, keep_ns: u64) -> Self {
        Self {
            host,
            address,
            record: record.map(Name::from_os),
            keep_ns,
            entries: Mutex::default(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<u64, Arc<Entry>>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds entries in the order in which they were written, so that the last of each incident stays.
    pub fn restore(&self, entries: impl Iterator<Item = Entry>) {
        entries.for_each(|it| self.insert(it.into()));
    }

    pub fn post(&self, change: &Change) -> Arc<Entry> {
        let (incident, is_ongoing) = (&change.incident, change.phase != Phase::Ended);
        let look_back = LookBack {
            incidents: Vec::new(),
            place: self.record.clone().unwrap_or_default(),
            is_list: true,
            is_served: true,
        };
        let (mut json, mut row) = (json::incident(&look_back, incident), Row::of(incident));
        if self.record.is_none() {
            json["command"] = Value::Null;
        }
        if is_ongoing {
            row.link = ongoing_link(incident);
        }
        let entry = Arc::new(Entry {
            id: change.id,
            from_ns: incident.span.from,
            to_ns: incident.span.to,
            is_ongoing,
            json: to_raw_value(&json).unwrap_or_default(),
            row,
        });
        self.insert(entry.clone());
        entry
    }

    fn insert(&self, entry: Arc<Entry>) {
        let mut entries = self.lock();
        entries.insert(entry.id, entry);
        if entries.len() > MOST
            && let Some(oldest) = entries.values().min_by_key(|it| it.to_ns).map(|it| it.id)
        {
            entries.remove(&oldest);
        }
    }

    pub fn expire(&self, now_ns: u64) {
        (self.lock()).retain(|_, it| it.to_ns.saturating_add(self.keep_ns) > now_ns);
    }

    /// Those that overlap `span`, newest first.
    pub fn during(&self, span: Span) -> Vec<Arc<Entry>> {
        let mut all = Vec::from_iter(self.lock().values().cloned());
        all.retain(|it| it.from_ns < span.to && (it.is_ongoing || it.to_ns > span.from));
        all.sort_by_key(|it| Reverse((it.from_ns, it.id)));
        all
    }

    /// The entry as users get it. The address is added only now, since a restart may change it.
    pub fn json(&self, entry: &Entry) -> Value {
        let mut json: serde_json::Map<_, _> =
            serde_json::from_str(entry.json.get()).unwrap_or_default();
        let url = self
            .record
            .as_ref()
            .map(|_| self.address.join(&entry.row.link));
        json.extend([
            ("id".to_owned(), format!("{:016x}", entry.id).into()),
            ("ongoing".to_owned(), entry.is_ongoing.into()),
            ("host".to_owned(), self.host.text().into()),
            ("url".to_owned(), url.into()),
        ]);
        json.into()
    }

    pub fn page(&self) -> anyhow::Result<String> {
        let mut all = self.during(Span::ALL);
        all.sort_by_key(|it| !it.is_ongoing);
        let rows = all.iter().take(MOST_ON_PAGE);
        let page = FrontPage {
            host: &self.host,
            rows: rows.map(|it| (&it.row, it.is_ongoing)).collect(),
            omitted: all.len().saturating_sub(MOST_ON_PAGE),
            is_recorded: self.record.is_some(),
        };
        page.render()
    }
}

#[cfg(test)]
mod tests {
    use super::super::tracker::tests::changes;
    use super::*;

    fn board() -> Board {
        let address = Address::parse("http://node:1").unwrap();
        Board::new(
            Name::new("node"),
            address,
            Some(Path::new("/record")),
            3600 * SECOND_NS,
        )
    }

    #[test]
    fn incidents_are_listed_newest_first_restored_and_expired() {
        let (first, second) = (board(), board());
        let all = changes("<b>&x=\"", |at| matches!(at, 20..40 | 120..130));
        let lines = all
            .iter()
            .map(|it| serde_json::to_string(&*first.post(&it.1)).unwrap());
        second.restore(lines.map(|it| serde_json::from_str(&it).unwrap()));
        let urls = |span| {
            Vec::from_iter(
                second
                    .during(span)
                    .iter()
                    .map(|it| second.json(it)["url"].take()),
            )
        };
        let url = |from, to| {
            format!(
                "http://node:1/report?from=1970-01-01T00:{from}Z&to=1970-01-01T00:{to}Z&name=%3Cb%3E%26x%3D%22"
            )
        };
        assert_eq!(
            urls(Span::ALL),
            [url("18:40", "18:50"), url("17:00", "17:20")]
        );
        assert_eq!(
            urls(Span::ending(1100 * SECOND_NS, 70 * SECOND_NS)),
            [url("17:00", "17:20")]
        );

        let page = second.page().unwrap();
        assert!(page.contains("&lt;b&gt;&amp;x=&quot;") && !page.contains("<b>"));
        second.expire(4700 * SECOND_NS);
        assert_eq!(urls(Span::ALL), [url("18:40", "18:50")]);
    }
}
