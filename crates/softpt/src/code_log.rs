//! The code log: each page outside the core kernel in which traced code runs, as it is then.
//!
//! Linux makes and frees such code at any time, and announces only some of it. The emulator must
//! translate whatever has changed, so a translation tells which page to look at again.

use crate::machine::Machine;
use crate::module::{Memory, Module, Symbol};
use crate::request;
use crate::run::PAGE_MASK;
use std::collections::HashMap;
use std::fmt::Write;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

const PAGE: u64 = PAGE_MASK + 1;
/// Nothing is added after this, so the log says that it ended there.
const MAX_SIZE: usize = 1 << 30;

/// Shared by all CPUs.
pub struct CodeLog {
    /// The lowest address that is logged.
    start: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    text: String,
    /// The address of the kernel's list of modules.
    module_list: Option<u64>,
    pages: HashMap<u64, Page>,
    /// The TSC of the latest page in the log.
    changed_at: u64,
}

#[derive(Default)]
struct Page {
    bytes: Vec<u8>,
    owner: Option<Owner>,
    /// The modules among which the owner was sought.
    modules: Vec<Module>,
    is_current: bool,
}

#[derive(PartialEq)]
struct Owner {
    module: String,
    functions: Vec<Symbol>,
}

impl<M: Machine> Memory for M {
    fn bytes(&mut self, address: u64, length: usize) -> Option<Vec<u8>> {
        self.read_virtual(address, length).map(Vec::from)
    }
}

impl Default for CodeLog {
    fn default() -> Self {
        Self { start: AtomicU64::new(u64::MAX), state: Mutex::default() }
    }
}

impl CodeLog {
    #[inline]
    pub fn covers(&self, address: u64) -> bool {
        address >= self.start.load(Relaxed)
    }

    /// The code in a range may not be what the log has.
    pub fn doubt(&self, range: Range<u64>) {
        let mut state = self.lock();
        for address in pages_of(range) {
            state.pages.entry(address).and_modify(|page| page.is_current = false);
        }
    }

    /// Code in a range is about to run. Returns the TSC that a trace must have reached for that.
    pub fn update(&self, machine: &mut impl Machine, range: Range<u64>) -> u64 {
        let mut state = self.lock();
        for address in pages_of(range) {
            if state.pages.get(&address).is_none_or(|page| !page.is_current) {
                state.look_at(machine, address);
            }
        }
        state.changed_at
    }

    /// The answer to a CPUID, if its leaf is one of [`request`]'s.
    pub fn serve(&self, machine: &mut impl Machine, leaf: u32, ecx: u32) -> Option<[u32; 4]> {
        let kernel_address = ecx as i32 as u64;
        let length = match leaf {
            request::MODULE_LIST => {
                self.lock().module_list = Some(kernel_address);
                0
            }
            request::START => self.start_at(kernel_address),
            request::FLUSH => self.flush(machine).text.len(),
            request::READ => return Some(self.read(ecx as usize)),
            _ => return None,
        };
        Some([request::DONE, length as u32, 0, 0])
    }

    /// All of it, for a guest that can't read it any more.
    pub fn finish(&self, machine: &mut impl Machine) -> String {
        if self.covers(u64::MAX - 1) { self.flush(machine).text.clone() } else { String::new() }
    }

    /// A new reader has none of the pages yet.
    fn start_at(&self, address: u64) -> usize {
        let mut state = self.lock();
        state.pages.clear();
        self.start.store(address, Relaxed);
        state.text.len()
    }

    fn flush(&self, machine: &mut impl Machine) -> MutexGuard<'_, State> {
        let mut state = self.lock();
        state.append(&format!(r#"{{"type":"code_logged_until","tsc":{}}}"#, machine.tsc()));
        state
    }

    fn read(&self, offset: usize) -> [u32; 4] {
        let (state, mut words) = (self.lock(), [[0; 4]; 4]);
        let rest = state.text.as_bytes().get(offset..).unwrap_or_default();
        words.as_flattened_mut().iter_mut().zip(rest).for_each(|(to, &byte)| *to = byte);
        words.map(u32::from_le_bytes)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic aborts")
    }
}

impl State {
    fn look_at(&mut self, machine: &mut impl Machine, address: u64) {
        let Some(bytes) = machine.bytes(address, PAGE as usize) else { return };
        let modules = self.module_list.map(|head| Module::all(machine, head)).unwrap_or_default();
        let page = self.pages.entry(address).or_default();
        page.is_current = true;
        if page.bytes == bytes && page.modules == modules {
            return;
        }
        let owner = find_owner(machine, &modules, address);
        let has_changed = page.bytes != bytes || page.owner != owner;
        *page = Page { bytes, owner, modules, is_current: true };
        if has_changed {
            let tsc = machine.tsc();
            let line = page.describe(address, tsc);
            self.changed_at = tsc;
            self.append(&line);
        }
    }

