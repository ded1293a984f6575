//! Reads the signs of temporary files, from which [`Spills`] finds the spills.

use anyhow::Result;
use pagestall_ledger::tables::{FileKey, temporary};
use pagestall_model::{DUTY_CYCLE_PARTS, Figure, FileUse, ProcessId, Spills, Window};

use super::files::Files;
use super::load::Sizes;
use super::programs::Programs;
use super::tables::Counters;

pub struct Temporary {
    table: Counters<FileKey, 4>,
    grown: Vec<(FileKey, [u64; 4])>,
    spills: Spills,
}

impl Temporary {
    pub fn new(programs: &mut Programs, sizes: Sizes) -> Result<Self> {
        Ok(Self {
            table: Counters::new(
                "temporary",
                programs.take_map("TEMPORARY")?,
                sizes.processes,
            )?,
            grown: Vec::new(),
            spills: Spills::default(),
        })
    }

    /// Call it before the waits are read, so that no file is seen to be discarded before its sync is.
    pub fn read(&mut self) -> Result<()> {
        let reading = self.table.read()?;
        self.grown.extend(self.table.growth(reading));
        Ok(())
    }

    /// Call it once `window` has its waits.
    pub fn fill(&mut self, window: &mut Window, files: &mut Files) {
        let sample_ns = window.host.sample_period_ns;
        let uses = self.grown.drain(..).map(|(key, grown)| {
            let known = files.known(key.file);
            FileUse {
                file: key.file,
                process: ProcessId(key.process),
                path: known.and_then(|it| it.path.clone()),
                is_unlinked: known.is_some_and(|it| it.deleted),
                read_ns: grown[temporary::READ_SAMPLES] * sample_ns,
                write_ns: grown[temporary::WRITE_SAMPLES] * sample_ns,
                discarded_bytes: grown[temporary::DISCARDED],
                was_dirty: grown[temporary::DISCARDED_DIRTY] > 0,
            }
        });
        let (uses, is_duty_cycled) = (
            uses.collect(),
            window.sources.governed.contains(&Figure::Evictions),
        );
        let scale = if is_duty_cycled { DUTY_CYCLE_PARTS } else { 1 };
        (self.spills).fill(window, uses, scale, |pid, device| {
            files.mounts.point(pid, device)
        });
    }
}
