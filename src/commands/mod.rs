//! The commands. Each turns its flags into a call of a library, and has the result rendered.

pub mod doctor;
mod linux;
pub mod record;
pub mod stat;
pub mod syscalls;
pub mod vm;
