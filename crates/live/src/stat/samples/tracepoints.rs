//! The tracepoints whose hits are the entries and exits of the chosen calls.

use crate::linux::tracefs::{Tracefs, Tracepoint};
use crate::stat::calls::CallTable;
use crate::stat::settings::Method;
use crate::syscalls::{EXECVE_NUMBERS, NO_NUMBER, RAW_ENTER, RAW_EXIT, number_filter};
use anyhow::{Result, ensure};
use ptslice_system::Unsupported;

/// A longer filter costs more than the samples that it saves.
const MAX_FILTER_TERMS: usize = 64;
/// Each sample reads the whole group, and so grows with every call that is named.
const MAX_OWN_CALLS: usize = 16;
/// These end under another number, so their own exit tracepoints miss them.
const RENUMBERED: [&str; 2] = ["execveat", "rt_sigreturn"];

pub struct Tracepoints {
    pub entries: Vec<Filtered>,
    pub exits: Vec<Filtered>,
}

pub struct Filtered {
    pub tracepoint: Tracepoint,
    pub filter: Option<String>,
}

impl Tracepoints {
    pub fn find(calls: &CallTable, method: Method) -> Result<Self> {
        let tracefs = Tracefs::open()?;
        if method == Method::Tracepoints { own(&tracefs, calls) } else { raw(&tracefs, calls) }
    }
}

/// Every call on the machine fills in a record for these, before the filter drops it.
fn raw(tracefs: &Tracefs, calls: &CallTable) -> Result<Tracepoints> {
    let entries: Vec<_> = calls.numbers().map(i64::from).collect();
    let mut exits = entries.clone();
    // These end under another number: that of an execve in either ABI, or none.
    if calls.has("execveat") {
        exits.extend(&EXECVE_NUMBERS[..2]);
    }
    if calls.has("rt_sigreturn") {
        exits.push(NO_NUMBER);
    }
    let filtered = |name, numbers: Vec<i64>| {
        let filter = (numbers.len() <= MAX_FILTER_TERMS).then(|| number_filter(numbers));
        anyhow::Ok(vec![Filtered { tracepoint: tracefs.tracepoint(name)?, filter }])
    };
    Ok(Tracepoints { entries: filtered(RAW_ENTER, entries)?, exits: filtered(RAW_EXIT, exits)? })
}

/// For these, the kernel passes over any other call after testing one bit.
fn own(tracefs: &Tracefs, calls: &CallTable) -> Result<Tracepoints> {
    const CURE: &str = "use --method bpf or --method samples";
    ensure!(
        calls.names().len() <= MAX_OWN_CALLS,
        "--method tracepoints takes up to {MAX_OWN_CALLS} calls; for more, {CURE}"
    );
    let find = |side: &str, call: &String| {
        ensure!(
            !RENUMBERED.contains(&call.as_str()),
            "{call} ends under another number, which its own tracepoint misses; {CURE}"
        );
        let name = format!("syscalls:sys_{side}_{call}");
        let lacking = || Unsupported(format!("this kernel has no tracepoint {name}\n  {CURE}"));
        Ok(Filtered { tracepoint: tracefs.find(&name)?.ok_or_else(lacking)?, filter: None })
    };
    let all = |side| calls.names().iter().map(|call| find(side, call)).collect::<Result<_>>();
    Ok(Tracepoints { entries: all("enter")?, exits: all("exit")? })
}
