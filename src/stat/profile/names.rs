//! Naming a sample: the function that it hit, and whose work that was.

use crate::linux::kallsyms::Kallsyms;
use ptslice_decoder::{Class, class_by_name};
use rustc_hash::FxHashMap;

pub const UNKNOWN: &str = "[unknown]";

/// Nothing says where the last function before a hole ends.
const LONGEST_FUNCTION: u64 = 256 << 10;
/// The words from here up in a call chain say whether kernel or user frames follow.
const CONTEXT_MARKERS: u64 = -4095i64 as u64;
/// The tracer's inner functions, for samples that have no callers to tell by.
const TRACER_PREFIXES: [&str; 8] = [
    "perf_",
    "__perf_",
    "trace_",
    "tracing_",
    "bpf_prog_",
    "bpf_trace_run",
    "filter_match_",
    "__output_",
];

/// The running kernel's functions, by address.
pub struct Functions(Vec<(u64, Box<str>)>);

impl Functions {
    pub fn new(kallsyms: &Kallsyms) -> Self {
        let functions = kallsyms.symbols().filter(|symbol| symbol.is_function());
        let mut functions: Vec<_> =
            functions.map(|symbol| (symbol.address, symbol.name.into())).collect();
        functions.sort_by_key(|function| function.0);
        Self(functions)
    }

    pub fn at(&self, address: u64) -> Option<&str> {
        let (start, name) =
            self.0[..self.0.partition_point(|function| function.0 <= address)].last()?;
        (address - start < LONGEST_FUNCTION).then_some(name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    Call,
    Tracer,
    Interrupt,
}

/// Remembers what each return address means, since the same few recur.
#[derive(Default)]
pub struct Shares(FxHashMap<u64, Option<Share>>);

impl Shares {
    /// The innermost frame of the tracer or of an interrupt decides.
    pub fn of<'a>(
        &mut self,
        ip: u64,
        call_chain: impl Iterator<Item = u64>,
        name: impl Fn(u64) -> Option<&'a str>,
    ) -> Share {
        let mut callers = call_chain.filter(|&address| address < CONTEXT_MARKERS).peekable();
        let is_inner = |name: &str| TRACER_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        if callers.peek().is_none() && name(ip).is_some_and(is_inner) {
            return Share::Tracer;
        }
        let begun_at = |address| match class_by_name(name(address)?)? {
            Class::Tracer => Some(Share::Tracer),
            Class::Irq => Some(Share::Interrupt),
            _ => None,
        };
        let mut frames = std::iter::once(ip).chain(callers);
        frames
            .find_map(|address| *self.0.entry(address).or_insert_with(|| begun_at(address)))
            .unwrap_or(Share::Call)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_helper_belongs_to_whoever_called_it() {
        let functions = Functions::new(&Kallsyms::from_text(
            "100 T memcpy\n200 t perf_trace_sys_exit\n300 T asm_sysvec_reboot\n400 T perf_read\n500 T vfs_read\n",
        ));
        let share = |ip, chain: &[u64]| {
            Shares::default().of(ip, chain.iter().copied(), |at| functions.at(at))
        };
        assert_eq!(share(0x108, &[-128i64 as u64, 0x108, 0x508]), Share::Call);
        assert_eq!(share(0x108, &[0x108, 0x208]), Share::Tracer);
        assert_eq!(share(0x108, &[0x108, 0x308, 0x208]), Share::Interrupt);
        assert_eq!(
            [share(0x408, &[0x408, 0x508]), share(0x408, &[])],
            [Share::Call, Share::Tracer]
        );
        assert_eq!([functions.at(0xff), functions.at(1 << 30)], [None; 2]);
    }
}
