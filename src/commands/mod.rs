//! The commands. Each turns its flags into a call of a library, and has the result rendered.

pub mod browse;
pub mod clock;
pub mod cost;
pub mod decode;
pub mod diff;
pub mod doctor;
pub mod dump;
pub mod export;
mod flags;
pub mod gdb;
pub mod list;
pub mod manual;
pub mod pack;
pub mod record;
pub mod show;
pub mod stat;
pub mod vm;
pub mod why;
