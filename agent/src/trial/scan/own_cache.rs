//! The user-space cache of the `uring-cached` reader: its size and its statistics.

use anyhow::Result;
use pagestall_reader::{Method, Options, Reader, Tenant};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct OwnCache {
    pub hits: u64,
    pub misses: u64,
    pub disk_bytes: u64,
    pub resident_bytes: u64,
    pub quota_bytes: u64,
}

impl OwnCache {
    /// Adds the statistics of another process.
    pub fn combine(self, other: Self) -> Self {
        Self {
            hits: self.hits + other.hits,
            misses: self.misses + other.misses,
            disk_bytes: self.disk_bytes + other.disk_bytes,
            resident_bytes: self.resident_bytes + other.resident_bytes,
            quota_bytes: self.quota_bytes + other.quota_bytes,
        }
    }

    /// Subtracts the requests that `before` had already counted.
    pub fn since(self, before: Self) -> Self {
        Self {
            hits: self.hits - before.hits,
            misses: self.misses - before.misses,
            disk_bytes: self.disk_bytes - before.disk_bytes,
            ..self
        }
    }
}

/// The largest quota at which the cache, with its overhead, stays within `room` bytes.
pub fn quota_in(room: u64) -> u64 {
    room / 11 * 10
}

/// Makes readers by one method, with the cache that they share if it has one.
pub struct Readers {
    method: Method,
    tenant: Option<Tenant>,
}

impl Readers {
    pub fn new(method: Method, quota: impl FnOnce() -> u64) -> Result<Self> {
        let tenant = (method == Method::UringCached).then(|| Tenant::new(quota()));
        let tenant = tenant.transpose()?;
        Ok(Self { method, tenant })
    }

    pub fn make(&self, options: &Options, count: usize) -> Result<Vec<Reader>> {
        Ok(match &self.tenant {
            Some(tenant) => {
                // The cache is what is measured, whoever owns the file. The mmap readers assume as much.
                let mut options = options.clone();
                options.assume_no_overwrites = true;
                Reader::cached(tenant, &options, count)
            }
            None => Reader::for_threads(self.method, options, count),
        }?)
    }

    pub fn cache(&self) -> Option<OwnCache> {
        self.tenant
            .as_ref()
            .map(Tenant::stats)
            .map(|stats| OwnCache {
                hits: stats.hits,
                misses: stats.misses,
                disk_bytes: stats.disk_bytes,
                resident_bytes: stats.resident_bytes,
                quota_bytes: stats.quota_bytes,
            })
    }
}
