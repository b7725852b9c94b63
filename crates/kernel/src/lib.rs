//! What ptslice knows of Linux: its system calls, its symbols, and what its functions are for.
//!
//! This crate is a part of ptslice. Other users get its stable parts from `ptslice-decoder`.

mod class;
#[doc(hidden)]
pub mod elf;
#[doc(hidden)]
pub mod kallsyms;
#[doc(hidden)]
pub mod modules;
#[doc(hidden)]
pub mod nature;
mod pattern;
#[doc(hidden)]
pub mod roles;
#[doc(hidden)]
pub mod sampled;
#[doc(hidden)]
pub mod symbols;
pub mod syscall;

pub use class::{Class, Classes};
