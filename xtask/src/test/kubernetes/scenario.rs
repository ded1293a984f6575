//! What an operator does with the chart, and what must come of it.

use std::fs;
use std::sync::mpsc::Receiver;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::control_plane::Cluster;
use super::services::{LOGS, Services};
use super::tools::Tools;
use super::{http, monitoring, node};
use crate::manifests;
use crate::process::command;

/// A fault of pods.yaml, and what must be said of it.
struct Stall {
    alert: &'static str,
    namespace: &'static str,
    pod: &'static str,
    container: &'static str,
    file: &'static str,
    function: &'static str,
    /// The process and its pod, or the setting.
    culprit: &'static [&'static str],
}

const STALLS: [Stall; 2] = [
    Stall {
        alert: "PagestallPageCacheThrash",
        namespace: "shop",
        pod: "orders-db-0",
        container: "db",
        file: "orders.table",
        function: "Scan::scan",
        culprit: &["resources.limits.memory"],
    },
    Stall {
        alert: "PagestallLockContention",
        namespace: "shop",
        pod: "checkout-0",
        container: "api",
        file: "ledger.lock",
        function: "Held::take_turn",
        culprit: &["exporter", "batch/nightly-export"],
    },
];

const GRAFANA: &str = "https://graphs.test";
const DOCS: &str = "https://manual.test";

pub fn play(tools: &Tools, cluster: &Cluster, services: &Services) -> Result<()> {
    monitoring::define_kinds(cluster, services)?;
    cluster.kubectl("create namespace pagestall")?;
    the_plain_manifests_are_accepted(cluster, services)?;

    cluster.helm("install", "")?;
    let token = cluster.secret("pagestall", "token")?;
    let address = services.wait_for("the chart's pod", || rolled_out(cluster))?;
    links_lead_to(&format!("http://{address}"), &token)?;

    upgrade_to_tls_and_function_names(cluster)?;
    ensure!(
        cluster.secret("pagestall", "token")? == token,
        "an upgrade changed the token"
    );
    let address = services.wait_for("the upgraded pod", || rolled_out(cluster))?;
    let daemon = format!("https://{address}");
    links_lead_to(&daemon, &token)?;

    let delivered = monitoring::start(tools, cluster, services)?;
    start_pods(cluster, services)?;
    for stall in &STALLS {
        let link = stall.follow(&delivered, &token, services)?;
        names_nothing(&link)?;
    }
    for route in ["/", "/incidents", "/metrics"] {
        let url = format!("{daemon}{route}");
        services.wait_for(&format!("the pods in {route}"), || {
            let pods = STALLS.map(|stall| stall.pod);
            mentions(route, &http::page(&url, &token)?, &pods)
        })?;
        names_nothing(&url)?;
    }
    the_agent_never_restarted(cluster)
}

fn the_plain_manifests_are_accepted(cluster: &Cluster, services: &Services) -> Result<()> {
    for file in ["daemonset.yaml", "podmonitor.yaml"] {
        let plain = fs::read_to_string(manifests::dir().join(file))?;
        for text in [plain.replace("\n#tls ", "\n"), plain] {
            services.write(file, text)?;
            cluster.kubectl(&format!(
                "apply --server-side --dry-run=server --filename={file}"
            ))?;
        }
    }
    Ok(())
}

/// With the commands of docs/deploy.md.
fn upgrade_to_tls_and_function_names(cluster: &Cluster) -> Result<()> {
    cluster.run(
        command("openssl"),
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=pagestall
         -addext subjectAltName=DNS:pagestall -keyout tls.key -out tls.crt",
    )?;
    cluster.kubectl(
        "create secret generic pagestall-tls
         --from-file=tls.crt --from-file=tls.key --from-file=ca.crt=tls.crt",
    )?;
    let values = "--set=tls.existingSecret=pagestall-tls,functionNames=true";
    cluster.helm(
        "upgrade",
        &format!("{values},grafanaUrl={GRAFANA},docsUrl={DOCS}"),
    )
}

/// The agent's address, once its only pod is of the latest version and ready.
fn rolled_out(cluster: &Cluster) -> Result<String> {
    let generation = cluster.get("daemonset/pagestall")?["metadata"]["generation"].to_string();
    let pods = cluster.get("pods")?;
    let (pod, second) = (&pods["items"][0], &pods["items"][1]);
    ensure!(
        second.is_null()
            && pod["metadata"]["labels"]["pod-template-generation"] == generation
            && pod["status"]["containerStatuses"][0]["ready"] == true,
        "it is not ready: {}",
        pod["status"]
    );
    let address = pod["status"]["podIP"]
        .as_str()
        .context("it has no address")?;
    Ok(format!("{address}:19435"))
}

