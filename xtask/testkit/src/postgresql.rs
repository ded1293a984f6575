//! Debian's PostgreSQL, on an abstract Unix socket.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;

use crate::cgroup::{Cgroup, inside};
use crate::files::{Scratch, chill};
use crate::process::{Running, run, wait_for};

/// A pgbench script that reads one account at random.
pub const SELECT: &str =
    "\\set id random(1, 2000000)\nselect abalance from pgbench_accounts where aid = :id;";

fn program(name: &str) -> PathBuf {
    let versions =
        fs::read_dir("/usr/lib/postgresql").expect("`cargo xtask scorecard` installs PostgreSQL");
    let paths = versions.map(|it| it.unwrap().path().join("bin").join(name));
    paths.filter(|it| it.exists()).max().unwrap()
}

/// It refuses to be root, so it is told that it is nobody.
pub fn as_nobody(name: &str) -> Command {
    let mut command = Command::new("unshare");
    command
        .args(["--map-user=65534", "--map-group=65534"])
        .arg(program(name));
    command
}

fn socket() -> String {
    format!("@pagestall-test-{}", std::process::id())
}

pub fn client(name: &str) -> Command {
    let mut command = Command::new(program(name));
    command
        .env("PGHOST", socket())
        .env("PGUSER", "test")
        .env("PGDATABASE", "postgres");
    command
}

pub fn sql(query: &str) -> Option<String> {
    let finished = run(client("psql").args(["-XAtc", query]));
    finished
        .status
        .success()
        .then(|| finished.stdout.trim().to_owned())
}

/// Shut down cleanly when dropped.
pub struct Server(pub Running);

impl Drop for Server {
    fn drop(&mut self) {
        self.0.signal(Signal::INT);
        wait_for("its shutdown", || (!self.0.is_alive()).then_some(()));
    }
}

pub struct Cluster(Scratch);

impl Cluster {
    /// Fills pgbench's tables at scale 20.
    pub fn filled() -> Self {
        let cluster = Self(Scratch::named("postgresql"));
        run(as_nobody("initdb")
            .args(["--no-sync", "--no-locale", "-Utest"])
            .arg(cluster.0.join("data")))
        .expect_code(0);
        let _server = cluster.start(None, "");
        run(client("pgbench").args([
            "--initialize",
            "--quiet",
            "--scale=20",
            "--init-steps=dtGvp",
        ]))
        .expect_code(0);
        cluster
    }

    /// With nothing of its tables in the cache. Unless `settings` say otherwise, commits do not wait.
    pub fn start(&self, cgroup: Option<&Cgroup>, settings: &str) -> Server {
        let tables = fs::read_dir(self.0.join("data/base")).unwrap();
        let files = tables
            .flat_map(|it| fs::read_dir(it.unwrap().path()).unwrap())
            .map(|it| it.unwrap());
        files
            .filter(|it| it.metadata().unwrap().len() > 1 << 20)
            .for_each(|it| chill(&it.path()));
        let mut server = as_nobody("postgres");
        server
            .arg("-D")
            .arg(self.0.join("data"))
            .args(["-h", "", "-k", &socket()]);
        let usual = "shared_buffers=32MB autovacuum=off synchronous_commit=off";
        server.args(
            usual
                .split(' ')
                .chain(settings.split_whitespace())
                .map(|it| format!("--{it}")),
        );
        let mut server = cgroup
            .map(|it| inside(it.directory(), &server))
            .unwrap_or(server);
        let server = Server(Running::start(&mut server));
        wait_for("PostgreSQL", || sql("select 1"));
        server
    }
}
