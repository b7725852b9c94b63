//! Records and counts system calls on a running kernel.
//!
//! [`record`] traces calls with Intel PT and [`stat`] counts inside them. Both take settings and
//! return what happened. [`doctor`] says what this machine can do, and [`list`] what can be traced
//! on it. Nothing here prints: progress goes to the `log` crate.
//!
//! This crate is a part of ptslice, and makes no promise to other users.

#![doc(hidden)]

pub mod doctor;
pub mod linux;
pub mod list;
mod lone_exits;
pub mod record;
pub mod salvage;
pub mod stat;
pub mod syscalls;
