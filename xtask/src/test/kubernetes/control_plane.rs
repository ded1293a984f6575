//! etcd, the API server, the controllers and the scheduler, and their clients.

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};

use super::services::Services;
use super::tools::Tools;
use crate::process::{Run, command};
use crate::{chart, paths};

/// Of every component. Nothing outside the namespace can reach them.
const TOKEN: &str = "test";

pub struct Cluster {
    kubectl: PathBuf,
    dir: PathBuf,
}

/// For a client that knows the API server's loopback as `host`.
pub fn kubeconfig(host: &str) -> Value {
    let cluster =
        json!({"server": format!("https://{host}:6443"), "insecure-skip-tls-verify": true});
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": TOKEN}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    })
}

pub fn start(tools: &Tools, services: &Services) -> Result<Cluster> {
    let cluster = Cluster {
        kubectl: tools.bin.join("kubectl"),
        dir: services.dir.clone(),
    };
    services.write("kubeconfig", kubeconfig("127.0.0.1"))?;
    services.write("tokens.csv", format!("{TOKEN},admin,1,system:masters\n"))?;
    cluster.run(command("openssl"), "genrsa -out accounts.key 2048")?;
    services.start(
        &tools.bin.join("etcd"),
        "--listen-client-urls=http://127.0.0.1:2379 --advertise-client-urls=http://127.0.0.1:2379
         --listen-peer-urls=http://127.0.0.1:2380",
    )?;
    services.start(
        &tools.bin.join("kube-apiserver"),
        "--etcd-servers=http://127.0.0.1:2379 --cert-dir=certificates --token-auth-file=tokens.csv
         --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
         --service-cluster-ip-range=10.96.0.0/24 --kubelet-preferred-address-types=InternalIP
         --service-account-issuer=https://127.0.0.1 --service-account-key-file=accounts.key
         --service-account-signing-key-file=accounts.key",
    )?;
    services.wait_for("the API server", || cluster.kubectl("get --raw=/readyz"))?;

    let common = "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0";
    let controllers = "--controllers=daemonset,serviceaccount,nodelifecycle,garbagecollector";
    services.start(&tools.bin.join("kube-scheduler"), common)?;
    services.start(
        &tools.bin.join("kube-controller-manager"),
        // An emulated node can be late with its heartbeat.
        &format!("{common} {controllers} --node-monitor-grace-period=10m"),
    )?;
    Ok(cluster)
}

impl Cluster {
    /// Runs a client in the services' directory, with `words` split at white space.
    pub fn run(&self, mut client: Command, words: &str) -> Result<String> {
        client
            .args(words.split_whitespace())
            .current_dir(&self.dir)
            // No setting of the user's may lead it to another cluster or a proxy.
            .env_clear()
            .env("PATH", paths::search_path())
            .env("HOME", &self.dir)
            .env("KUBECONFIG", self.dir.join("kubeconfig"))
            .read_quietly()
    }

    /// In the chart's namespace, unless `words` name another.
    pub fn kubectl(&self, words: &str) -> Result<String> {
        let flags = format!("--request-timeout=60s --namespace={}", chart::RELEASE);
        self.run(command(&self.kubectl), &format!("{flags} {words}"))
    }

    pub fn get(&self, object: &str) -> Result<Value> {
        let text = self.kubectl(&format!("get {object} --output=json"))?;
        Ok(serde_json::from_str(&text)?)
    }

    pub fn secret(&self, name: &str, key: &str) -> Result<String> {
        let template = format!(r#"{{{{index .data "{key}" | base64decode}}}}"#);
        let mut kubectl = command(&self.kubectl);
        kubectl.args(["get", "secret", name, "--template", &template]);
        self.run(kubectl, &format!("--namespace={}", chart::RELEASE))
    }

    /// Installs or upgrades the release.
    pub fn helm(&self, verb: &str, flags: &str) -> Result<()> {
        let mut helm = chart::helm()?;
        helm.args([verb, chart::RELEASE, "--namespace", chart::RELEASE])
            .arg(chart::dir());
        self.run(helm, flags).map(drop)
    }

    /// Adds what the cluster knows to the logs, as far as it still answers.
    pub fn save_state(&self, services: &Services) {
        for (name, words) in [
            ("pods", "describe pods --all-namespaces"),
            ("pagestall", "logs daemonset/pagestall"),
        ] {
            let text = self.kubectl(words).unwrap_or_else(|it| format!("{it:#}"));
            if let Ok(mut log) = services.log(name) {
                _ = log.write_all(text.as_bytes());
            }
        }
    }
}
