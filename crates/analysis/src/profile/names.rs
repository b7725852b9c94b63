//! The names of the functions that a recording's samples hit.

use ptslice_decoder::{Trace, View, records};
use ptslice_kernel::kallsyms::Kallsyms;
use std::ops::Range;

/// The recording's own symbols, or else those of the running kernel if it is the recorded one.
pub struct Names<'a> {
    trace: &'a Trace,
    has_own: bool,
    running: Option<RunningKernel>,
}

struct RunningKernel {
    functions: Kallsyms,
    /// How far it lies from where it lay in the recording's boot.
    slide: u64,
    /// After another boot, only the kernel's own text has moved as one.
    valid: Range<u64>,
}

impl<'a> Names<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        let text = records::kernel_map(trace).map(|(_, address, _)| address);
        let has_own = text.is_some_and(|text| !trace.code(View::default(), text, 1).is_empty());
        Self {
            trace,
            has_own,
            running: if has_own { None } else { RunningKernel::if_recorded(trace) },
        }
    }

    pub fn at(&self, address: u64) -> Option<&str> {
        self.trace.symbol(View::default(), address).map(|symbol| symbol.name).or_else(|| {
            let RunningKernel { functions, slide, valid } = self.running.as_ref()?;
            Some(address.wrapping_add(*slide))
                .filter(|at| valid.contains(at))
                .and_then(|at| Some(functions.find(at)?.names[0]))
        })
    }

    pub fn warning(&self) -> Option<String> {
        let message = "the recorded kernel is not running here, or hides its symbols from this user, so no \
                       function has a name; give --vmlinux, or record with --kcore";
        (!self.has_own && self.running.is_none()).then(|| message.into())
    }
}

impl RunningKernel {
    fn if_recorded(trace: &Trace) -> Option<Self> {
        let (map, recorded, build_id) = records::kernel_map(trace)?;
        let notes = std::fs::read("/sys/kernel/notes").unwrap_or_default();
        let is_same_build = build_id.map(|id| memchr::memmem::find(&notes, id).is_some());
        let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").ok()?;
        if is_same_build == Some(false) || trace.origin().kernel? != release.trim() {
            return None;
        }
        let kallsyms = Kallsyms::new(std::fs::read("/proc/kallsyms").ok()?);
        let start = kallsyms.address_of(map.rsplit(']').next()?).filter(|&start| start != 0)?;
        let valid = match start.wrapping_sub(recorded) {
            0 => 0..u64::MAX,
            _ if is_same_build.is_some() => start..kallsyms.address_of("_etext")?,
            _ => return None,
        };
        Some(Self { functions: kallsyms, slide: start.wrapping_sub(recorded), valid })
    }
}
