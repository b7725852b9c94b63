//! `ptslice gdb`, driven by real gdb.

mod fixture;
mod in_guest;
mod session;
#[path = "../support/mod.rs"]
mod support;
