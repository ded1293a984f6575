//! What a release offered on a live kernel, every later one offers too.

use pagestall_testkit::daemon::{Daemon, get};
use pagestall_testkit::files::Scratch;
use pagestall_testkit::{commands, env, serial};

use crate::common::released::{are_kept, keys_are_kept};
use crate::common::{wide_batch, write_batch};

#[test]
fn the_json_of_doctor_read_and_ab() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let doctor = commands::json_of(env::pagestall().args(["doctor", "--disable-hook=sample"]));
    are_kept("hook", |name| doctor.find("hooks", "name", name).is_some());
    keys_are_kept("doctor", [doctor]);

    let file = scratch.join("data");
    write_batch(&file, &wide_batch(1000));
    let reads = ["--columns c1,flag", "--raw --reader uring-cached"]
        .map(|flags| commands::json_of(&mut commands::read(&file, flags)));
    keys_are_kept("read", reads);

    let flags =
        "--size 16M --threads 2 --repeats 1 --scenarios cold,pressure --readers mmap-tuned,uring";
    let mut refused = commands::ab(&scratch, flags);
    commands::refusing(&mut refused, libc::SYS_io_uring_setup, libc::EPERM);
    let flags = "--size 16M --threads 2 --repeats 1 --scenarios write,pressure \
        --readers mmap,uring-cached --memory-limit 48M,64M";
    let mut sweep = commands::ab(&scratch, flags);
    keys_are_kept("ab", [&mut refused, &mut sweep].map(commands::json_of));
}

#[test]
fn routes() {
    let (_turn, daemon) = (serial(), Daemon::start(""));
    are_kept("route", |path| get(daemon.address, path, "").status == 200);
}
