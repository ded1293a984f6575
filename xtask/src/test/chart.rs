//! The chart renders as its values say. What needs a cluster is in the stage `kubernetes`.

use anyhow::{Context, Result, ensure};
use pagestall_testkit::dashboards;

use crate::chart::{self, render};
use crate::process::all;
use crate::{manifests, package};

const OPERATOR: [&str; 2] = [
    "--api-versions=monitoring.coreos.com/v1/PodMonitor",
    "--api-versions=monitoring.coreos.com/v1/PrometheusRule",
];

pub fn check() -> Result<()> {
    chart::helm()?;
    all([
        manifests::ensure_current(),
        the_defaults_are_safe(),
        each_token_is_new(),
        values_take_effect(),
        the_operator_is_used_where_it_exists(),
        the_rules_and_dashboards_are_whole(),
        wrong_values_are_refused(),
    ])
}

fn renders(flags: &[&str], present: &[&str], absent: &[&str]) -> Result<()> {
    let text = render(flags)?;
    for words in present {
        ensure!(
            text.contains(words),
            "with {flags:?}, the chart lacks {words:?}"
        );
    }
    for words in absent {
        ensure!(
            !text.contains(words),
            "with {flags:?}, the chart has {words:?}"
        );
    }
    Ok(())
}

fn the_defaults_are_safe() -> Result<()> {
    let present = [
        &format!("image: pagestall:{}\n", package::VERSION),
        "kind: Secret",
        "PAGESTALL_TOKEN_FILE",
        "kind: NetworkPolicy",
        "add: [BPF, PERFMON, SYSLOG]",
        "type: RuntimeDefault",
    ];
    renders(
        &[],
        &present,
        &["PAGESTALL_PUBLIC_METRICS", "/var/log/pods"],
    )
}

fn each_token_is_new() -> Result<()> {
    let secret = || render(&["--show-only=templates/secret.yaml"]);
    ensure!(secret()? != secret()?, "two installs get the same token");
    Ok(())
}

fn values_take_effect() -> Result<()> {
    let everything = [
        "add: [BPF, PERFMON, SYSLOG, SYS_PTRACE, SYS_ADMIN]",
        "--url=https://$(POD_IP):19435",
        r#"{name: PAGESTALL_MAX_SERIES, value: "2000"}"#,
        "ca: {secret: {name: certificate, key: ca.crt}}",
        r#""https://graphs.test""#,
        r#""https://manual.test""#,
    ];
    all([
        renders(
            &chart::EVERYTHING,
            &everything,
            &["grafana.example", "docs.example"],
        ),
        renders(
            &["--set=token.existingSecret=mine,podMonitor.enabled=true"],
            &["name: mine\n", "credentials: {name: mine, key: token}"],
            &["kind: Secret"],
        ),
        renders(
            &["--set=tls.existingSecret=it,url=https://$(NODE_NAME).test/"],
            &[r#"{name: PAGESTALL_URL, value: "https://$(NODE_NAME).test"}"#],
            &["--url"],
        ),
        renders(
            &["--set-json=env.PAGESTALL_KEEP_SIZE=2000000000"],
            &[r#"value: "2000000000""#],
            &[],
        ),
        // An empty list must admit nobody.
        renders(
            &["--set-json=networkPolicy.from=[]"],
            &["kind: NetworkPolicy"],
            &["ingress:"],
        ),
        renders(
            &["--set=priorityClassName=high,networkPolicy.enabled=false,dashboards.enabled=false"],
            &["priorityClassName: high"],
            &[
                "kind: PriorityClass",
                "kind: NetworkPolicy",
                "kind: ConfigMap",
            ],
        ),
    ])
}

fn the_operator_is_used_where_it_exists() -> Result<()> {
    let kinds = ["kind: PodMonitor", "kind: PrometheusRule"];
    let off = "--set=podMonitor.enabled=false,prometheusRule.enabled=false";
    all([
        renders(&[], &[], &kinds),
        renders(&OPERATOR, &kinds, &[]),
        renders(&[OPERATOR[0], OPERATOR[1], off], &[], &kinds),
    ])
}

fn the_rules_and_dashboards_are_whole() -> Result<()> {
    let text = render(&OPERATOR)?;
    for (file, key) in [("rules.yaml", "record: "), ("alerts.yaml", "alert: ")] {
        let source = dashboards::read(file);
        let rules = Vec::from_iter(
            source
                .lines()
                .filter_map(|it| it.trim().strip_prefix("- ")?.strip_prefix(key)),
        );
        ensure!(!rules.is_empty(), "{file} holds no rule");
        for name in rules {
            ensure!(
                text.contains(&format!("{key}{name}\n")),
                "the chart lacks {name}"
            );
        }
    }
    for board in dashboards::BOARDS {
        let key = format!("  pagestall-{board}: ");
        let value = text.lines().find_map(|line| line.strip_prefix(&key));
        let value: String = serde_json::from_str(value.with_context(|| format!("no {board}"))?)?;
        ensure!(value == dashboards::read(board), "the chart alters {board}");
    }
    Ok(())
}

fn wrong_values_are_refused() -> Result<()> {
    for (name, value) in [("functionName", "true"), ("grafanaUrl", "graphs.test")] {
        let error = render(&[&format!("--set={name}={value}")]).err();
        let error = error.with_context(|| format!("the chart takes {name}={value}"))?;
        ensure!(error.to_string().contains("schema"), "{error}");
    }
    Ok(())
}
