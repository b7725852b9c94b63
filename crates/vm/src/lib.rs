//! Running a command in an emulated guest that has a software Intel PT unit.
//!
//! `setup` finds QEMU and a kernel, or fetches them from `debian` into the `cache`. `host` drives
//! QEMU. Inside, `guest` is the first process. The two sides talk by the `protocol`.
//!
//! The guest runs a copy of the calling program, whose `main` must begin with [`run_as_init`].
//!
//! This crate is a part of ptslice, and makes no promise to other users.

#![doc(hidden)]

mod cache;
mod debian;
mod guest;
mod host;
mod kernel;
mod protocol;
mod qemu;
mod settings;
mod setup;
pub mod source;
mod stamp;
mod tether;

pub use debian::{Flavour, Refresh};
pub use guest::{Hooks, run_as_init};
pub use host::{Crash, Finished, Task, run};
pub use kernel::CONFIG_FRAGMENT;
pub use protocol::Work;
pub use settings::Settings;
pub use setup::{Installed, Setup};
