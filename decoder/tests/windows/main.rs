//! The rules of windows and classes, one test each. A test writes what a small kernel does, and
//! the decoder must find the same in the recording of it.

mod calls;
mod crashes;
mod empty;
#[allow(dead_code)]
#[path = "../flow/encoder.rs"]
mod encoder;
mod entry;
mod gaps;
mod hidden_code;
mod interrupts;
mod kernels;
mod lost_records;
mod paths;
mod probes;
mod scenario;
mod shapes;
mod switches;
mod syscalls;
mod tracers;
