//! The log of values, tested by replaying it; and the steady guest.

mod check;
mod fixture;
mod in_guest;
#[path = "../support/mod.rs"]
mod support;
