//! The commands. Each turns its flags into a call of a library, and has the result rendered.

pub mod doctor;
pub mod record;
pub mod stat;
pub mod syscalls;
mod target;
pub mod vm;
