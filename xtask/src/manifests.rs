//! `cargo xtask manifests`: the plain Kubernetes manifests, rendered from the chart.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::{chart, package, paths};

const HEADER: &str = "\
# Generated from the Helm chart by `cargo xtask manifests`.
# It needs the Secret `pagestall`: see docs/deploy.md. For TLS, remove each \"#tls \" prefix.
";

/// A chart cannot make the namespace that it is installed in.
const NAMESPACE: &str = "\
apiVersion: v1
kind: Namespace
metadata:
  name: pagestall
  labels:
    pod-security.kubernetes.io/enforce: privileged
";

pub fn dir() -> PathBuf {
    package::sources().join("kubernetes")
}

pub fn write() -> Result<()> {
    for (file, contents) in generate()? {
        paths::write(&file, contents)?;
        println!("{}", file.display());
    }
    Ok(())
}

pub fn ensure_current() -> Result<()> {
    for (file, contents) in generate()? {
        ensure!(
            paths::read(&file)? == contents.as_bytes(),
            "{} differs from the chart: run `cargo xtask manifests`",
            file.display()
        );
    }
    Ok(())
}

fn generate() -> Result<[(PathBuf, String); 2]> {
    let agent = ["priorityclass", "networkpolicy", "daemonset"].map(resource);
    let agent = agent.into_iter().collect::<Result<Vec<_>>>()?.join("---\n");
    let monitor = resource("podmonitor")?;
    Ok([
        (
            dir().join("daemonset.yaml"),
            format!("{HEADER}{NAMESPACE}---\n{agent}"),
        ),
        (dir().join("podmonitor.yaml"), format!("{HEADER}{monitor}")),
    ])
}

/// One template, with the lines that TLS adds commented out.
fn resource(template: &str) -> Result<String> {
    let render = |tls_secret: &str| {
        let text = chart::render(&[
            "--set=token.existingSecret=pagestall,podMonitor.enabled=true",
            &format!("--set=tls.existingSecret={tls_secret}"),
            &format!("--show-only=templates/{template}.yaml"),
        ])?;
        let is_helms =
            |line: &str| line.is_empty() || line == "---" || line.starts_with("# Source:");
        let lines = text.lines().filter(|line| !is_helms(line));
        anyhow::Ok(String::from_iter(lines.flat_map(|line| [line, "\n"])))
    };
    mark_additions(&render("")?, &render("pagestall")?)
}

fn mark_additions(plain: &str, with_tls: &str) -> Result<String> {
    let mut plain = plain.lines().peekable();
    let mark = |line| match plain.next_if_eq(&line) {
        Some(_) => format!("{line}\n"),
        None => format!("#tls {line}\n"),
    };
    let marked = with_tls.lines().map(mark).collect();
    let lost = plain.next();
    ensure!(
        lost.is_none(),
        "TLS may only add lines, but changes {lost:?}"
    );
    Ok(marked)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn added_lines_are_marked_and_changed_ones_refused() {
        let marked = mark_additions("a\nc\n", "a\n  b\nc\nd\n").unwrap();
        assert_eq!(marked, "a\n#tls   b\nc\n#tls d\n");
        assert!(mark_additions("a\nhttp\n", "a\nhttps\n").is_err());
    }
}
