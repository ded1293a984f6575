//! RocksDB, MariaDB, Redis, SQLite and a JVM, as Debian packages them.

use std::cell::LazyCell;
use std::fs;
use std::process::Command;

use super::{Cure, Health, Illness, Scored, number_after};
use crate::read::inside;
use crate::replay::Stage;
use crate::replay::curves::{Factors, Raise};
use crate::support::check::mentions;
use crate::support::files::{Scratch, chill};
use crate::support::process::{Running, run, wait_for};

fn watch(stage: &Stage, server: &Running) {
    let pid = format!("--pid={}", server.pid());
    stage
        .attribute()
        .args([&pid, "--duration=2s"])
        .run()
        .expect_code(0);
}

#[test]
fn rocksdb() {
    let illness = Illness {
        name: "rocksdb-stall",
        first: "write_stall",
        subject: "compaction",
        says: &["in rocksdb::"],
        cure: Cure::Twin("`level0_slowdown_writes_trigger`"),
        ..Illness::default()
    };
    let play = |stage: &Stage, health: Health| {
        let sick = "--write_buffer_size=1048576 --level0_slowdown_writes_trigger=2 --level0_file_num_compaction_trigger=2";
        let words = "-- db_bench --benchmarks=fillrandom --threads=2 --duration=3 --num=10000000"
            .split(' ');
        let attribute = stage
            .attribute()
            .args(words)
            .args(sick.split(' ').filter(|_| health == Health::Sick));
        let finished = attribute
            .args([format!("--db={}", stage.join("db").display())])
            .run();
        number_after(&finished.expect_code(0).stderr, "micros/op ")
    };
    let scored = illness.score(play).expect_right();
    assert_eq!(scored.sick.report.text("processes.0.engine"), "rocksdb");
    mentions(&scored.healthy.text, &["Busy, not stalled"]);
}

#[test]
fn the_advised_memory_ends_the_thrash_of_rocksdb() {
    let raise = Raise {
        name: "curve-rocksdb",
        limit_mib: 128,
        // 50,000 values of 4,000 bytes.
        data_mib: 192.0,
        factors: Factors::Within(0.1),
        in_guest: false,
    };
    raise.check(|stage, cgroup, measure| {
        let bench = |words: &str| {
            let mut command = Command::new("db_bench");
            let usual =
                "--num=50000 --value_size=4000 --compression_type=none --cache_size=4194304";
            command.args(usual.split(' ').chain(words.split(' ')));
            command.arg(format!("--db={}", stage.join("db").display()));
            command
        };
        run(&mut bench("--benchmarks=fillseq,compact")).expect_code(0);
        crate::ipc::files_in(&stage.join("db"))
            .iter()
            .for_each(|it| chill(it));
        let seed = std::cell::Cell::new(1);
        let read = |count: u32| {
            let words = "--benchmarks=readrandom --use_existing_db --readonly --threads=4";
            let seed = seed.replace(seed.get() + 100);
            let words = format!("{words} --reads={} --seed={seed}", count / 4);
            inside(cgroup.directory(), &bench(&words))
        };
        measure(&|is_watched| {
            run(&mut read(200_000)).expect_code(0);
            let (count, before) = (
                if is_watched { 250_000 } else { 50_000 },
                cgroup.refault_bytes(),
            );
            let mut reading = read(count);
            let finished = if is_watched {
                let attribute = stage.attribute().args(["--"]).args([reading.get_program()]);
                attribute.args(reading.get_args()).run()
            } else {
                run(&mut reading)
            };
            finished.expect_code(0);
            (cgroup.refault_bytes() - before) / f64::from(count)
        });
    });
}

const PROCEDURE: &str = "
    create database test; use test;
    create table t (id int primary key, n int) select seq id, 0 n from seq_1_to_8;
    delimiter //
    create procedure work(target int, pause double) begin
        declare finish datetime(6) default sysdate(6) + interval 3 second;
        while sysdate(6) < finish do
            start transaction;
            update t set n = n + 1 where id = target;
            if pause > 0 then do sleep(pause); end if;
            commit;
        end while;
    end //";

/// A relative path keeps the socket's name short.
fn mariadb(data: &Scratch, query: &str) -> Command {
    let mut client = Command::new("mariadb");
    client
        .args([
            "--no-defaults",
            "--socket=./socket",
            "-uroot",
            "-NBe",
            query,
        ])
        .current_dir(data.path());
    client
}

/// A client for each of `rows`.
fn mariadb_speed(stage: &Stage, data: &Scratch, flush: u8, rows: &[u8], pause: f64) -> f64 {
    let mut server = Command::new("mariadbd");
    server.args([
        "--no-defaults",
        "--user=root",
        "--skip-networking",
        "--skip-grant-tables",
        "--socket=./socket",
    ]);
    server
        .arg(format!("--innodb-flush-log-at-trx-commit={flush}"))
        .arg("--datadir")
        .arg(data.path());
    let server = Running::start(&mut server);
    let ask = |query| Some(run(&mut mariadb(data, query))).filter(|it| it.status.success());
    wait_for("MariaDB", || ask("select 1"));
    ask("update test.t set n = 0")
        .or_else(|| ask(PROCEDURE))
        .unwrap();
    let start = |row| {
        Running::start(&mut mariadb(
            data,
            &format!("call test.work({row}, {pause})"),
        ))
    };
    let clients = Vec::from_iter(rows.iter().map(start));
    watch(stage, &server);
    clients
        .into_iter()
        .for_each(|it| _ = it.finish().expect_code(0));
    let done = number_after(
        &ask("select 'done', sum(n) from test.t; shutdown")
            .unwrap()
            .stdout,
        "done",
    );
    server.finish();
    done / 3.0
}

