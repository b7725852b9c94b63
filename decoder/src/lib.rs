//! Decodes Intel PT recordings into one exact window per system call.

#[doc(hidden)]
pub mod format;
pub mod syscall;