fn links_lead_to(daemon: &str, token: &str) -> Result<()> {
    let url = format!("{daemon}/metrics");
    let metrics = http::page(&url, token)?;
    let info = metrics
        .lines()
        .find(|it| it.starts_with("pagestall_build_info"));
    mentions(
        "pagestall_build_info",
        info.unwrap_or_default(),
        &[&format!("url=\"{daemon}\"")],
    )?;
    names_nothing(&url)
}

fn start_pods(cluster: &Cluster, services: &Services) -> Result<()> {
    for namespace in ["shop", "batch"] {
        cluster.kubectl(&format!("create namespace {namespace}"))?;
    }
    services.write("pods.yaml", include_str!("pods.yaml"))?;
    // A pod is refused until a controller has given its namespace an account.
    services.wait_for("the pods to be accepted", || {
        cluster
            .kubectl("apply --namespace= --filename=pods.yaml")
            .map(drop)
    })
}

impl Stall {
    /// Waits for an alert whose report says all, and returns its link. The hastened alert can come
    /// before the triggered profile has ended.
    fn follow(
        &self,
        delivered: &Receiver<Value>,
        token: &str,
        services: &Services,
    ) -> Result<String> {
        let mut latest = None;
        let what = format!("{} on {}, and its report", self.alert, self.pod);
        services.wait_for(&what, || {
            let is_ours = |alert: &Value| {
                alert["labels"]["alertname"] == self.alert && alert["labels"]["pod"] == self.pod
            };
            latest = delivered
                .try_iter()
                .filter(is_ours)
                .last()
                .or(latest.take());
            let link = self.check_alert(latest.as_ref().context("none was delivered")?)?;
            let report = http::page(link, token)?;
            services.write(&format!("{LOGS}/{}.html", self.pod), &report)?;
            let pod = format!("{}/{}", self.namespace, self.pod);
            // A template may escape slashes.
            let report = report.replace("&#x2f;", "/");
            mentions(link, &report, &[node::NAME, &pod, self.file, self.function])?;
            mentions(link, &report, self.culprit)?;
            Ok(link.to_owned())
        })
    }

    /// Returns its link to the report.
    fn check_alert<'a>(&self, alert: &'a Value) -> Result<&'a str> {
        for (label, value) in [
            ("namespace", self.namespace),
            ("container", self.container),
            ("node", node::NAME),
            ("instance", node::NAME),
        ] {
            ensure!(
                alert["labels"][label] == value,
                "{label} is not {value} in {alert}"
            );
        }
        let annotation = |name: &str| alert["annotations"][name].as_str().unwrap_or_default();
        for (name, words) in [
            ("description", self.pod),
            ("description", self.file),
            ("dashboard_url", GRAFANA),
            ("runbook_url", DOCS),
            ("report_url", "/report?"),
        ] {
            ensure!(
                annotation(name).contains(words),
                "{name} lacks {words} in {alert}"
            );
        }
        Ok(annotation("report_url"))
    }
}

fn mentions(what: &str, text: &str, names: &[&str]) -> Result<()> {
    let missing = Vec::from_iter(names.iter().filter(|name| !text.contains(**name)));
    ensure!(missing.is_empty(), "{what} lacks {missing:?}");
    Ok(())
}

/// Without the token, or with a wrong one.
fn names_nothing(url: &str) -> Result<()> {
    for token in [None, Some("wrong")] {
        let http::Response { status, body } = http::get(url, token)?;
        let names = STALLS.iter().flat_map(|it| [it.namespace, it.pod, it.file]);
        let is_silent = !names
            .chain([node::NAME, "kubelet"])
            .any(|it| body.contains(it));
        ensure!(
            status == 401 && is_silent,
            "with the token {token:?}, {url} answered {status}: {body}"
        );
    }
    Ok(())
}

/// As it would if its reports overran its memory limit, or a probe timed out.
fn the_agent_never_restarted(cluster: &Cluster) -> Result<()> {
    let status = &cluster.get("pods")?["items"][0]["status"]["containerStatuses"][0];
    ensure!(status["restartCount"] == 0, "the agent restarted: {status}");
    Ok(())
}
