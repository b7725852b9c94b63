//! The log of values: the registers and memory accesses of each traced instruction.
//!
//! `logger` follows a CPU, with the help of `effects`. `records` encodes what it saw, and `file` stores that.

mod effects;
mod file;
mod logger;
mod records;

pub use effects::Effects;
pub use file::LogFile;
pub use logger::{Access, Logger};
pub use records::Direction;