    fn append(&mut self, line: &str) {
        if self.text.len() < MAX_SIZE {
            self.text.extend([line, "\n"]);
        }
    }
}

impl Page {
    fn describe(&self, address: u64, tsc: u64) -> String {
        let mut line = format!(r#"{{"type":"code_page","tsc":{tsc},"address":{address}"#);
        if let Some(Owner { module, functions }) = &self.owner {
            let describe = |Symbol { address, size, name }: &Symbol| {
                format!(r#"{{"address":{address},"size":{size},"name":"{name}"}}"#)
            };
            let functions = Vec::from_iter(functions.iter().map(describe)).join(",");
            _ = write!(line, r#","module":{{"name":"{module}","functions":[{functions}]}}"#);
        }
        line += r#","bytes":""#;
        self.bytes.iter().for_each(|byte| _ = write!(line, "{byte:02x}"));
        line + r#""}"#
    }
}

fn find_owner(machine: &mut impl Machine, modules: &[Module], page: u64) -> Option<Owner> {
    modules.iter().find_map(|module| {
        let functions = module.functions(machine, page..page.saturating_add(PAGE))?;
        if functions.is_empty() {
            return None;
        }
        Some(Owner { module: module.name.clone(), functions })
    })
}

fn pages_of(range: Range<u64>) -> impl Iterator<Item = u64> {
    (range.start & !PAGE_MASK..range.end).step_by(PAGE as usize)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::fake::Fake;
    use crate::module::fake::{LIST_HEAD, load};

    /// A started log, and a machine whose TSC is 1.
    fn started() -> (CodeLog, Fake) {
        let (log, mut machine) = (CodeLog::default(), Fake { tsc: 1, ..Fake::default() });
        log.serve(&mut machine, request::MODULE_LIST, LIST_HEAD as u32);
        log.serve(&mut machine, request::START, 0x8000);
        (log, machine)
    }

    /// As the guest reads them.
    fn lines(log: &CodeLog, machine: &mut Fake) -> Vec<String> {
        let length = log.serve(machine, request::FLUSH, 0).unwrap()[1];
        let piece = |offset| log.serve(machine, request::READ, offset).unwrap();
        let words = (0..length).step_by(16).flat_map(piece);
        let bytes = words.flat_map(u32::to_le_bytes).take(length as usize).collect();
        String::from_utf8(bytes).unwrap().lines().map(Into::into).collect()
    }

    #[test]
    fn a_page_is_logged_when_it_first_runs_and_when_it_has_changed() {
        let (log, mut machine) = started();
        assert!(log.covers(0x8000) && !log.covers(0x7fff));
        assert_eq!(log.update(&mut machine, 0x8010..0x8020), 1);
        machine.tsc = 2;
        log.doubt(0x8030..0x8031);
        assert_eq!(log.update(&mut machine, 0x8030..0x8031), 1);
        machine.write_physical(0x8000, b"\xc3");
        log.doubt(0x8000..0x8001);
        assert_eq!(log.update(&mut machine, 0x8fff..0x9001), 2);
        let starts: Vec<_> = lines(&log, &mut machine)
            .iter()
            .map(|line| line.replace("00", "").replace('"', ""))
            .collect();
        let expected = [
            "{type:code_page,tsc:1,address:32768,bytes:}",
            "{type:code_page,tsc:2,address:32768,bytes:c3}",
            "{type:code_page,tsc:2,address:36864,bytes:}",
            "{type:code_logged_until,tsc:2}",
        ];
        assert_eq!(starts, expected);
    }

    #[test]
    fn the_same_bytes_get_the_names_of_each_module_that_has_them() {
        let (log, mut machine) = started();
        for (module, function) in [("one", "first"), ("two", "se\"ond")] {
            let functions = [(0x7ff0, 16, "before"), (0x7ff8, 9, function), (0x9000, 4, "after")];
            load(&mut machine, module, &functions);
            log.doubt(0x8000..0x8001);
            log.update(&mut machine, 0x8000..0x8001);
        }
        let lines = lines(&log, &mut machine);
        for (line, (module, function)) in lines.iter().zip([("one", "first"), ("two", "se?ond")]) {
            let functions = format!(r#"[{{"address":32760,"size":9,"name":"{function}"}}]"#);
            assert!(line.contains(&format!(r#"{{"name":"{module}","functions":{functions}}}"#)));
        }
    }
}
