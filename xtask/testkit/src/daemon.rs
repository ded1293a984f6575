//! A running daemon, and what it serves.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use crate::env;
use crate::process::{PATIENCE, Running, wait_for};

pub struct Daemon {
    pub process: Running,
    pub address: SocketAddr,
}

impl Daemon {
    /// On a free port of loopback; `flags` is split at spaces.
    #[track_caller]
    pub fn start(flags: &str) -> Self {
        Self::under(env::pagestall(), flags)
    }

    /// With `command` as the start of the line.
    #[track_caller]
    pub fn under(mut command: Command, flags: &str) -> Self {
        command.arg("daemon").args(flags.split_whitespace());
        let process = Running::start(command.env("PAGESTALL_LISTEN", "127.0.0.1:0"));
        let line = process.logged("ready, serving");
        let address = line.split('/').nth(2).unwrap().parse().unwrap();
        Self { process, address }
    }

    /// Figures from a collection that began after this call.
    #[track_caller]
    pub fn scrape(&self) -> Metrics {
        let collections = |body: &str| {
            let mut lines = body.lines().rev();
            let line = lines.find(|line| line.starts_with("pagestall_collections_total "));
            line.unwrap().to_owned()
        };
        let get = || {
            let response = get(self.address, "/metrics", "");
            assert_eq!(response.status, 200, "{}", response.body);
            response.body
        };
        let perhaps_shared = collections(&get());
        let fresh = || Some(get()).filter(|body| collections(body) != perhaps_shared);
        Metrics::parse(&wait_for("a new collection", fresh))
    }
}

pub struct Response {
    pub status: u16,
    /// In lower case.
    pub head: String,
    pub body: String,
}

/// Each of `headers` ends with CRLF.
#[track_caller]
pub fn get(address: SocketAddr, path: &str, headers: &str) -> Response {
    request(address, &format!("GET {path} HTTP/1.0\r\n{headers}\r\n"))
}

#[track_caller]
pub fn request(address: SocketAddr, request: &str) -> Response {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut bytes = Vec::new();
    // A server that refuses a request may close before it has read all of it.
    _ = stream.write_all(request.as_bytes());
    let ending = stream.read_to_end(&mut bytes);
    let text = String::from_utf8(bytes).expect("the response is UTF-8");
    let Some((head, body)) = text.split_once("\r\n\r\n") else {
        panic!("no response ({ending:?}): {text}");
    };
    Response {
        status: head.split(' ').nth(1).unwrap().parse().unwrap(),
        head: head.to_lowercase(),
        body: body.to_owned(),
    }
}

pub type Labels = BTreeMap<String, String>;

/// One scrape, by metric and labels.
pub struct Metrics(pub BTreeMap<String, BTreeMap<Labels, f64>>);

impl Metrics {
    /// Fails on a duplicate series.
    pub fn parse(text: &str) -> Self {
        let mut metrics = BTreeMap::<_, BTreeMap<_, _>>::new();
        for line in text.lines().filter(|line| !line.starts_with('#')) {
            let (series, value) = line.rsplit_once(' ').unwrap();
            let (name, labels) = series.split_once('{').unwrap_or((series, ""));
            let family = metrics.entry(name.to_owned()).or_default();
            let earlier = family.insert(parse_labels(labels), value.parse().unwrap());
            assert!(earlier.is_none(), "twice: {series}");
        }
        Self(metrics)
    }

    /// The series of `pagestall_METRIC` that have all of `labels`.
    pub fn select(&self, metric: &str, labels: &[(&str, &str)]) -> Vec<(&Labels, f64)> {
        let has = |all: &Labels, (key, value): &(&str, &str)| {
            all.get(*key).is_some_and(|found| found == value)
        };
        let family = self.0.get(&format!("pagestall_{metric}"));
        let series = family.into_iter().flatten();
        series
            .filter(|(all, _)| labels.iter().all(|label| has(all, label)))
            .map(|(all, value)| (all, *value))
            .collect()
    }

    pub fn has(&self, metric: &str, labels: &[(&str, &str)]) -> bool {
        !self.select(metric, labels).is_empty()
    }

    /// Their sum. There must be one.
    #[track_caller]
    pub fn sum(&self, metric: &str, labels: &[(&str, &str)]) -> f64 {
        let series = self.select(metric, labels);
        assert!(!series.is_empty(), "no {metric} with {labels:?}");
        series.iter().map(|(_, value)| value).sum()
    }

    /// How much their sum has grown since `earlier`, where they may have been absent.
    #[track_caller]
    pub fn rise(&self, earlier: &Self, metric: &str, labels: &[(&str, &str)]) -> f64 {
        let before = earlier.select(metric, labels);
        self.sum(metric, labels) - before.iter().map(|(_, value)| value).sum::<f64>()
    }

    #[track_caller]
    pub fn assert_no_counter_fell_since(&self, earlier: &Self) {
        let suffixes = ["_total", "_bucket", "_sum", "_count"];
        let is_counter = |name: &str| suffixes.iter().any(|suffix| name.ends_with(suffix));
        for (name, family) in self.0.iter().filter(|(name, _)| is_counter(name)) {
            for (labels, now) in family {
                let before = earlier.0.get(name).and_then(|family| family.get(labels));
                assert!(
                    before.is_none_or(|before| before <= now),
                    "{name} {labels:?} fell from {before:?} to {now}"
                );
            }
        }
    }
}

/// From `a="b",c="d"}`.
fn parse_labels(mut text: &str) -> Labels {
    let mut labels = Labels::new();
    while let Some((key, rest)) = text.split_once("=\"") {
        let mut value = String::new();
        let mut chars = rest.chars();
        loop {
            value.push(match chars.next().expect("the value is closed") {
                '"' => break,
                '\\' => match chars.next() {
                    Some('n') => '\n',
                    Some(c @ ('\\' | '"')) => c,
                    other => panic!("not an escape: {other:?}"),
                },
                c => c,
            });
        }
        labels.insert(key.trim_start_matches(',').to_owned(), value);
        text = chars.as_str();
    }
    labels
}
