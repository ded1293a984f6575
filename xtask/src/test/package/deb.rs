//! The .deb and its unit do what an operator expects of them.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::package::tree;
use crate::paths;
use crate::process::{Run, as_root, command};
use crate::scratch::Scratch;
use crate::setup::apt;
use crate::test::install;

const PATIENCE: Duration = Duration::from_secs(60);

/// Installs into a root of its own, so that this machine gets no package and starts no service.
pub fn check(deb: &Path) -> Result<()> {
    apt::provide(&[("systemd-analyze", "systemd"), ("setpriv", "util-linux")])?;
    let scratch = Scratch::under(&std::env::temp_dir())?;
    let root = scratch.path();
    paths::write(&root.join("var/lib/dpkg/status"), "")?;
    dpkg(root)?.arg("--install").arg(deb).run()?;

    let enabled = root.join("etc/systemd/system/multi-user.target.wants/pagestall.service");
    ensure!(enabled.is_symlink(), "the package did not enable its unit");
    for file in [tree::MANUAL, tree::BASH_COMPLETIONS] {
        ensure!(root.join(file).is_file(), "the package lacks /{file}");
    }
    verify_unit(root)?;
    install::attributes_a_command(&root.join(tree::BINARY))?;
    serves_metrics(root)?;

    dpkg(root)?.args(["--purge", "pagestall"]).run()?;
    for file in [
        root.join(tree::BINARY),
        root.join(tree::DEFAULTS),
        root.join("var/lib/pagestall"),
        enabled,
    ] {
        ensure!(
            file.symlink_metadata().is_err(),
            "a purge left {}",
            file.display()
        );
    }
    Ok(())
}

fn dpkg(root: &Path) -> Result<Command> {
    as_root(
        command("dpkg")
            .arg(format!("--root={}", root.display()))
            .args(["--log=/dev/null", "--force-script-chrootless"])
            .arg("--ignore-depends=init-system-helpers")
            // Container images tell dpkg to drop manuals.
            .arg("--path-include=*"),
    )
}

fn verify_unit(root: &Path) -> Result<()> {
    let output = command("systemd-analyze")
        .args(["verify", "--man=no", "--recursive-errors=no"])
        .arg(format!("--root={}", root.display()))
        .arg(root.join(tree::UNIT))
        .output()
        .context("cannot start systemd-analyze")?;
    // It succeeds despite settings that it cannot parse.
    let complaints = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success() && complaints.is_empty(),
        "systemd-analyze verify: {complaints}"
    );
    Ok(())
}

/// Starts the daemon as the unit does: not as root, with its capabilities, waiting for its word.
fn serves_metrics(root: &Path) -> Result<()> {
    let unit = fs::read_to_string(root.join(tree::UNIT))?;
    let capabilities = unit
        .lines()
        .find_map(|line| line.strip_prefix("AmbientCapabilities="))
        .context("the unit grants no capabilities")?
        .replace("CAP_", "+")
        .replace(' ', ",")
        .to_lowercase();
    let socket = root.join("notify");
    let notify = UnixDatagram::bind(&socket)?;
    fs::set_permissions(&socket, Permissions::from_mode(0o666))?;
    notify.set_read_timeout(Some(PATIENCE))?;
    let record = unit
        .lines()
        .find_map(|line| line.strip_prefix("Environment=PAGESTALL_RECORD=/"));
    let record = root.join(record.context("the unit does not record")?);
    as_root(
        command("install")
            .args(["-d", "-o", "65534", "-m", "700"])
            .arg(&record),
    )?
    .run()?;
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;

    // We may not signal another user's process, so a shell does it when its input closes.
    let mut daemon = as_root(
        command("sh")
            .args([
                "-c",
                r#""$@" & read -r _; kill $!; wait $!"#,
                "sh",
                "setpriv",
            ])
            .args(["--reuid=65534", "--regid=65534", "--clear-groups"])
            .arg(format!("--inh-caps={capabilities}"))
            .arg(format!("--ambient-caps={capabilities}"))
            .arg("--no-new-privs")
            .arg(root.join(tree::BINARY))
            .arg("daemon")
            .env("PAGESTALL_LISTEN", address.to_string())
            .env("PAGESTALL_RECORD", &record)
            .env("NOTIFY_SOCKET", &socket),
    )?
    .stdin(Stdio::piped())
    .spawn()?;
    let served = scrape_when_ready(&notify, address);
    let status = daemon.wait()?;
    served?;
    ensure!(status.success(), "SIGTERM ended the daemon with {status}");
    as_root(command(root.join(tree::BINARY)).arg("report").arg(record))?.run()
}

fn scrape_when_ready(notify: &UnixDatagram, address: SocketAddr) -> Result<()> {
    let mut message = [0; 4096];
    let length = notify
        .recv(&mut message)
        .context("the daemon never said that it was ready")?;
    let message = String::from_utf8_lossy(&message[..length]);
    ensure!(message.contains("READY=1"), "the daemon said {message:?}");

    for (route, expected) in [
        ("/healthz", ""),
        ("/readyz", ""),
        ("/metrics", "\npagestall_thread_seconds_total{"),
    ] {
        let mut stream = TcpStream::connect(address)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(format!("GET {route} HTTP/1.0\r\n\r\n").as_bytes())?;
        let mut response = String::new();
        stream.read_to_string(&mut response)?;
        ensure!(
            response.split(' ').nth(1) == Some("200") && response.contains(expected),
            "{route} answered:\n{response}"
        );
    }
    Ok(())
}
