//! The emulated guest and its software PT unit.

mod crash;
mod machine;
mod recorder;
mod run;
mod setup;
mod softpt;
mod storage;
#[path = "../support/mod.rs"]
mod support;
