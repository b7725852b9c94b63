//! `ptslice gdb`, driven by real gdb.

#[path = "../cost/module.rs"]
#[allow(dead_code)]
mod module;

mod fixture;
mod in_guest;
mod session;
#[path = "../support/mod.rs"]
mod support;
