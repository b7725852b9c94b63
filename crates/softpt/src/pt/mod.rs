//! The PT unit, after chapter "Intel Processor Trace" of Intel's Software Developer's Manual, volume 3.
//!
//! `tracer` decides what to say, `packets` spells it, and `output` stores it in the guest's memory.

mod control;
mod log;
mod output;
mod packets;
mod tracer;

pub use control::ADDRESS_RANGES;
pub use log::Log;
pub use tracer::Tracer;

/// At most 512, because TMA's fast counter has 9 bits. No real part has this ratio, so it also marks a
/// trace as emulated.
pub const TSC_PER_CTC: u64 = 500;

/// The crate's front page describes these.
#[derive(Clone, Copy)]
pub struct Options {
    pub mhz: u64,
    pub mtc: bool,
    pub psb_at_every_start: bool,
    pub quirks: bool,
    pub overflow_period: Option<u64>,
    /// Pad, and leave a few returns uncompressed, as silicon does.
    pub noise: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            mhz: 2600,
            mtc: true,
            psb_at_every_start: false,
            quirks: false,
            overflow_period: None,
            noise: true,
        }
    }
}

impl Options {
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        let number: u64 = value.parse().map_err(|_| format!("{name} takes a number"))?;
        match name {
            "mhz" => self.mhz = number,
            "timing" => self.mtc = number != 0,
            "psb" => self.psb_at_every_start = number != 0,
            "quirks" => self.quirks = number != 0,
            "ovf" => self.overflow_period = (number != 0).then_some(number),
            _ => return Err(format!("no option is called {name}")),
        }
        Ok(())
    }
}
