//! Runs the kernel-dependent tests on other kernels, in emulated guests.

pub mod arch;
mod drives;
pub mod guest;
pub mod initramfs;
pub mod kernel;
mod passes;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Mutex;
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};

use self::arch::Arch;
use self::guest::Machine;
use self::initramfs::Contents;
use self::kernel::Kernel;
use self::passes::{Kind, Pass};
use crate::process::{Run, command};
use crate::results::Results;
use crate::setup::apt;
use crate::{build, interrupt, recording};

/// In the name of each replay test whose scenes are played in a guest.
pub const IN_A_GUEST: &str = "in_a_guest";

#[derive(clap::Parser)]
pub struct Args {
    /// Run only the tests whose names contain one of these
    filters: Vec<String>,
    /// A series of Debian's cloud kernels, or the path of any kernel image
    #[arg(long = "kernel", value_name = "SERIES|IMAGE", default_values = kernel::DEFAULT_SERIES)]
    kernels: Vec<String>,
    /// Run only one of the passes
    #[arg(long)]
    pass: Option<Kind>,
    /// Play the replay tests' guest scenes in place of the passes; `record` also keeps their files
    #[arg(long, value_parser = ["live", "record"], conflicts_with_all = ["pass", "run"])]
    scenes: Option<String>,
    /// Show what passing tests print
    #[arg(long)]
    nocapture: bool,
    /// Run this shell command in place of the tests
    #[arg(long, value_name = "COMMAND", conflicts_with = "filters")]
    run: Option<String>,
    /// Put this file, with any libraries that it needs, in the guest's /extra, which is on PATH
    #[arg(long, value_name = "FILE")]
    copy: Vec<PathBuf>,
    /// How many guests run at once
    #[arg(long, default_value = "2")]
    jobs: NonZeroUsize,
    #[command(flatten)]
    machine: Machine,
}

pub fn run(args: &Args) -> Result<()> {
    if args.run.is_none() {
        let (_, listing) = list_tests(args)?;
        for word in &args.filters {
            let is_matched =
                !passes::of_tests(args, &listing, std::slice::from_ref(word)).is_empty();
            ensure!(
                is_matched,
                "no test of these passes has {word:?} in its name"
            );
        }
    }
    test(args, &mut Results::default())
}

/// The test program that the guests will run, and what it lists.
fn list_tests(args: &Args) -> Result<(&'static str, String)> {
    let name = if args.scenes.is_some() {
        build::REPLAY
    } else {
        build::LIVE
    };
    let program = build::dev(&["--test", name])?.get(name)?;
    Ok((name, command(program).arg("--list").read()?))
}

/// Boots no guest if the filters pick no test.
pub fn test(args: &Args, results: &mut Results) -> Result<()> {
    ensure!(cfg!(target_arch = "x86_64"), "guests need an x86-64 host");
    let arch = args.machine.arch;
    for file in &args.copy {
        ensure!(file.is_file(), "--copy: {} is no file", file.display());
    }
    let (built, passes) = if let Some(script) = &args.run {
        let pass = Pass {
            kind: args.pass.unwrap_or(Kind::Machine),
            script: script.clone(),
            tests: None,
        };
        (arch.build(&[])?, vec![pass])
    } else {
        let (program, listing) = list_tests(args)?;
        let passes = passes::of_tests(args, &listing, &args.filters);
        if passes.is_empty() {
            return Ok(());
        }
        (arch.build(&["--test", program])?, passes)
    };
    let kernels = args.kernels.iter().map(|spec| Kernel::find(spec, arch));
    let kernels = kernels.collect::<Result<Vec<_>>>()?;
    provide_tools(arch)?;
    let contents = Contents::gather(arch, &built, &args.copy)?;

    let guests = passes
        .iter()
        .flat_map(|pass| kernels.iter().map(move |kernel| (kernel, pass)));
    // Nobody runs such a kernel under cgroup v1, so there is nothing to test.
    let guests = Vec::from_iter(
        guests.filter(|(kernel, pass)| !(kernel.lacks_cgroup_v1 && pass.kind == Kind::CgroupV1)),
    );
    ensure!(
        !guests.is_empty(),
        "these kernels are built without cgroup v1: add --kernel 6.1"
    );
    let results = Mutex::new(results);
    let queue = Mutex::new(guests.into_iter());
    let next = || interrupt::check().ok().and(queue.lock().ok()?.next());
    let work = |cpu| {
        guest::stay_on(cpu).expect("an allowed CPU can be chosen");
        std::iter::from_fn(next)
            .map(|(kernel, pass)| boot(&args.machine, kernel, &contents, pass, &results))
            .collect::<Vec<_>>()
    };
    let cpus = guest::allowed_cpus()?.into_iter();
    let outcomes: Vec<_> = thread::scope(|scope| {
        let cpus = cpus.cycle().take(args.jobs.get());
        let workers: Vec<_> = cpus.map(|cpu| scope.spawn(move || work(cpu))).collect();
        let joined = workers.into_iter().map(|worker| worker.join());
        joined
            .flat_map(|outcomes| outcomes.expect("a guest's thread panicked"))
            .collect()
    });

    interrupt::check()?;
    let guests = outcomes.len();
    let mut failures = Vec::new();
    for outcome in outcomes {
        match outcome {
            Ok(summary) => eprintln!("{summary}"),
            Err(failure) => failures.push(failure),
        }
    }
    let (failed, why) = (failures.len(), failures.join("\n"));
    ensure!(failed == 0, "{failed} of {guests} guests failed:\n{why}");
    Ok(())
}

/// The emulator, and what formats its drives.
pub fn provide_tools(arch: Arch) -> Result<()> {
    apt::provide(&[
        arch.qemu(),
        ("mke2fs", "e2fsprogs"),
        ("mkfs.btrfs", "btrfs-progs"),
    ])
}

/// Runs one guest, and sums up how it went.
fn boot(
    machine: &Machine,
    kernel: &Kernel,
    contents: &Contents,
    pass: &Pass,
    all: &Mutex<&mut Results>,
) -> Result<String, String> {
    let label = format!("[{} {}]", kernel.name, pass.kind.name());
    if kernel.lacks_function_probes && pass.tests.is_some() && pass.kind.needs_function_probes() {
        let line = format!("{label} NOT RUN: this kernel is built without function probes");
        return if std::env::var_os("CI").is_some() {
            Err(line)
        } else {
            Ok(line)
        };
    }
    let job = format!("{}\n{}\n", pass.kind.preparation(), pass.script);
    let started = Instant::now();
    let mut results = Results::default();
    let result = machine.run(kernel, pass.kind.numa_nodes(), contents, &job, |line| {
        match recording::keep(line) {
            Ok(true) => {}
            Ok(false) => println!("{label} {line}"),
            Err(error) => println!("{label} {error:#}"),
        }
        results.read(line);
    });
    all.lock()
        .expect("no guest's thread has panicked")
        .add(&results, &format!("{label} "));
    let seconds = started.elapsed().as_secs();
    match (result, pass.tests) {
        (Err(error), _) => Err(format!(
            "{label} FAILED after {seconds} s: {error:#}{}",
            results.panics
        )),
        (Ok(()), None) => Ok(format!("{label} done in {seconds} s")),
        (Ok(()), Some(tests)) if results.passed == tests => {
            Ok(format!("{label} {tests} tests passed in {seconds} s"))
        }
        (Ok(()), Some(tests)) => Err(format!("{label} FAILED: not all of {tests} tests ran")),
    }
}
