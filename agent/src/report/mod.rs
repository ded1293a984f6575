//! An attribution as text, JSON or HTML.

pub mod json;
