//! The rules and the views, on windows that were saved from real runs. The crate's own comment says
//! how a scene works.

mod advice;
mod compare;
mod curves;
mod engine;
mod faults;
mod healthy;
mod html;
mod in_a_guest;
mod page_cache;
mod pyarrow;
mod text;
mod waits;
