//! Debian's PostgreSQL under pgbench, at scale 20.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;

use super::{Cure, Health, Illness, Scored, number_after, titles};
use crate::read::inside;
use crate::replay::Stage;
use crate::replay::curves::{Factors, Raise};
use crate::support::cgroup::Cgroup;
use crate::support::check::{mentions, sum, within};
use crate::support::files::{Scratch, chill};
use crate::support::process::{Running, run, wait_for};

const CLIENTS: &str = "8";
const SELECT: &str =
    "\\set id random(1, 2000000)\nselect abalance from pgbench_accounts where aid = :id;";

fn program(name: &str) -> PathBuf {
    let versions =
        fs::read_dir("/usr/lib/postgresql").expect("`cargo xtask scorecard` installs PostgreSQL");
    let paths = versions.map(|it| it.unwrap().path().join("bin").join(name));
    paths.filter(|it| it.exists()).max().unwrap()
}

/// It refuses to be root, so it is told that it is nobody.
fn as_nobody(name: &str) -> Command {
    let mut command = Command::new("unshare");
    command
        .args(["--map-user=65534", "--map-group=65534"])
        .arg(program(name));
    command
}

fn socket() -> String {
    format!("@pagestall-test-{}", std::process::id())
}

fn client(name: &str) -> Command {
    let mut command = Command::new(program(name));
    command
        .env("PGHOST", socket())
        .env("PGUSER", "test")
        .env("PGDATABASE", "postgres");
    command
}

fn sql(query: &str) -> Option<String> {
    let finished = run(client("psql").args(["-XAtc", query]));
    finished
        .status
        .success()
        .then(|| finished.stdout.trim().to_owned())
}

/// Shut down cleanly when dropped.
struct Server(Running);

impl Drop for Server {
    fn drop(&mut self) {
        self.0.signal(Signal::INT);
        wait_for("its shutdown", || (!self.0.is_alive()).then_some(()));
    }
}

struct Cluster(Scratch);

