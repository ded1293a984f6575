//! A thread's plain counters, and the figures that they depend on.

/// Declares [`Counter`] from a key for each, and the figure without which it means nothing.
macro_rules! counters {
    ($($(#[$about:meta])* $variant:ident = $key:literal, $needs:expr;)+) => {
        keys! {
            /// A number that only grows. A key that ends in `_ns` is a time.
            Counter { $($(#[$about])* $variant = $key,)+ }
        }

        impl Counter {
            pub const fn needs(self) -> Option<Figure> {
                match self { $(Self::$variant => $needs,)+ }
            }
        }
    };
}

counters! {
    /// Inserted into the page cache again after an eviction, as `memory.stat` counts it.
    RefaultBytes = "refault_bytes", Some(Figure::Refaults);
    /// Inserted again after an eviction that the probes know of, whether or not the kernel counts it.
    ReturnedBytes = "returned_bytes", Some(Figure::Evictions);
    /// The part of the time in disk I/O that went to a FUSE or network file system.
    RemoteNs = "remote_ns", None;
    /// The part of the written bytes that was a flusher's writeback.
    WritebackBytes = "writeback_bytes", Some(Figure::BlockBytes);
    /// Waits for a lock of which a good part was spent behind faults.
    ConvoyWaits = "convoy_waits", None;
    /// The time behind faults of those waits.
    ConvoyNs = "convoy_ns", None;
    /// Syncs that had to wait.
    Syncs = "syncs", None;
    /// Inserted just after what the thread inserted before.
    SequentialBytes = "sequential_bytes", Some(Figure::Inserts);
    /// Inserts in another file than the thread's last, or over a sixteenth of the file away from it.
    Seeks = "seeks", Some(Figure::Inserts);
    /// Samples on the CPU in faults that take a huge page, and in those that copy one that was shared.
    HugePageSamples = "huge_page_samples", Some(Figure::CpuSplit);
    CopyOnWriteSamples = "copy_on_write_samples", Some(Figure::CpuSplit);
}

keys! {
    /// A figure that not every host can give, by its JSON key.
    Figure {
        FileFaults = "faults.file",
        /// Without it, all but the file faults are unknown.
        AnonFaults = "faults.anon",
        /// Faults and time waited, file by file.
        FaultsByFile = "files.major_faults",
        Inserts = "page_cache.inserted_bytes",
        Evictions = "page_cache.evicted_bytes",
        Refaults = "page_cache.refault_bytes",
        BlockBytes = "block_io.read_bytes",
        /// Also the counts of requests.
        BlockLatency = "block_io.latency",
        CpuSplit = "on_cpu_in",
        Waits = "waited_for",
        FaultFunctions = "functions.handle_mm_fault",
        InsertFunction = "functions.page_cache_insert",
    }
}
