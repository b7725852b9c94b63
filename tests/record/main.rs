//! `record`, `doctor` and `list`. Each guest makes many recordings, and each check then judges one.

#[path = "../support/mod.rs"]
mod support;

mod code;
mod cost;
mod host;
mod kernels;
mod load;
mod loss;
mod rights;
mod triggers;
mod unseen;

use support::recording;
