//! The Helm chart, and Helm.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::process::{Run, command};
use crate::setup::conda;
use crate::{package, paths};

/// The name of the release and of its namespace.
pub const RELEASE: &str = "pagestall";

/// Flags of [`render`] that leave no template out, and no value that adds to one.
pub const EVERYTHING: [&str; 5] = [
    "--set=podMonitor.enabled=true,prometheusRule.enabled=true",
    "--set=podMonitor.labels.release=ours,prometheusRule.labels.release=ours",
    "--set=functionNames=true,sysAdmin=true,tls.existingSecret=certificate",
    "--set=image.pullSecrets={registry},env.PAGESTALL_MAX_SERIES=2000",
    "--set=grafanaUrl=https://graphs.test/,docsUrl=https://manual.test",
];

pub fn dir() -> PathBuf {
    package::sources().join("helm/pagestall")
}

pub fn helm() -> Result<Command> {
    if let Some(found) = paths::which("helm") {
        return Ok(command(found));
    }
    let prefix = paths::cache().join("helm");
    conda::install(&prefix, &["kubernetes-helm=4"])?;
    Ok(command(prefix.join("bin/helm")))
}

/// What `helm template` gives with `flags`. It contacts no cluster.
pub fn render(flags: &[&str]) -> Result<String> {
    let mut helm = helm()?;
    helm.args(["template", RELEASE, "--namespace", RELEASE])
        .arg("--kube-version=1.34.0")
        .arg(dir())
        .args(flags);
    // Its log mentions every link in the chart.
    helm.read_quietly()
}
