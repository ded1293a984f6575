//! TLS, the token and gzip, with curl as the client.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use pagestall_testkit::check::mentions;
use pagestall_testkit::commands::assert_fails;
use pagestall_testkit::daemon::{Daemon, Metrics, get};
use pagestall_testkit::files::Scratch;
use pagestall_testkit::process::{PATIENCE, Running, run, wait_for};
use pagestall_testkit::{env, serial};

const FLAGS: &str = "--tls-cert tls.crt --tls-key tls.key --token-file token";

fn shell(folder: &Path, script: &str) {
    run(Command::new("sh").args(["-ec", script]).current_dir(folder)).expect_code(0);
}

/// By the manual's own commands.
fn make_secrets(folder: &Path) {
    let page = pagestall_testkit::dashboards::read("../docs/daemon.md");
    let script = page
        .split("```sh\n")
        .find(|it| it.contains("openssl rand"))
        .unwrap();
    shell(folder, script.split("```").next().unwrap());
}

fn pagestall_in(folder: &Path) -> Command {
    let mut command = env::pagestall();
    command.current_dir(folder);
    command
}

pub fn guarded_daemon(folder: &Path) -> Daemon {
    make_secrets(folder);
    Daemon::under(pagestall_in(folder), FLAGS)
}

/// The status, which is 0 if the certificate is not `folder`'s, and the headers with the body.
fn curl(daemon: &Daemon, folder: &Path, path: &str, flags: &[&str]) -> (u16, String) {
    let mut curl = Command::new("curl");
    curl.args([
        "--silent",
        "--include",
        "--noproxy",
        "*",
        "--cacert",
        "tls.crt",
    ]);
    curl.args(["--write-out", "%{stderr}%{http_code}", "--connect-to"]);
    curl.arg(format!("::{}", daemon.address))
        .args(flags)
        .current_dir(folder);
    let said = run(curl.arg(format!("https://pagestall{path}")));
    (said.stderr.parse().unwrap(), said.stdout)
}

fn token_in(folder: &Path) -> String {
    fs::read_to_string(folder.join("token"))
        .unwrap()
        .trim()
        .into()
}

#[test]
fn only_the_token_gets_figures_and_probes_need_none() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let (daemon, token) = (guarded_daemon(scratch.path()), token_in(scratch.path()));
    let ask = |path, flags: &[&str]| curl(&daemon, scratch.path(), path, flags);
    for wrong in [
        "",
        "Bearer",
        "Bearer 0",
        &format!("Bearer {token}0"),
        &format!("Bearer {}", &token[1..]),
        &format!("Basic {token}"),
        &token,
    ] {
        for path in ["/metrics", "/", "/other"] {
            let (status, said) = ask(path, &["--header", &format!("Authorization: {wrong}")]);
            assert!(
                status == 401
                    && said.contains("www-authenticate: Bearer")
                    && !said.contains("pagestall_"),
                "{said}"
            );
        }
    }
    assert_eq!([ask("/healthz", &[]).0, ask("/readyz", &[]).0], [200, 200]);
    for (flags, is_packed) in [
        (&["--tls-max", "1.2"][..], false),
        (&["--compressed"], true),
        (&["--header", "Accept-Encoding: br, gzip; q=0"], false),
    ] {
        let (status, said) = ask("/metrics", &[flags, &["--oauth2-bearer", &token]].concat());
        let (head, body) = said.split_once("\r\n\r\n").unwrap();
        assert_eq!(
            (status, head.contains("content-encoding: gzip")),
            (200, is_packed)
        );
        assert!(Metrics::parse(body).has("scrape_duration_seconds", &[]));
    }
    let plain = get(daemon.address, "/metrics", "");
    assert!(plain.status == 400 && plain.body.contains("https://"));
}

#[test]
#[ignore = "waits for a timer: cargo xtask test slow"]
fn stalled_handshakes_hold_nothing_up_and_are_closed() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let (daemon, token) = (guarded_daemon(scratch.path()), token_in(scratch.path()));
    let stall = |count: usize| {
        let mut stream = TcpStream::connect(daemon.address).unwrap();
        stream.write_all(&[22, 3, 1, 2, 0, 1][..count % 7]).unwrap();
        stream
    };
    let mut stalled = Vec::from_iter((0..300).map(stall));
    assert_eq!(
        curl(
            &daemon,
            scratch.path(),
            "/metrics",
            &["--oauth2-bearer", &token]
        )
        .0,
        200
    );
    let last = stalled.last_mut().unwrap();
    last.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(last.read(&mut [0]).unwrap(), 0);
}

