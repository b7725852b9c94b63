//! Kernel code that appears during the recording. The kernel announces BPF programs without their
//! bytes and modules only by name, so they are copied as soon as we hear of them.

use super::kcore::{LiveKernel, is_blank};
use crate::linux::kallsyms;
use crate::linux::ring::PAGE;
use crate::record::file::records::Records;
use crate::record::sample::{Record, Trailer, until_nul};
use anyhow::Result;
use ptslice_kernel::modules;
use ptslice_perf::layout::Ksymbol;
use ptslice_system::procfs::read_value;
use ptslice_text::parse_number;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::time::{Duration, Instant};

/// A trampoline is announced before it is written. This is how long we wait for its bytes.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct LateCode {
    kernel: LiveKernel,
    /// The recording's copy of kallsyms.
    symbols: File,
    programs: Vec<Program>,
    new_modules: Vec<(Trailer, String)>,
    copied_modules: BTreeSet<String>,
    /// The names of what was gone before it could be copied.
    missed: BTreeSet<String>,
}

struct Program {
    when: Trailer,
    range: Range<u64>,
    name: String,
    heard_at: Instant,
}

impl LateCode {
    pub fn new(kernel: LiveKernel, symbols: File) -> Self {
        Self {
            kernel,
            symbols,
            programs: Vec::new(),
            new_modules: Vec::new(),
            copied_modules: BTreeSet::new(),
            missed: BTreeSet::new(),
        }
    }

    pub fn on_symbol(&mut self, record: Record<'_>) {
        let (symbol, name) = record.body::<Ksymbol>();
        if symbol.kind == Ksymbol::BPF && symbol.flags & Ksymbol::UNREGISTER == 0 {
            self.programs.push(Program {
                when: record.trailer(),
                range: symbol.address..symbol.address + u64::from(symbol.length),
                name: String::from_utf8_lossy(until_nul(name)).into_owned(),
                heard_at: Instant::now(),
            });
        }
    }

    pub fn on_module(&mut self, when: Trailer, name: &[u8]) {
        self.new_modules.push((when, String::from_utf8_lossy(name).into_owned()));
    }

    /// Some bytes are still to come, dated before records that are already written.
    pub fn is_waiting(&self) -> bool {
        !self.programs.is_empty()
    }

    /// Copies what has been announced, dated at its announcement.
    pub fn copy(&mut self, records: &mut Records) {
        for (when, name) in std::mem::take(&mut self.new_modules) {
            self.copy_module(when, name, records);
        }
        let mut programs = std::mem::take(&mut self.programs);
        programs.sort_by_key(|program| program.when.origin.time);
        // Newest first: where two had the same place, the bytes are the newer one's.
        let mut taken: Vec<Range<u64>> = Vec::new();
        for program in programs.into_iter().rev() {
            let range = program.range.clone();
            let replaced =
                taken.iter().any(|newer| newer.start < range.end && range.start < newer.end);
            let code = self.kernel.read(range.clone()).ok().filter(|code| !is_blank(code));
            match code {
                Some(code) if !replaced => {
                    // perf takes bytes only for a region of this kind, and the first record decides.
                    let mut before = program.when;
                    before.origin.time -= 1;
                    records.code_region(before, range.start, code.len(), &program.name);
                    records.code(program.when, range.start, &code);
                }
                None if !replaced && program.heard_at.elapsed() < PATIENCE => {
                    self.programs.push(program)
                }
                _ => drop(self.missed.insert(program.name)),
            }
            taken.push(range);
        }
    }

    /// The init code first, since it is freed as soon as it has run.
    fn copy_module(&mut self, when: Trailer, name: String, records: &mut Records) {
        let number = |file: &str| parse_number(&read_value(format!("/sys/module/{name}/{file}"))?);
        let init = number("sections/.init.text").map(|start| {
            // By the time that the size reads as 0, the code is about to go.
            let size = number("initsize").filter(|&size| size != 0).unwrap_or(4 * PAGE as u64);
            self.code_from(start..start + size)
        });
        let modules = std::fs::read_to_string("/proc/modules").unwrap_or_default();
        let module = modules::parse(&modules).find(|module| module.name == name);
        let core = module.map_or_else(Default::default, |module| self.code_from(module.extent));
        let parts = [(format!("{name}.init"), init), (name.clone(), Some(core))];
        for (part, (address, code)) in
            parts.into_iter().filter_map(|(part, code)| Some((part, code?)))
        {
            if code.is_empty() {
                self.missed.insert(format!("module {part}"));
            } else {
                records.code_region(when, address, code.len(), &format!("[{part}]"));
                records.code(when, address, &code);
            }
        }
        self.copied_modules.insert(name);
    }

    /// The kernel publishes no size for the code alone, but a guard page or padding ends it.
    fn code_from(&self, range: Range<u64>) -> (u64, Vec<u8>) {
        let start = range.start & !(PAGE as u64 - 1);
        let pages =
            (start..range.end).step_by(PAGE).map(|page| self.kernel.read(page..page + PAGE as u64));
        (
            start,
            pages.map_while(|page| page.ok().filter(|page| !is_blank(page))).flatten().collect(),
        )
    }

    /// Adds the symbols of new modules, which is too slow to do while tracing.
    /// Returns a warning if any code was missed.
    pub fn finish(mut self) -> Result<Option<String>> {
        if !self.copied_modules.is_empty() {
            let kallsyms = kallsyms::read()?;
            let module_of =
                |line: &str| Some(line.split_once("\t[")?.1.strip_suffix("]\n")?.to_owned());
            let is_new = |line: &&str| {
                module_of(line).is_some_and(|name| self.copied_modules.contains(&name))
            };
            let lines: String = String::from_utf8_lossy(kallsyms.text())
                .split_inclusive('\n')
                .filter(is_new)
                .collect();
            self.symbols.write_all(lines.as_bytes())?;
        }
        self.missed.extend(self.programs.into_iter().map(|program| program.name));
        let count = self.missed.len();
        let mut names: Vec<_> = self.missed.into_iter().take(5).collect();
        if count > names.len() {
            names.push(format!("{} more", count - names.len()));
        }
        Ok((count > 0).then(|| {
            format!(
                "some kernel code was gone before it could be copied, so windows that ran it have gaps: {}",
                names.join(", ")
            )
        }))
    }
}
