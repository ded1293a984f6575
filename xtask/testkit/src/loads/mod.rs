//! Loads that live tests check against the kernel, and that replay tests keep as scenes.

pub mod guest;
pub mod pressure;
pub mod pyarrow;
