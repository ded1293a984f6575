//! The miss ratio curves of real engines.

use std::fs;
use std::process::Command;

use pagestall_scenes::Place;
use pagestall_testkit::cgroup::inside;
use pagestall_testkit::files::chill;
use pagestall_testkit::postgresql::{Cluster, SELECT, client};
use pagestall_testkit::process::run;

use super::raise::{Factors, Raise};

#[test]
fn the_advised_memory_ends_the_thrash_of_postgresql() {
    let raise = Raise {
        name: "curves/curve-postgresql",
        limit_mib: 220,
        // The accounts and their index.
        data_mib: 299.0,
        factors: Factors::Hopeful,
        place: Place::Host,
    };
    raise.check(|stage, cgroup, measure| {
        let cluster = Cluster::filled();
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

#[test]
fn the_advised_memory_ends_the_thrash_of_rocksdb() {
    let raise = Raise {
        name: "curves/curve-rocksdb",
        limit_mib: 128,
        // 50,000 values of 4,000 bytes.
        data_mib: 192.0,
        factors: Factors::Within(0.1),
        place: Place::Host,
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
        pagestall_testkit::files::files_in(&stage.join("db"))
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