impl Cluster {
    fn new() -> Self {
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
    fn start(&self, cgroup: Option<&Cgroup>, settings: &str) -> Server {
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

fn read_tables() {
    sql("set enable_indexscan = off; select count(*) from pgbench_accounts").unwrap();
    sql("set enable_seqscan = off; select count(aid) from pgbench_accounts").unwrap();
}

/// Watches `target` in the middle of three seconds of `script`. Returns the transactions a second.
fn bench(stage: &Stage, script: &str, target: &[String]) -> f64 {
    fs::write(stage.join("script"), script).unwrap();
    let mut pgbench = client("pgbench");
    pgbench.args([
        "--no-vacuum",
        "--time=3",
        "--protocol=prepared",
        "--client",
        CLIENTS,
        "--file",
    ]);
    let pgbench = Running::start(pgbench.arg(stage.join("script")));
    let clients = "select count(*) from pg_stat_activity where application_name = 'pgbench'";
    wait_for("the clients", || sql(clients).filter(|it| it == CLIENTS));
    stage
        .attribute()
        .args(target)
        .args(["--duration=2s"])
        .run()
        .expect_code(0);
    number_after(&pgbench.finish().expect_code(0).stdout, "tps = ")
}

impl Server {
    fn bench(&self, stage: &Stage, script: &str) -> f64 {
        bench(
            stage,
            script,
            &[format!("--pid={}", self.0.pid()), "--tree".to_owned()],
        )
    }
}

/// All clients on one row, or each on its own.
fn update(health: Health) -> String {
    let row = if health == Health::Sick {
        "1"
    } else {
        ":client_id + 1"
    };
    format!(
        "begin;\nupdate pgbench_branches set bbalance = bbalance + 1 where bid = {row};\nselect pg_sleep(0.005);\ncommit;"
    )
}

/// One test, since they share a cluster that takes a while to fill.
#[test]
fn postgresql() {
    let cluster = LazyCell::new(Cluster::new);
    let scenes = [
        left_out,
        row_lock,
        sync,
        io_limit,
        small_memory,
        beside_tar,
        quota,
    ];
    let scored = scenes.map(|scene| scene(&|cgroup, settings| cluster.start(cgroup, settings)));
    let [_, row_lock, sync, _, small_memory, beside_tar, quota] = scored.map(Scored::expect_right);

    let waits = row_lock.waited_for("engine_lock");
    let named = Vec::from_iter(
        waits
            .iter()
            .filter(|it| it.at("holder")["name"] == "postgres")
            .cloned(),
    );
    within(
        "with a holder",
        sum(&named, "seconds") / sum(&waits, "seconds"),
        0.9..,
    );
    assert!(
        waits
            .iter()
            .any(|it| it.at("function") == "XactLockTableWait")
    );
    assert_eq!(
        row_lock.sick.report.text("processes.0.engine"),
        "postgresql"
    );
    assert!(
        sync.sick
            .report
            .number("findings.0.figures.syncs_per_second")
            > 0.0
    );
    for wrong in ["O_DIRECT", "pagestall ab", "/dev/zero"] {
        assert!(!small_memory.sick.text.contains(wrong), "{wrong}");
    }
    let sick = &beside_tar.sick;
    mentions(&sick.text, &["shared_buffers", "/data/base/"]);
    // The saved scene thrashes too. On a faster disk that costs too little to be a finding.
    let kinds = BTreeSet::from_iter(titles(sick)).len();
    assert!(kinds == 2 || sick.is_live);
    assert_eq!(sick.text.contains("Finding 2"), kinds > 1);
    mentions(&quota.sick.text, &["behind its quota"]);
    mentions(&quota.healthy.text, &["Busy, not stalled", "Where"]);
}

type Start<'a> = &'a dyn Fn(Option<&Cgroup>, &str) -> Server;

fn left_out(start: Start) -> Scored {
    let illness = Illness {
        name: "pg-postmaster",
        first: "unseen",
        says: &["`pagestall attribute --tree --pid "],
        ..Illness::default()
    };
    illness.score(|stage, health| {
        let server = start(None, "");
        match health {
            Health::Sick => bench(
                stage,
                &update(health),
                &[format!("--pid={}", server.0.pid())],
            ),
            // One without clients has children too.
            _ => {
                let attribute = stage
                    .attribute()
                    .args([format!("--pid={}", server.0.pid())]);
                attribute
                    .args(["--tree", "--duration=1s"])
                    .run()
                    .expect_code(0);
                0.0
            }
        }
    })
}

fn row_lock(start: Start) -> Scored {
    let illness = Illness {
        name: "pg-row-lock",
        first: "lock_contention (engine)",
        subject: "a row lock",
        says: &["held by postgres (pid"],
        cure: Cure::Twin("more rows"),
        ..Illness::default()
    };
    illness.score(|stage, health| start(None, "").bench(stage, &update(health)))
}

fn sync(start: Start) -> Scored {
    let illness = Illness {
        name: "pg-sync",
        first: "disk_bound (sync)",
        subject: "/pg_wal/",
        says: &["/s, of ", "`commit_delay`", "a crash can then lose"],
        cure: Cure::Twin("`synchronous_commit = off`"),
        ..Illness::default()
    };
    illness.score(|stage, health| {
        let server = start(
            None,
            if health == Health::Sick {
                "synchronous_commit=on"
            } else {
                ""
            },
        );
        server.bench(stage, "insert into pgbench_history (aid) values (1);")
    })
}

fn io_limit(start: Start) -> Scored {
    let illness = Illness {
        name: "pg-io-limit",
        first: "disk_bound (io_limit)",
        subject: "/pagestall-test-",
        says: &["200 reads a second", "iops"],
        twin_may_have: &["disk_bound (device)"],
        cure: Cure::Twin("Raise or remove"),
        ..Illness::default()
    };
    illness.score(|stage, health| {
        let cgroup = Cgroup::reads(
            if health == Health::Sick { 200 } else { 1 << 30 },
            stage.path(),
        );
        start(Some(&cgroup), "").bench(stage, SELECT)
    })
}

fn small_memory(start: Start) -> Scored {
    let illness = Illness {
        name: "pg-small-memory",
        first: "page_cache_thrash",
        subject: "/data/base/",
        says: &["`shared_buffers`"],
        cure: Cure::Twin("Raise the memory limit"),
        ..Illness::default()
    };
    illness.score(|stage, health| {
        let cgroup = Cgroup::memory(Some(if health == Health::Sick { 120 } else { 1024 }));
        let server = start(Some(&cgroup), "");
        read_tables();
        server.bench(stage, SELECT)
    })
}

fn beside_tar(start: Start) -> Scored {
    let illness = Illness {
        name: "pg-beside-tar",
        first: "noisy_neighbour",
        subject: "/data/base/",
        says: &["by tar (pid"],
        cure: Cure::Own("in a cgroup of its own under a memory limit"),
        ..Illness::default()
    };
    illness.score(|stage, health| {
        let (cgroup, apart) = (Cgroup::memory(Some(400)), Cgroup::memory(Some(256)));
        let _server = start(Some(&cgroup), "");
        read_tables();
        let mut tar = Command::new("tar");
        tar.args(["-cf", "/dev/zero", "-C"])
            .arg(stage.sparse_files("tree", 512, 64 << 10))
            .arg(".");
        let _tar = match health {
            Health::Sick => Some(Running::start(&mut inside(cgroup.directory(), &tar))),
            Health::Cured(_) => Some(Running::start(&mut inside(apart.directory(), &tar))),
            Health::Healthy => None,
        };
        bench(
            stage,
            SELECT,
            &[format!("--cgroup={}", cgroup.directory().display())],
        )
    })
}

fn quota(start: Start) -> Scored {
    let illness = Illness {
        name: "pg-quota",
        first: "cpu_starved (quota)",
        subject: "/pagestall-test-",
        cure: Cure::Twin("Raise or remove the quota of 0.20 CPUs"),
        ..Illness::default()
    };
    illness.score(|stage, health| {
        let cgroup = Cgroup::cpu(64.0);
        let server = start(Some(&cgroup), "");
        read_tables();
        if health == Health::Sick {
            fs::write(cgroup.file("cpu.cfs_quota_us", "cpu.max"), "20000").unwrap();
        }
        server.bench(stage, SELECT)
    })
}

#[test]
fn the_advised_memory_ends_its_thrash() {
    let raise = Raise {
        name: "curve-postgresql",
        limit_mib: 220,
        // The accounts and their index.
        data_mib: 299.0,
        factors: Factors::Hopeful,
        in_guest: false,
    };
    raise.check(|stage, cgroup, measure| {
        let cluster = Cluster::new();
        let server = cluster.start(Some(cgroup), "");
        fs::write(stage.join("script"), SELECT).unwrap();
        let select = |count: u32| {
            let words = format!(
                "--no-vacuum --protocol=prepared --client=4 --transactions={}",
                count / 4
            );
            let mut pgbench = client("pgbench");
            run(pgbench
                .args(words.split(' '))
                .arg("--file")
                .arg(stage.join("script")))
            .expect_code(0);
        };
        measure(&|is_watched| {
            select(150_000);
            let target = [format!("--pid={}", server.0.pid()), "--tree".to_owned()];
            let watching = is_watched.then(|| stage.attribute().args(target).watch());
            let (count, before) = (
                if is_watched { 250_000 } else { 50_000 },
                cgroup.refault_bytes(),
            );
            select(count);
            watching.map(|it| it.report());
            (cgroup.refault_bytes() - before) / f64::from(count)
        });
    });
}
