//! The record's index of incidents: beside each segment, a file with a line of JSON for each change.
//! It is deleted with its segment.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use pagestall_model::SECOND_NS;
use pagestall_store::Content;

use super::Entry;
use crate::daemon::record::Counts;

/// An incident that goes on is written again this often, in case the daemon is killed.
const AGAIN_NS: u64 = 120 * SECOND_NS;

pub struct Index {
    record: Arc<Counts>,
    /// The folder and the number of the segment, and the name of its index.
    current: Option<((PathBuf, u64), String)>,
    /// How far each incident that is going on had come when it was last written.
    written: HashMap<u64, u64>,
}

impl Index {
    pub fn new(record: Arc<Counts>) -> Self {
        Self {
            record,
            current: None,
            written: HashMap::new(),
        }
    }

    /// All that earlier daemons wrote, oldest first. A torn line is skipped.
    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        let paths = Content::Incidents
            .files(&self.record.place().0)
            .unwrap_or_default();
        let files = paths.into_iter().filter_map(|it| File::open(it).ok());
        let lines = files.flat_map(|it| BufReader::new(it).split(b'\n').map_while(Result::ok));
        lines.filter_map(|it| serde_json::from_slice(&it).ok())
    }

    pub fn note(&mut self, entry: &Entry) {
        let is_due = self
            .written
            .get(&entry.id)
            .is_none_or(|it| entry.to_ns >= it + AGAIN_NS);
        // The recorder reports a disk that is full or broken.
        if !entry.is_ongoing {
            self.written.remove(&entry.id);
            _ = self.append(entry);
        } else if is_due && self.append(entry).is_ok() {
            self.written.insert(entry.id, entry.to_ns);
        }
    }

    fn append(&mut self, entry: &Entry) -> io::Result<()> {
        let place = self.record.place();
        self.current.take_if(|it| it.0 != place);
        let name = Content::Incidents.file_name(place.1.max(1), entry.to_ns);
        let ((folder, _), name) = self.current.get_or_insert((place, name));
        // The line break comes first, so that a torn line does not spoil the next.
        let line = [&b"\n"[..], &serde_json::to_vec(entry)?].concat();
        let mut options = File::options();
        let file = options
            .append(true)
            .create(true)
            .mode(0o600)
            .open(folder.join(name));
        file?.write_all(&line)
    }
}
