//! Charges page cache activity to processes and files.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use aya::maps::{MapData, PerCpuArray};
use pagestall_ledger::records::{Handle, OpenRecord};
use pagestall_ledger::tables::{EvictionKey, FileKey, batch, column, extra};
use pagestall_ledger::thread::Record;
use pagestall_model::{
    DUTY_CYCLE_PARTS, Estimator, Eviction, Figure, FileId, ProcessId, Table, Tenancy, Window,
};

use super::cgroups::Cgroups;
use super::files::Files;
use super::load::Sizes;
use super::programs::Programs;
use super::rate_limiter::RateLimiter;
use super::tables::{Counters, Reading};
use super::{hooks, sys};

/// The capacity of the kernel side's map of that name.
const OTHER_EVICTIONS: u32 = 4096;

pub struct Cache {
    uses: Counters<FileKey, 6>,
    evictions: Counters<EvictionKey, 1>,
    other_evictions: Counters<EvictionKey, 1>,
    /// Whether each CPU has batched evictions that are not in the tables yet.
    evicting: PerCpuArray<MapData, u32>,
    extras: Counters<u64, 2>,
    estimator: Estimator,
    tenancy: Tenancy,
    open_files: RateLimiter,
    /// Handles for looking up the paths of the files that targets had open at the last scan.
    pub handles: HashMap<FileId, Handle>,
}

/// The tables as they were read, plus the batches that threads have not flushed to them yet.
pub struct Readings {
    uses: Reading<FileKey, 6>,
    evictions: [Reading<EvictionKey, 1>; 2],
    extras: Reading<u64, 2>,
}

impl Readings {
    pub fn add(&mut self, record: &Record) {
        for (columns, held) in batch::COLUMNS.into_iter().zip(&record.batches) {
            if held.values != [0; 3] {
                let totals = self
                    .uses
                    .totals
                    .entry(record.file_key(held.file))
                    .or_default();
                (totals[columns].iter_mut().zip(held.values)).for_each(|(total, it)| *total += it);
            }
        }
    }
}

impl Cache {
    pub fn new(programs: &mut Programs, sizes: Sizes) -> Result<Self> {
        let size = sizes.table;
        Ok(Self {
            uses: Counters::new("files", programs.take_map("FILES")?, size)?,
            evictions: Counters::new("evictions", programs.take_map("EVICTIONS")?, size)?,
            other_evictions: Counters::new(
                "other_evictions",
                programs.take_map("OTHER_EVICTIONS")?,
                OTHER_EVICTIONS,
            )?,
            evicting: programs.take_map("EVICTING")?.try_into()?,
            extras: Counters::new("extras", programs.take_map("EXTRAS")?, sizes.processes)?,
            estimator: Estimator::default(),
            tenancy: Tenancy::default(),
            open_files: RateLimiter::default(),
            handles: HashMap::new(),
        })
    }

    pub fn read(&mut self, programs: &Programs) -> Result<Readings> {
        for (cpu, mark) in (0..).zip(self.evicting.get(&0, 0)?.iter()) {
            if *mark != 0 {
                programs.run(hooks::BOOK_EVICTIONS, &[], Some(cpu));
            }
        }
        Ok(Readings {
            uses: self.uses.read()?,
            evictions: [self.evictions.read()?, self.other_evictions.read()?],
            extras: self.extras.read()?,
        })
    }

