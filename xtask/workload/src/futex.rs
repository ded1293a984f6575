//! Threads that wait for each other.

use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::Result;
use memmap2::Advice;
use rustix::thread::{futex, gettid};
use serde_json::{Value, json};

use crate::run::{Run, on_threads};
use crate::sys::{self, Mapped};

/// Pass a turn between two threads through a futex; with --cpu, a round is two switches
#[derive(clap::Args)]
pub struct PingPong {
    #[arg(long)]
    rounds: Option<u64>,
}

impl PingPong {
    pub fn run(self, run: &mut Run) -> Result<Value> {
        const PING: u32 = 0;
        const PONG: u32 = 1;
        const OVER: u32 = 2;
        let turn = AtomicU32::new(PING);
        let wait_while = |value| {
            while turn.load(Ordering::Acquire) == value {
                _ = futex::wait(&turn, futex::Flags::PRIVATE, value, None);
            }
        };
        let give = |value| {
            turn.store(value, Ordering::Release);
            _ = futex::wake(&turn, futex::Flags::PRIVATE, 1);
        };
        run.start()?;
        let rounds = on_threads("player", 2, |player| {
            if player == 0 {
                let mut played = 0;
                // In batches, so that the clock is no part of a round's cost.
                for _ in run.rounds(self.rounds.map(|rounds| rounds.div_ceil(64))) {
                    for _ in 0..self.rounds.map_or(64, |rounds| 64.min(rounds - played)) {
                        give(PONG);
                        wait_while(PONG);
                        played += 1;
                    }
                }
                give(OVER);
                return Ok(played);
            }
            loop {
                wait_while(PING);
                if turn.load(Ordering::Acquire) == OVER {
                    return Ok(0);
                }
                give(PING);
            }
        })?;
        Ok(json!({"rounds": rounds}))
    }
}

/// What a thread does while others wait for it.
#[derive(clap::Args)]
struct Chore {
    /// Take major faults on this file, instead of computing
    #[arg(long)]
    file: Option<PathBuf>,
    /// How long each turn lasts
    #[arg(long, default_value_t = 10)]
    turn_ms: u64,
}

struct Worker {
    file: Option<Mapped>,
    next_page: usize,
    turn: Duration,
}

impl Chore {
    fn worker(&self) -> Result<Worker> {
        let map = |path: &PathBuf| Mapped::new(path, Advice::Random);
        Ok(Worker {
            file: self.file.as_ref().map(map).transpose()?,
            next_page: 0,
            turn: Duration::from_millis(self.turn_ms),
        })
    }
}

impl Worker {
    fn take_turn(&mut self) -> Result<()> {
        let Some(file) = &self.file else {
            sys::compute_for(self.turn);
            return Ok(());
        };
        let start = Instant::now();
        while start.elapsed() < self.turn {
            if self.next_page == 0 {
                file.chill()?;
            }
            file.touch(self.next_page);
            self.next_page = (self.next_page + 1) % file.pages();
        }
        Ok(())
    }
}

/// Have threads called "contender" take turns under one mutex
#[derive(clap::Args)]
pub struct Contend {
    #[arg(long, default_value_t = 4)]
    threads: usize,
    /// Work only while all the others sleep on the mutex, so that they wait for every moment of it
    #[arg(long)]
    in_step: bool,
    #[command(flatten)]
    chore: Chore,
}

impl Contend {
    pub fn run(self, run: &mut Run) -> Result<Value> {
        let worker = Mutex::new(self.chore.worker()?);
        run.start()?;
        if self.in_step {
            return self.run_in_step(run, &worker);
        }
        let turns = on_threads("contender", self.threads, |_| {
            let mut turns = 0;
            for _ in run.rounds(None) {
                worker.lock().expect("no holder panics").take_turn()?;
                turns += 1;
                // The mutex is not fair: without a pause, one thread would keep it.
                thread::sleep(Duration::from_micros(200));
            }
            Ok(turns)
        })?;
        Ok(json!({"turns": turns}))
    }

    fn run_in_step(&self, run: &Run, worker: &Mutex<Worker>) -> Result<Value> {
        let nap = || thread::sleep(Duration::from_millis(4));
        // The id of each thread that is on its way to the mutex; else zero.
        let asking = Vec::from_iter((0..self.threads).map(|_| AtomicU32::new(0)));
        let sleeps = |id: &&AtomicU32| {
            let stat = fs::read_to_string(format!("/proc/self/task/{}/stat", id.load(SeqCst)));
            stat.is_ok_and(|it| it.contains(") S "))
        };
        let turns = AtomicU32::new(0);
        let ns = on_threads("contender", self.threads, |own| {
            let mut ns = 0;
            loop {
                asking[own].store(gettid().as_raw_pid() as u32, SeqCst);
                let mut worker = worker.lock().expect("no holder panics");
                asking[own].store(0, SeqCst);
                let turn = turns.fetch_add(1, SeqCst) + 1;
                // After a whole round, however long the threads took to start.
                if turn as usize > self.threads && run.rounds(None).next().is_none() {
                    return Ok(ns);
                }
                while asking.iter().filter(sleeps).count() < self.threads - 1 {
                    nap();
                }
                let before = sys::cpu_time()?;
                worker.take_turn()?;
                ns += (sys::cpu_time()? - before).as_nanos() as u64;
                drop(worker);
                // The mutex is not fair, so it stays away until the next one has it.
                while self.threads > 1 && turns.load(SeqCst) == turn {
                    nap();
                }
            }
        })?;
        Ok(json!({
            "waiters": self.threads - 1,
            "turns_on_cpu": ns as f64 / 1e9,
        }))
    }
}

/// Pass each result of one working thread down a chain of threads that only wait
#[derive(clap::Args)]
pub struct Chain {
    #[arg(long, default_value_t = 3)]
    waiters: usize,
    #[command(flatten)]
    chore: Chore,
}

impl Chain {
    pub fn run(self, run: &mut Run) -> Result<Value> {
        let mut worker = self.chore.worker()?;
        run.start()?;
        thread::scope(|scope| {
            let (first, mut input) = mpsc::channel();
            for _ in 0..self.waiters {
                let (output, next) = mpsc::channel();
                let own = std::mem::replace(&mut input, next);
                let waiter = thread::Builder::new().name("waiter".into());
                waiter
                    .spawn_scoped(scope, move || own.iter().try_for_each(|()| output.send(())))?;
            }
            let mut turns = 0;
            for _ in run.rounds(None) {
                worker.take_turn()?;
                first.send(())?;
                turns += 1;
            }
            Ok(json!({"turns": turns}))
        })
    }
}
