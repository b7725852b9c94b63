//! What the records and notes say happened to the kernel's code, as one list in order of time.

use crate::capture::sideband::{KernelSymbol, Sideband, TextPoke};
use ptslice_clock::tsc::TscConversion;
use ptslice_kernel::symbols::{Definition, SymbolTable};
use ptslice_perf::code_notes::{CodeNote, Function, ModuleFunctions};
use rustc_hash::FxHashSet;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};

/// Caches know the code that they rest on by lines of `1 << LINE_BITS` bytes.
pub(crate) const LINE_BITS: u32 = 6;
pub(super) const PAGE: u64 = 4096;

pub(crate) struct Change {
    pub time: u64,
    pub(super) range: Range<u64>,
    pub(super) kind: Kind,
}

pub(super) enum Kind {
    /// Some bytes of the code that is there.
    Patched {
        old: Vec<u8>,
        new: Vec<u8>,
    },
    /// New code, with its bytes.
    Added(Vec<u8>),
    /// New code, whose bytes we don't have.
    Unknown,
    /// Code that has no symbol in kallsyms may differ from kcore.
    UnlistedChanged,
    /// The range is one function, or a module whose functions only kallsyms has.
    Ksymbol {
        name: String,
        is_bpf: bool,
    },
    Functions(SymbolTable),
    /// Neither the bytes nor the names hold any more.
    Freed,
    /// The emulator saw the page run like this, which overrides all else.
    Logged {
        bytes: Vec<u8>,
        functions: Option<SymbolTable>,
    },
    /// The emulator's log has ended.
    Unlogged,
}

impl Change {
    pub(super) fn lines(&self) -> RangeInclusive<u64> {
        self.range.start >> LINE_BITS..=self.range.end.saturating_sub(1) >> LINE_BITS
    }

    /// Those of `lines` that it lies in.
    pub fn touched(&self, lines: &FxHashSet<u64>) -> Vec<u64> {
        let own = self.lines();
        if own.end().saturating_sub(*own.start()) < lines.len() as u64 {
            own.filter(|line| lines.contains(line)).collect()
        } else {
            lines.iter().copied().filter(|line| own.contains(line)).collect()
        }
    }
}

/// Takes the pokes and symbols out of `sideband`. `clock` is `None` if the trace has no time.
pub(super) fn gather(
    sideband: &mut Sideband,
    notes: &[u8],
    clock: Option<TscConversion>,
) -> Vec<Change> {
    let mut list = List::default();
    sideband.kernel_symbols.sort_by_key(|symbol| symbol.time);
    // At equal times this order stays: a symbol, its bytes, and what the recorder says of those.
    sideband.kernel_symbols.drain(..).for_each(|symbol| list.add_symbol(symbol));
    sideband.pokes.drain(..).for_each(|poke| list.add_poke(poke));
    for line in notes.split(|&byte| byte == b'\n') {
        if let Ok(note) = serde_json::from_slice(line) {
            list.add_note(note, clock);
        }
    }
    list.end_log();
    if clock.is_none() {
        list.forget_reused_code();
    }
    let mut changes = list.changes;
    changes.sort_by_key(|change| change.time);
    backdate_first_logs(&mut changes);
    if !changes.is_empty() {
        // It keeps version 0 for those who know no time.
        changes.insert(0, Change { time: 0, range: 0..0, kind: Kind::Unknown });
    }
    changes
}

/// Nothing was traced in a page before the emulator first logged it, so that may as well count from the
/// last true change. Otherwise each would empty the caches, as the decoder goes back to a CPU that lags.
fn backdate_first_logs(changes: &mut [Change]) {
    let (mut logged, mut last_true_change) = (FxHashSet::default(), 0);
    for Change { time, range, kind } in changes {
        if matches!(kind, Kind::Logged { .. }) && logged.insert(range.start) {
            *time = last_true_change;
        } else {
            last_true_change = *time;
        }
    }
}

#[derive(Default)]
struct List {
    changes: Vec<Change>,
    /// The end of each symbol that was registered and not yet unregistered, by its start.
    registered: BTreeMap<u64, u64>,
    logged_pages: BTreeSet<u64>,
    /// The time up to which the emulator's log lacks nothing.
    logged_until: u64,
}

