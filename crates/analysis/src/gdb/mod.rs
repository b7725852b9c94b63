//! A window with values as a target for gdb, which can run it forwards and backwards.
//!
//! One replay of a `debuggee` fills a `history`, through which a `cursor` moves. A `session` adds
//! the code and the read-only data, and `stub` serves it.
//! `setup` writes the files that give gdb names and backtraces.

mod arch;
mod cursor;
mod debuggee;
mod history;
mod monitor;
mod read_only;
mod session;
mod setup;
mod stub;

pub use debuggee::Debuggee;
pub use session::Session;
pub use setup::Setup;
