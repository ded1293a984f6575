//! Host-wide settings, changed for the length of one test.

use std::fs;

use crate::env;

/// Puts the old value back when dropped.
pub struct Setting {
    path: &'static str,
    old: String,
}

impl Setting {
    pub fn new(path: &'static str, value: impl ToString) -> Self {
        let setting = Self::keep(path);
        fs::write(path, value.to_string()).unwrap_or_else(|error| panic!("{path}: {error}"));
        setting
    }

    /// For a setting that a change to another resets.
    pub fn keep(path: &'static str) -> Self {
        assert!(env::in_guest());
        let old = fs::read_to_string(path).unwrap_or_else(|error| panic!("{path}: {error}"));
        Self { path, old }
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        if let Err(error) = fs::write(self.path, &self.old) {
            eprintln!("cannot restore {}: {error}", self.path);
        }
    }
}
