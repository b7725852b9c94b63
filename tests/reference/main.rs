//! The decoder on other tools' recordings, against the emulator's log, ptdump and perf.

mod captures;
mod hardware;
#[path = "../support/mod.rs"]
mod support;
