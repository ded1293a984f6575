//! The kernel side of pagestall: one file for each family of hooks.
#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

mod block;
mod calls;
mod cgroups;
mod config;
mod cpu;
mod evictions;
mod faults;
mod files;
mod functions;
mod global;
mod kernel;
mod lifecycle;
mod maps;
mod page_cache;
mod paths;
mod repair;
mod reuse;
mod sample;
mod sched;
mod sleep;
mod stacks;
mod waits;

/// The kernel offers its tracing helpers only to programs with a GPL-compatible licence.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// Unreachable: the verifier would refuse a program that could get here.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
