//! The readers at work: one by itself for `read`, and several side by side for `ab`.

pub mod ab;
pub mod scan;
