//! An attribution as text, JSON or HTML.

pub mod flame;
pub mod folded;
pub mod html;
pub mod json;
pub mod text;
