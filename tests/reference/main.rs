//! The decoder on other tools' recordings, against the emulator's log, ptdump and perf.

mod captures;
mod hardware;
mod reports;
#[path = "../../decoder/tests/windows/scenario/slices.rs"]
mod slices;
#[path = "../support/mod.rs"]
mod support;
