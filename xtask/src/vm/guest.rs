//! One boot under QEMU's software emulation.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, bail};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::arch::Arch;
use super::drives;
use super::initramfs::Contents;
use super::kernel::Kernel;
use crate::paths;
use crate::process::command;

/// What init.sh prints before the job's exit status.
const STATUS: &str = "@@guest-status ";
const CONSOLE_LINES: usize = 60;

const BOOT_OPTIONS: [&str; 2] = [
    "quiet panic=-1 oops=panic psi=1",
    // Hardening and self-tests only slow an emulated CPU down.
    "mitigations=off init_on_alloc=0 cryptomgr.notests nowatchdog",
];

#[derive(clap::Args)]
pub struct Machine {
    /// The guest's architecture
    #[arg(long, default_value = "x86-64")]
    pub arch: Arch,
    /// The guest's memory
    #[arg(long, value_name = "MIB", default_value_t = 1024)]
    pub memory: u32,
    /// Take a guest that has printed nothing for this long to be hung
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    pub timeout: u64,
    /// Its network card, as QEMU's `-nic` takes it
    #[arg(skip = "none")]
    pub network: String,
}

impl Machine {
    /// Boots `kernel` and runs the shell script `job`, passing on each line that it prints.
    /// Fails unless the script ends with status 0.
    pub fn run(
        &self,
        kernel: &Kernel,
        numa_nodes: u32,
        contents: &Contents,
        job: &str,
        on_line: impl FnMut(&str),
    ) -> Result<()> {
        let guests = paths::target().join("vm");
        fs::create_dir_all(&guests)?;
        let dir = tempfile::tempdir_in(guests)?;
        let mut qemu = self
            .qemu(dir.path())
            .args(self.topology(numa_nodes).split(' '))
            .args(drives::create(dir.path())?)
            .arg("-kernel")
            .arg(&kernel.image)
            .arg("-initrd")
            .arg(contents.pack(dir.path(), &kernel.modules, job)?)
            .spawn()
            .with_context(|| format!("cannot start {}", self.arch.qemu().0))?;
        let status = self.follow(&mut qemu, on_line);
        qemu.wait()?;
        let error = match status {
            Ok(0) => return Ok(()),
            Ok(status) => format!("exit status {status}"),
            Err(error) => error.to_string(),
        };
        bail!("{error}; its console ends:\n{}", console_tail(dir.path()))
    }

    /// Two CPUs and the memory. With several NUMA nodes, each has a CPU and an equal share of it.
    fn topology(&self, nodes: u32) -> String {
        let mib = self.memory / nodes;
        let node = |id| {
            format!(
                " -object memory-backend-ram,id=node{id},size={mib}M -numa node,cpus={id},memdev=node{id}"
            )
        };
        let split = String::from_iter((0..nodes).filter(|_| nodes > 1).map(node));
        format!("-smp 2,sockets={nodes} -m {}{split}", mib * nodes)
    }

    fn qemu(&self, dir: &Path) -> Command {
        let options = format!("{} {}", BOOT_OPTIONS.join(" "), self.arch.boot_options());
        let mut qemu = command(self.arch.qemu().0);
        qemu.args(["-nodefaults", "-no-user-config", "-no-reboot"])
            .args(["-display", "none", "-nic", &self.network])
            // With a thread per CPU, QEMU 7.2 runs stale translations of code that the kernel
            // patches to attach a hook, and the guest dies of a stray int3.
            .args(["-accel", "tcg,thread=single"])
            .args(["-serial", "file:console"])
            .args(self.arch.hardware().split(' '))
            .args(["-append", &options])
            .current_dir(dir)
            .stdin(Stdio::null())
            .stdout(Stdio::piped());
        // SAFETY: prctl is async-signal-safe, and this option touches no memory.
        unsafe {
            qemu.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                Ok(())
            });
        }
        qemu
    }

    /// Relays the guest's output until it ends, and returns the job's exit status.
    fn follow(&self, qemu: &mut Child, mut on_line: impl FnMut(&str)) -> Result<i32> {
        let output = BufReader::new(qemu.stdout.take().context("QEMU has no output")?);
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            let mut lines = output.split(b'\n').map_while(Result::ok);
            lines.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into_owned()))
        });
        let (mut status, mut hung) = (None, false);
        loop {
            match lines.recv_timeout(Duration::from_secs(self.timeout)) {
                Ok(line) => match line.rsplit_once(STATUS) {
                    Some((unfinished, code)) => {
                        if !unfinished.is_empty() {
                            on_line(unfinished);
                        }
                        status = code.trim().parse().ok();
                    }
                    None => on_line(&line),
                },
                // Reading goes on, since the unfinished line names the test that hung.
                Err(RecvTimeoutError::Timeout) => {
                    hung = true;
                    qemu.kill()?;
                }
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        if hung {
            bail!("the guest hung: no output for {} s", self.timeout);
        }
        status.context("the guest stopped before its job ended")
    }
}

/// The host's CPUs that this thread may use.
pub fn allowed_cpus() -> Result<Vec<usize>> {
    let allowed = sched_getaffinity(None)?;
    Ok(Vec::from_iter(
        (0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)),
    ))
}

/// Keeps this thread, and the guests that it boots, on one CPU of the host. QEMU 7.2 emulates no
/// memory barriers between a guest and its drives; from two CPUs, a doorbell is lost and the drive hangs.
pub fn stay_on(cpu: usize) -> Result<()> {
    let mut only = CpuSet::new();
    only.set(cpu);
    Ok(sched_setaffinity(None, &only)?)
}

fn console_tail(dir: &Path) -> String {
    let console = fs::read(dir.join("console")).unwrap_or_default();
    let console = String::from_utf8_lossy(&console);
    let lines: Vec<_> = console.lines().collect();
    lines[lines.len().saturating_sub(CONSOLE_LINES)..].join("\n")
}
