//! The files and processes of the machine that ptslice runs on, for the recorder and the guest alike.
//!
//! This crate is a part of ptslice, and makes no promise to other users.

#![doc(hidden)]

pub mod guest;
pub mod output;
pub mod process;
pub mod procfs;
pub mod stash;

use std::fmt;

/// This machine can't do what was asked. The text names the cause and the cure.
#[derive(Debug)]
pub struct Unsupported(pub String);

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unsupported {}
