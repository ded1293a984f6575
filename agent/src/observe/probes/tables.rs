//! Reads the kernel's shared tables as growth since the last snapshot, and keeps them from filling
//! up.

use std::collections::HashMap;
use std::hash::Hash;
use std::os::fd::AsFd;

use anyhow::Result;
use aya::Pod;
use aya::maps::{IterableMap, Map, MapData};
use pagestall_model as model;

use super::sys;

/// A hash map whose key and value sizes aya has checked.
pub struct Table<K: Pod, V: Pod> {
    name: &'static str,
    map: aya::maps::HashMap<MapData, K, V>,
    capacity: u32,
    entries: usize,
}

impl<K: Pod, V: Pod> Table<K, V> {
    pub fn new(name: &'static str, map: Map, capacity: u32) -> Result<Self> {
        Ok(Self {
            name,
            map: map.try_into()?,
            capacity,
            entries: 0,
        })
    }

    pub fn read(&mut self) -> Result<Vec<(K, V)>> {
        // SAFETY: the sizes were checked in `new`.
        let entries = unsafe { sys::entries(self.map.map().fd().as_fd()) }?;
        self.entries = entries.len();
        Ok(entries)
    }

    pub fn take(&self, key: &K) -> Option<V> {
        // SAFETY: the sizes were checked in `new`.
        unsafe { sys::take(self.map.map().fd().as_fd(), key) }
    }

    pub fn status(&self) -> model::Table {
        model::Table {
            name: self.name,
            entries: self.entries as u64,
            capacity: self.capacity.into(),
        }
    }
}

#[derive(Clone, Copy)]
struct Account<const N: usize> {
    /// The entry's value at the last snapshot.
    stored: [u64; N],
    /// The highest total that has been reported: the entry's value plus the batches that threads
    /// still held.
    reported: [u64; N],
    /// For how many snapshots in a row the key has been in neither the table nor a batch.
    absences: u8,
}

/// A table of counters.
pub struct Counters<K: Pod, const N: usize> {
    pub table: Table<K, [u64; N]>,
    accounts: HashMap<K, Account<N>>,
}

/// The counters as read, to which the caller may add what has not reached the table yet.
pub struct Reading<K, const N: usize> {
    pub totals: HashMap<K, [u64; N]>,
    removed: Vec<(K, [u64; N])>,
}

impl<K: Pod + Eq + Hash, const N: usize> Counters<K, N> {
    pub fn new(name: &'static str, map: Map, capacity: u32) -> Result<Self> {
        Ok(Self {
            table: Table::new(name, map, capacity)?,
            accounts: HashMap::new(),
        })
    }

    /// Reads the table, and removes the entries that have not changed, which are the least likely
    /// to be written at this instant. A table that is over half full is emptied.
    pub fn read(&mut self) -> Result<Reading<K, N>> {
        let entries = self.table.read()?;
        let crowded = entries.len() > self.table.capacity as usize / 2;
        let mut reading = Reading {
            totals: HashMap::with_capacity(entries.len()),
            removed: Vec::new(),
        };
        for (key, mut value) in entries {
            let still = std::mem::replace(&mut self.account(key).stored, value) == value;
            if (still || crowded)
                && let Some(last) = self.table.take(&key)
            {
                value = last;
                reading.removed.push((key, last));
            }
            reading.totals.insert(key, value);
        }
        Ok(reading)
    }

    fn account(&mut self, key: K) -> &mut Account<N> {
        self.accounts.entry(key).or_insert(Account {
            stored: [0; N],
            reported: [0; N],
            absences: 0,
        })
    }

    /// By how much each counter has grown since the last reading.
    pub fn growth(&mut self, reading: Reading<K, N>) -> Vec<(K, [u64; N])> {
        self.accounts.retain(|key, account| {
            account.absences = if reading.totals.contains_key(key) {
                0
            } else {
                account.absences + 1
            };
            account.absences < 2
        });
        let mut grown = Vec::new();
        for (key, totals) in reading.totals {
            let reported = &mut self.account(key).reported;
            let growth =
                std::array::from_fn(|i| super::threads::advance(&mut reported[i], totals[i]));
            if growth != [0; N] {
                grown.push((key, growth));
            }
        }
        for (key, last) in reading.removed {
            let account = self.account(key);
            account.stored = [0; N];
            account.reported = std::array::from_fn(|i| account.reported[i] - last[i]);
            if account.reported == [0; N] {
                self.accounts.remove(&key);
            }
        }
        grown
    }
}
