//! The commands. Each turns its flags into a call of a library, and has the result rendered.

pub mod clock;
pub mod doctor;
pub mod list;
pub mod record;
pub mod stat;
pub mod syscalls;
mod target;
pub mod vm;
