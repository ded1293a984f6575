//! A real Prometheus on loopback, with its default limits.

use std::ffi::OsStr;
use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use crate::daemon::get;
use crate::json::Json;
use crate::process::Running;

pub struct Prometheus {
    _process: Running,
    pub address: SocketAddr,
}

impl Prometheus {
    /// Its data is in `folder/tsdb`, and the paths in `config` start at `folder`.
    pub fn start(program: impl AsRef<OsStr>, folder: &Path, config: &str) -> Self {
        fs::write(folder.join("prometheus.yaml"), config).unwrap();
        let process = Running::start(Command::new(program).current_dir(folder).args([
            "--config.file=prometheus.yaml",
            "--storage.tsdb.path=tsdb",
            "--web.listen-address=127.0.0.1:0",
        ]));
        let line = process.logged(r#""Listening on""#);
        let address = line.rsplit_once("address=").unwrap().1.parse().unwrap();
        process.logged("Server is ready");
        Self {
            _process: process,
            address,
        }
    }

    #[track_caller]
    pub fn api(&self, path: &str, parameters: &[(&str, &str)]) -> Json {
        let mut url = format!("/api/v1/{path}?");
        for (name, value) in parameters {
            let value = String::from_iter(value.bytes().map(|byte| format!("%{byte:02x}")));
            url += &format!("{name}={value}&");
        }
        let response = get(self.address, &url, "");
        assert_eq!(response.status, 200, "{parameters:?}: {}", response.body);
        Json::parse(&response.body)
    }

    /// The series that have a finite value at `time`.
    #[track_caller]
    pub fn query(&self, query: &str, time: f64) -> Vec<(Json, f64)> {
        let answer = self.api("query", &[("query", query), ("time", &time.to_string())]);
        let series = answer.list("data.result").into_iter().map(|series| {
            let value: f64 = series.text("value.1").parse().unwrap();
            (Json(series.at("metric").clone()), value)
        });
        series.filter(|(_, value)| value.is_finite()).collect()
    }

    /// The loaded rules of a `kind`: `alert` or `record`.
    pub fn rules(&self, kind: &str) -> Vec<Json> {
        let groups = self.api("rules", &[("type", kind)]).list("data.groups");
        groups.iter().flat_map(|it| it.list("rules")).collect()
    }
}