    pub fn fill(
        &mut self,
        window: &mut Window,
        readings: Readings,
        programs: &mut Programs,
        cgroups: &Cgroups,
        files: &Files,
    ) {
        self.fill_extras(window, readings.extras);
        let is_duty_cycled = window.sources.governed.contains(&Figure::Inserts);
        let scale = if is_duty_cycled { DUTY_CYCLE_PARTS } else { 1 };
        self.fill_uses(window, readings.uses, scale);
        self.estimator.complete_refaults(window);
        let [filed, others] = readings.evictions;
        let grown = [
            self.evictions.growth(filed),
            self.other_evictions.growth(others),
        ];
        let eviction = |(key, [bytes]): (EvictionKey, [u64; 1])| Eviction {
            file: key.file,
            cgroup: cgroups.memory_path(key.cgroup),
            reclaimer: ProcessId(key.reclaimer),
            bytes: bytes * scale,
        };
        let evictions = Vec::from_iter(grown.into_iter().flatten().map(eviction));
        let evicted_files: HashSet<_> = evictions.iter().map(|it| it.file).collect();
        for file in &evicted_files {
            (files.maps.users(*file)).for_each(|user| self.tenancy.note_use(*file, user, 1));
        }
        if !evicted_files.is_empty() {
            self.scan_open_files(window, programs);
        }
        if window.sources.has(Figure::Evictions) {
            self.tenancy.settle(window, &evictions);
        }
    }

    fn fill_extras(&mut self, window: &mut Window, reading: Reading<u64, 2>) {
        let mut sampled_reads = HashMap::new();
        for (id, grown) in self.extras.growth(reading) {
            sampled_reads.insert(ProcessId(id), grown[extra::SAMPLED_READ_BYTES]);
            if let Some(process) = window.processes.get_mut(&ProcessId(id)) {
                let pages = grown[extra::INSERTED_PAGES];
                process.usage.folios[0_usize] += pages;
                process.usage.inserted_bytes += pages * window.host.page_bytes;
            }
        }
        self.estimator.estimate(window, &sampled_reads);
    }

    fn fill_uses(&mut self, window: &mut Window, reading: Reading<FileKey, 6>, scale: u64) {
        let page_bytes = window.host.page_bytes;
        for (FileKey { process, file }, grown) in self.uses.growth(reading) {
            let (id, grown) = (ProcessId(process), grown.map(|it| it * scale));
            let Some(process) = window.processes.get_mut(&id) else {
                continue;
            };
            let inserted = grown[column::INSERTED];
            let found_cached = (grown[column::FAULTS] * page_bytes).saturating_sub(inserted);
            let used = grown[column::REFAULTED] + found_cached + grown[column::MAPPED] * page_bytes;
            self.tenancy.note_load(file, id, inserted);
            self.tenancy.note_use(file, id, used);
            if process.detailed && grown[..column::MAPPED].iter().any(|value| *value > 0) {
                let counts = &mut process.files.entry(file).or_default().counts;
                counts.faults = grown[column::FAULTS];
                counts.major_faults = grown[column::MAJOR_FAULTS];
                counts.wait_ns = grown[column::WAIT_NS];
                counts.inserted_bytes = inserted;
                counts.refault_bytes = grown[column::REFAULTED];
            }
        }
    }

    /// Notes who has each file open. Reading cached pages triggers no hook, so an open descriptor
    /// is the only sign of such a user.
    fn scan_open_files(&mut self, window: &Window, programs: &mut Programs) {
        let began = self.open_files.begin();
        let Some(began) = began.filter(|_| hooks::is_on(&programs.hooks, "open_files")) else {
            return;
        };
        self.tenancy.forget_open_files();
        self.handles.clear();
        let scanned = programs.iterate("open_files", size_of::<OpenRecord>(), |bytes| {
            let open: OpenRecord = sys::from_prefix(bytes);
            let id = ProcessId(open.process);
            let is_target = window.processes.get(&id).is_some_and(|it| it.detailed);
            if open.handle != Handle::default()
                && self.tenancy.note_open(open.file, id)
                && is_target
            {
                self.handles.insert(open.file, open.handle);
            }
        });
        if let Err(error) = scanned {
            log::debug!("cannot list the open files: {error}");
        }
        self.open_files.end(began);
    }

    pub fn tables(&self) -> [Table; 2] {
        [self.uses.table.status(), self.evictions.table.status()]
    }
}
