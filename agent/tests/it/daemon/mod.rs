//! `pagestall daemon`, where the kernel's version does not matter.

mod figures;
mod groups;
mod http;
mod lifecycle;
mod record;
