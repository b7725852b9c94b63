//! Source lines for the guest's kernel: `vm setup --source`, and how the views find what it keeps.
//!
//! The debug information is a stand-in: a small program that has the recorded kernel's build id, and
//! whose code lies where the recorded function did. addr2line tells what its lines are.

mod in_guest;
mod mirror;
mod setup;
mod stand_in;
#[path = "../support/mod.rs"]
mod support;