#[test]
fn renewed_secrets_take_over_and_half_renewed_ones_do_not() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let [live, old, new] = ["live", "old", "new"].map(|it| scratch.join(it));
    shell(scratch.path(), "mkdir live new");
    let daemon = guarded_daemon(&live);
    make_secrets(&new);
    let status = |of: &Path, token: &Path| {
        curl(
            &daemon,
            of,
            "/metrics",
            &["--oauth2-bearer", &token_in(token)],
        )
        .0
    };
    shell(
        scratch.path(),
        "cp -r live old; cp new/tls.crt live; : > live/token",
    );
    wait_for("both complaints", || {
        assert_eq!(status(&old, &old), 200);
        (daemon
            .process
            .stderr
            .so_far()
            .matches("stays in use")
            .count()
            == 2)
            .then_some(())
    });
    // As an editor on Windows saves them.
    shell(
        &new,
        r"for f in *; do { printf '\357\273\277'; sed 's/$/\r/' $f; } > ../live/$f; done",
    );
    wait_for("the new ones", || (status(&new, &new) == 200).then_some(()));
    assert_eq!([status(&new, &old), status(&old, &new)], [401, 0]);
}

#[test]
fn unusable_secrets_are_named_with_a_remedy() {
    let (_turn, scratch) = (serial(), Scratch::new());
    make_secrets(scratch.path());
    shell(
        scratch.path(),
        "openssl genpkey -algorithm ed25519 -out other.key; openssl pkey -in tls.key -aes128 -passout pass:word -out locked.key
         openssl x509 -in tls.crt -outform der -out der.crt; echo > empty; echo Bearer abc > two; mkfifo pipe",
    );
    for (flags, code, words) in [
        ("--tls-cert tls.crt", 2, "--tls-key"),
        (
            "--tls-cert tls.key --tls-key tls.crt",
            1,
            "no whole certificate",
        ),
        ("--tls-cert der.crt --tls-key tls.key", 1, "converts DER"),
        ("--tls-cert tls.crt --tls-key locked.key", 1, "passphrase"),
        (
            "--tls-cert tls.crt --tls-key other.key",
            1,
            "other.key is not the key",
        ),
        (
            "--token-file missing",
            1,
            "--token-file missing: No such file",
        ),
        ("--token-file pipe", 1, "ordinary file"),
        ("--token-file empty", 1, "openssl rand"),
        ("--token-file two", 1, "only the token"),
    ] {
        assert_fails(
            pagestall_in(scratch.path())
                .args(["daemon", "--listen=0"])
                .args(flags.split(' ')),
            code,
            &[words],
        );
    }
}

#[test]
fn beyond_loopback_nothing_is_named_without_the_token() {
    let (_turn, scratch) = (serial(), Scratch::new());
    make_secrets(scratch.path());
    let password = format!(":{}", token_in(scratch.path()));
    // The statuses of /metrics, of the routes with incidents, and of those with the password.
    for (flags, warning, [metrics, incidents, with_password]) in [
        ("", "other hosts are refused", ["403", "403", "403"]),
        (
            "--public-metrics",
            "anyone who can reach",
            ["200", "403", "403"],
        ),
        ("--token-file token", "unencrypted", ["401", "401", "200"]),
    ] {
        // In a network of its own, in which this address is that of another host as far as the daemon can tell.
        let script = r#"ip link set lo up && ip address add 192.0.2.1 dev lo && exec "$@""#;
        let mut command = Command::new("unshare");
        command
            .args(["--net", "sh", "-c", script, "sh"])
            .arg(env::binary());
        command
            .args(["daemon", "--listen", ":80"])
            .args(flags.split_whitespace());
        let daemon = Running::start(command.current_dir(scratch.path()));
        daemon.logged("ready");
        mentions(&daemon.logged("warning"), &[warning]);
        let status = |path: &str, flags: &[&str]| {
            let mut curl = Command::new("nsenter");
            curl.args([
                "--net",
                "--target",
                &daemon.pid().to_string(),
                "curl",
                "--silent",
                "--noproxy",
                "*",
            ]);
            curl.args(["--write-out", "%{stderr}%{http_code}"])
                .args(flags);
            run(curl.arg(format!("http://192.0.2.1{path}"))).stderr
        };
        assert_eq!(
            [status("/metrics", &[]), status("/healthz", &[])],
            [metrics, "200"],
            "{flags}"
        );
        for path in ["/", "/incidents", "/report"] {
            assert_eq!(status(path, &[]), incidents, "{flags} {path}");
        }
        assert_eq!(
            status("/", &["--user", &password]),
            with_password,
            "{flags}"
        );
    }
}
