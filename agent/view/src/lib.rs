//! A period as people and programs read it. All formats render one [`summary::Summary`].

pub mod compare;
pub mod flame;
pub mod folded;
pub mod html;
pub mod json;
pub mod pprof;
pub mod summary;
pub mod text;
