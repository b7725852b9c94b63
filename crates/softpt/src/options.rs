//! The plugin's options.

/// The crate's front page describes these.
#[derive(Clone, Copy)]
pub struct Options {
    pub mhz: u64,
    pub mtc: bool,
    pub psb_at_every_start: bool,
    pub quirks: bool,
    pub overflow_period: Option<u64>,
    /// The most bytes of values to log.
    pub values_limit: Option<u64>,
    pub is_parallel: bool,
    /// QEMU counts time in instructions.
    pub is_steady: bool,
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
            values_limit: None,
            is_parallel: false,
            is_steady: false,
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
            "values" => self.values_limit = Some(number),
            "parallel" => self.is_parallel = number != 0,
            "steady" => self.is_steady = number != 0,
            _ => return Err(format!("no option is called {name}")),
        }
        Ok(())
    }
}
