//! Replaying a window with its registers and memory.
//!
//! The trace stays the only source of control flow. A replay walks the window's steps, takes each
//! instruction's values from the log, and stops with an error if the two ever disagree.

mod executed;
mod memory;
mod replay;

pub use executed::{Access, Executed, Registers};
pub use memory::Memory;
pub use ptslice_decoder::values::{AccessKind, Missing, kallsyms};
pub use replay::{Event, Replay};

use ptslice_decoder::values::{CORE_BTF, Log};
use ptslice_decoder::{FoldedSteps, Trace, Window};

/// The values that were logged beside a trace.
pub struct Values<'t> {
    trace: &'t Trace,
    log: Log,
}

impl<'t> Values<'t> {
    /// `None` if it was recorded without `--values`. It reads only the log's index.
    pub fn of(trace: &'t Trace) -> Result<Option<Self>, Missing> {
        Ok(Log::of(trace)?.map(|log| Self { trace, log }))
    }

    /// Says so if the log ends early. The windows before its end replay as usual.
    pub fn warning(&self) -> Option<String> {
        self.log.early_end().map(Missing::to_string)
    }

    /// `steps` must be those that the decoder gave with `window`.
    pub fn replay<'a>(&'a self, window: &Window, steps: &'a FoldedSteps) -> Replay<'a> {
        Replay::new(self.trace, &self.log, window, steps)
    }
}

/// The BTF that was saved with the values: the core kernel's for `None`, or a module's split BTF.
pub fn btf(trace: &Trace, module: Option<&str>) -> Result<Option<Vec<u8>>, Missing> {
    let wanted = module.unwrap_or(CORE_BTF);
    let found = ptslice_decoder::values::btf(trace).find(|&(name, _)| name == wanted);
    Ok(found.map(|(_, bytes)| bytes.to_vec()))
}

/// The modules that have BTF.
pub fn btf_modules(trace: &Trace) -> Vec<String> {
    let names = ptslice_decoder::values::btf(trace).map(|(name, _)| name);
    names.filter(|&name| name != CORE_BTF).map(String::from).collect()
}
