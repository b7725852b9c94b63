//! The emulated guest and its software PT unit.

mod machine;
mod run;
mod setup;
mod softpt;
#[path = "../support/mod.rs"]
mod support;
