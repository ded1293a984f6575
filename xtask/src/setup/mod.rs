//! Installs whatever a task needs and this machine lacks.

pub mod apt;
pub mod conda;
pub mod debs;
pub mod engines;
pub mod javascript;
pub mod python;
pub mod toolchain;
