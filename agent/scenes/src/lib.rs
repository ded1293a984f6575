//! Scenes: loads with a known fault, or known to have none, on which the rules and views are tested.
//!
//! A scene is a name and a closure that plays it under `pagestall attribute --save`. Its saved file
//! is kept in `agent/tests/saved`, beside the text report that it must give. Ordinarily the closure
//! is not called: the file is read back through the pure crates, which needs no root, no clock and
//! no eBPF. In [`Mode::Live`] the scene is played afresh, and the same assertions must hold, so a
//! test may assert only what follows from the load's construction.
//!
//! The scenes themselves are in `tests/replay`, and in the scorecard.

pub mod advice;
pub mod render;
mod saved;
mod scene;
mod stage;

pub use saved::Saved;
pub use scene::{Mode, Place, guest_scene, scene, scene_in};
pub use stage::Stage;