impl List {
    fn add(&mut self, time: u64, range: Range<u64>, kind: Kind) {
        self.changes.push(Change { time, range, kind });
    }

    fn add_symbol(&mut self, symbol: KernelSymbol) {
        let KernelSymbol { time, address, length, name, is_bpf, is_unregistered } = symbol;
        // The kernel gives a BPF trampoline a page's length, though it packs them closely.
        // The recorder registers it just before, with the length of the code that it found.
        let mut end = address.saturating_add(length);
        if is_bpf && let Some(&known) = self.registered.get(&address) {
            end = end.min(known);
        }
        let neighbour = self.registered.range(address..end).find(|(start, _)| **start != address);
        let range = address..neighbour.map_or(end, |(&start, _)| start);
        if is_unregistered {
            self.registered.remove(&address);
            return self.add(time, range, Kind::Freed);
        }
        self.registered.insert(address, range.end);
        // perf lists the programs that were there before it with time 0, and kcore has those.
        if is_bpf && time != 0 {
            self.add(time, range.clone(), Kind::Unknown);
        }
        self.add(time, range, Kind::Ksymbol { name, is_bpf });
    }

    fn add_poke(&mut self, TextPoke { time, address, old, new }: TextPoke) {
        let range = address..address.saturating_add(old.len().max(new.len()) as u64);
        let kind = match (old.is_empty(), new.is_empty()) {
            (true, _) => Kind::Added(new),
            (false, true) => Kind::Unknown,
            (false, false) => Kind::Patched { old, new },
        };
        self.add(time, range, kind);
    }

    fn add_note(&mut self, note: CodeNote, clock: Option<TscConversion>) {
        match (note, clock) {
            (CodeNote::Named { time, range, module }, _) => {
                self.add(time, range, Kind::Functions(symbol_table(&module)));
            }
            (CodeNote::Missed { time, range }, _) => self.add(time, range, Kind::Unknown),
            (CodeNote::Freed { time, range }, _) => self.add(time, range, Kind::Freed),
            (CodeNote::Changed { time, range }, _) => self.add(time, range, Kind::UnlistedChanged),
            (CodeNote::Page { tsc, address, module, bytes }, Some(clock)) => {
                let (time, bytes) = (clock.perf_time(tsc), from_hex(&bytes).unwrap_or_default());
                let functions = module.as_ref().map(symbol_table);
                self.add(time, page_at(address), Kind::Logged { bytes, functions });
                self.logged_pages.insert(address);
                self.logged_until = self.logged_until.max(time);
            }
            (CodeNote::LoggedUntil { tsc }, Some(clock)) => {
                self.logged_until = self.logged_until.max(clock.perf_time(tsc));
            }
            (CodeNote::Page { .. } | CodeNote::LoggedUntil { .. }, None) => {}
        }
    }

    /// A recorder that was killed has written more trace than log.
    fn end_log(&mut self) {
        for address in std::mem::take(&mut self.logged_pages) {
            self.add(self.logged_until.saturating_add(1), page_at(address), Kind::Unlogged);
        }
    }

    /// A trace without time is decoded with the last code, which is wrong where there was other.
    fn forget_reused_code(&mut self) {
        for index in 0..self.changes.len() {
            if let Change { range, kind: Kind::Freed, .. } = &self.changes[index] {
                self.add(u64::MAX, range.clone(), Kind::Freed);
            }
        }
    }
}

fn page_at(address: u64) -> Range<u64> {
    address..address.saturating_add(PAGE)
}

fn symbol_table(module: &ModuleFunctions) -> SymbolTable {
    // Every module's entry is also called `init_module`, which says less than its own name.
    let is_alias = |function: &Function| {
        let same_place = module.functions.iter().filter(|other| other.address == function.address);
        function.name == "init_module" && same_place.count() > 1
    };
    let functions = module.functions.iter().filter(|function| !is_alias(function));
    SymbolTable::new(functions.map(|function| Definition {
        address: function.address,
        size: function.size,
        name: &function.name,
        module: Some(&module.name),
    }))
}

fn from_hex(text: &str) -> Option<Vec<u8>> {
    let value = |digit: u8| char::from(digit).to_digit(16);
    let byte = |&[high, low]: &[u8; 2]| Some((value(high)? << 4 | value(low)?) as u8);
    text.as_bytes().as_chunks().0.iter().map(byte).collect()
}
