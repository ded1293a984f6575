//! Prometheus and Alertmanager, set up from the release's PodMonitor and PrometheusRule as the
//! Prometheus Operator would.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::control_plane::Cluster;
use super::services::Services;
use super::tools::Tools;
use crate::process::{Run, command};

/// An alert fires once its finding has been seen at enough steps of a subquery, which takes up to ten
/// minutes. Shorter steps hasten that and change nothing else; the alerts' own tests check the delays.
const STEP: (&str, &str) = (":15s]", ":3s]");

/// The operator's kinds, without their schemas, which the stage `package` checks.
pub fn define_kinds(cluster: &Cluster, services: &Services) -> Result<()> {
    for kind in ["PodMonitor", "PrometheusRule"] {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let definition = json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.monitoring.coreos.com")},
            "spec": {
                "group": "monitoring.coreos.com",
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [
                    {"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}},
                ],
            },
        });
        services.write("kind.json", definition)?;
        cluster.kubectl("apply --filename=kind.json")?;
        services.wait_for(&format!("the kind {kind}"), || cluster.get(&plural))?;
    }
    Ok(())
}

/// Returns each alert that Alertmanager delivers. It repeats those that go on firing.
pub fn start(tools: &Tools, cluster: &Cluster, services: &Services) -> Result<Receiver<Value>> {
    let rules = cluster.get("prometheusrule/pagestall")?["spec"].to_string();
    ensure!(
        rules.contains(STEP.0),
        "no alert counts steps of {}",
        STEP.0
    );
    services.write("rules.json", rules.replace(STEP.0, STEP.1))?;
    let prometheus = json!({
        "rule_files": ["rules.json"],
        "scrape_configs": [scrape_config(cluster, services)?],
        "alerting": {"alertmanagers": [{"static_configs": [{"targets": ["127.0.0.1:9093"]}]}]},
    });
    services.write("prometheus.json", prometheus)?;
    services.start(
        &tools.prometheus,
        "--config.file=prometheus.json --storage.tsdb.path=prometheus
         --web.listen-address=127.0.0.1:9090 --rules.alert.resend-delay=1s",
    )?;

    let webhook = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}/", webhook.local_addr()?);
    let alertmanager = json!({
        "route": {
            "receiver": "test",
            "group_by": ["..."],
            "group_wait": "1s",
            "group_interval": "5s",
            "repeat_interval": "15s",
        },
        "receivers": [{"name": "test", "webhook_configs": [{"url": url, "send_resolved": false}]}],
    });
    services.write("alertmanager.json", alertmanager)?;
    // Debian's build reads its templates from there. Only this namespace sees the mount.
    let layers = format!("lowerdir={}:/usr/share", tools.alertmanager_data.display());
    command("mount")
        .args(["-t", "overlay", "-o", &layers, "overlay", "/usr/share"])
        .run()?;
    services.start(
        &tools.alertmanager,
        "--config.file=alertmanager.json --storage.path=alertmanager
         --web.listen-address=127.0.0.1:9093 --cluster.listen-address=",
    )?;

    let ((deliver, delivered), mut log) = (mpsc::channel(), services.log("alerts")?);
    services.watch("the webhook", move || {
        for stream in webhook.incoming() {
            for alert in receive(&stream?)? {
                writeln!(log, "{alert}")?;
                deliver.send(alert)?;
            }
        }
        Ok(())
    });
    Ok(delivered)
}

fn text(value: &Value) -> Result<&str> {
    value.as_str().context("the PodMonitor lacks a setting")
}

/// The one pod that the PodMonitor selects, with the labels that the operator gives a target.
fn scrape_config(cluster: &Cluster, services: &Services) -> Result<Value> {
    let monitor = &cluster.get("podmonitor/pagestall")?["spec"];
    let endpoint = &monitor["podMetricsEndpoints"][0];
    let labels = monitor["selector"]["matchLabels"]
        .as_object()
        .into_iter()
        .flatten();
    let selector = labels.map(|(name, value)| Ok(format!("{name}={}", text(value)?)));
    let selector = selector.collect::<Result<Vec<_>>>()?.join(",");
    let pod = &cluster.get(&format!("pods --selector={selector}"))?["items"][0];
    let container = &pod["spec"]["containers"][0];
    let port = &container["ports"][0];
    ensure!(
        port["name"] == text(&endpoint["port"])?,
        "the PodMonitor selects no port"
    );

    let tls = &endpoint["tlsConfig"];
    for (file, key) in [
        ("token", &endpoint["authorization"]["credentials"]),
        ("ca.crt", &tls["ca"]["secret"]),
    ] {
        services.write(
            file,
            cluster.secret(text(&key["name"])?, text(&key["key"])?)?,
        )?;
    }
    let relabelings = endpoint["relabelings"].to_string();
    let relabelings = relabelings
        .replace("sourceLabels", "source_labels")
        .replace("targetLabel", "target_label");
    Ok(json!({
        "job_name": pod["metadata"]["labels"][text(&monitor["jobLabel"])?],
        "scrape_interval": endpoint["interval"],
        "scheme": endpoint["scheme"],
        "authorization": {"credentials_file": "token"},
        "tls_config": {"ca_file": "ca.crt", "server_name": tls["serverName"]},
        "relabel_configs": serde_json::from_str::<Value>(&relabelings)?,
        "static_configs": [{
            "targets": [format!("{}:{}", text(&pod["status"]["podIP"])?, port["containerPort"])],
            "labels": {
                "__meta_kubernetes_pod_node_name": pod["spec"]["nodeName"],
                "namespace": pod["metadata"]["namespace"],
                "pod": pod["metadata"]["name"],
                "container": container["name"],
            },
        }],
    }))
}

/// Answers one request of Alertmanager's, and returns its alerts.
fn receive(mut stream: &TcpStream) -> Result<Vec<Value>> {
    let (mut request, mut length) = (BufReader::new(stream), 0);
    for line in request.by_ref().lines() {
        match line?.to_lowercase().split_once(' ') {
            Some(("content-length:", value)) => length = value.parse()?,
            Some(_) => {}
            None => break,
        }
    }
    let mut message: Value = serde_json::from_reader(request.take(length))?;
    stream.write_all(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")?;
    Ok(serde_json::from_value(message["alerts"].take())?)
}