#[test]
fn mariadb_server() {
    let data = LazyCell::new(|| {
        let data = Scratch::named("mariadb");
        let mut install = Command::new("mariadb-install-db");
        install.args(["--no-defaults", "--skip-test-db", "--skip-name-resolve"]);
        run(install.arg(format!("--datadir={}", data.path().display()))).expect_code(0);
        data
    });
    let row_lock = Illness {
        name: "mariadb-row-lock",
        first: "lock_contention (engine)",
        subject: "a row lock",
        cure: Cure::Twin("more rows"),
        ..Illness::default()
    };
    let row_lock = row_lock.score(|stage, health| {
        mariadb_speed(
            stage,
            &data,
            0,
            if health == Health::Sick {
                &[1; 8]
            } else {
                &[1, 2, 3, 4, 5, 6, 7, 8]
            },
            0.005,
        )
    });
    let sync = Illness {
        name: "mariadb-sync",
        first: "disk_bound (sync)",
        subject: "/ib_logfile0",
        cure: Cure::Twin("`innodb_flush_log_at_trx_commit = 2`"),
        ..Illness::default()
    };
    let sync = sync.score(|stage, health| {
        mariadb_speed(
            stage,
            &data,
            if health == Health::Sick { 1 } else { 2 },
            &[1],
            0.0,
        )
    });
    for scored in [row_lock, sync].map(Scored::expect_right) {
        assert_eq!(scored.sick.report.text("processes.0.engine"), "mysql");
    }
}

#[test]
fn redis() {
    let illness = Illness {
        name: "redis-sync",
        first: "disk_bound (sync)",
        subject: ".aof",
        cure: Cure::Twin("`appendfsync everysec`"),
        ..Illness::default()
    };
    let play = |stage: &Stage, health: Health| {
        let command = |words: &str| {
            let mut words = words.split(' ');
            let mut command = Command::new(words.next().unwrap());
            command.args(words).current_dir(stage.path());
            command
        };
        let sync = if health == Health::Sick {
            "always"
        } else {
            "everysec"
        };
        let words = format!(
            "redis-server --port 0 --unixsocket socket --save  --appendonly yes --appendfsync {sync}"
        );
        let server = Running::start(&mut command(&words));
        let stats = || {
            Some(run(&mut command("redis-cli -s socket info stats")))
                .filter(|it| it.status.success())
        };
        wait_for("Redis", stats);
        let _load = Running::start(&mut command(
            "redis-benchmark -s socket -q -t set -c 4 -n 1000000000",
        ));
        watch(stage, &server);
        number_after(&stats().unwrap().stdout, "instantaneous_ops_per_sec:")
    };
    illness.score(play).expect_right();
}

#[test]
fn sqlite() {
    let illness = Illness {
        name: "sqlite-busy",
        first: "lock_contention (retry)",
        subject: "/0.db",
        says: &["one writer at a time"],
        ..Illness::default()
    };
    let play = |stage: &Stage, health: Health| {
        let script =
            r#"for n in 1 2 3 4; do /usr/bin/python3 -c "$0" "$1/$((n * $2)).db" & done; wait"#;
        let attribute =
            stage
                .attribute()
                .args(["--", "sh", "-c", script, include_str!("writer.py")]);
        let finished = attribute
            .args([stage.path()])
            .args([if health == Health::Sick { "0" } else { "1" }])
            .run();
        let said = finished.expect_code(0).stderr;
        said.split("speed")
            .skip(1)
            .map(|it| number_after(it, " "))
            .sum()
    };
    illness.score(play).expect_right();
}

#[test]
fn jvm() {
    let play = |kind: &'static str| {
        move |stage: &Stage, health: Health| {
            fs::write(stage.join("Locks.java"), include_str!("Locks.java")).unwrap();
            let mut java = Command::new("java");
            java.arg("-XX:-UsePerfData").arg(stage.join("Locks.java"));
            let java = Running::start(java.arg(if health == Health::Sick { kind } else { "none" }));
            java.stdout.line_with("ready").unwrap();
            watch(stage, &java);
            number_after(&java.finish().expect_code(0).stdout, "speed ")
        }
    };
    let monitor = Illness {
        name: "jvm-synchronized",
        first: "lock_contention (mutex)",
        subject: "a synchronized block",
        cure: Cure::Twin("no I/O or sleep"),
        ..Illness::default()
    };
    // Without the JVM's names for its code, this looks like a pool that passes the word on.
    let reentrant = Illness {
        name: "jvm-reentrant-lock",
        first: "waiting",
        says: &["Waiting, and we cannot tell for what"],
        ..Illness::default()
    };
    let [_, reentrant] = [
        monitor.score(play("synchronized")),
        reentrant.score(play("reentrant")),
    ]
    .map(Scored::expect_right);
    mentions(&reentrant.sick.text, &["-XX:+PreserveFramePointer"]);
}
