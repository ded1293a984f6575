//! Sleeps in functions whose names a stack must show.

use std::arch::asm;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};

use crate::run::Run;

/// Sleep for a microsecond in tiny_wait, many times, and half way through once in long_wait
#[derive(clap::Args)]
pub struct Landmarks {
    #[arg(long, default_value_t = 0)]
    tiny: u64,
    #[arg(long, default_value_t = 300)]
    long_ms: u64,
}

impl Landmarks {
    pub fn run(self, run: &mut Run) -> Result<Value> {
        run.start()?;
        (0..self.tiny / 2).for_each(|_| tiny_wait());
        let start = Instant::now();
        long_wait(Duration::from_millis(self.long_ms));
        let long = start.elapsed();
        (self.tiny / 2..self.tiny).for_each(|_| tiny_wait());
        Ok(json!({"long_seconds": long.as_secs_f64()}))
    }
}

#[inline(never)]
fn tiny_wait() {
    sleep_here(Duration::from_micros(1));
}

#[inline(never)]
fn long_wait(time: Duration) {
    sleep_here(time);
}

/// Makes the system call from the caller itself: the innermost frame needs no frame pointers.
#[inline(always)]
fn sleep_here(time: Duration) {
    let time = [time.as_secs(), time.subsec_nanos().into()];
    // SAFETY: nanosleep only reads the timespec, and the registers that it changes are declared.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "syscall",
            inout("rax") libc::SYS_nanosleep => _, in("rdi") &time, in("rsi") 0_usize,
            out("rcx") _, out("r11") _,
        );
        #[cfg(target_arch = "aarch64")]
        asm!("svc 0", in("x8") libc::SYS_nanosleep, inout("x0") &time => _, in("x1") 0_usize);
    }
}
