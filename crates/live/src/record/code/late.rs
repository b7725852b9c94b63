//! Kernel code that appears or goes during the recording. The kernel announces BPF programs without
//! their bytes and modules only by name, so they are copied as soon as we hear of them. A copy is taken
//! back if it turns out that the code was freed before we read it.

use super::kcore::{LiveKernel, is_blank, length_before_padding};
use super::kernel::Saved;
use super::log::CodeLog;
use super::module::{self, ModuleCopy, Pages};
use super::names::Names;
use super::watch::Watch;
use crate::record::file::Recording;
use crate::record::file::records::Records;
use crate::record::sample::{Record, Trailer, until_nul};
use anyhow::{Context, Result};
use ptslice_clock::tsc::{TscConversion, read_tsc};
use ptslice_perf::code_notes::{CodeNote, ModuleFunctions};
use ptslice_perf::layout::Ksymbol;
use ptslice_softpt::module::Module;
use std::collections::BTreeSet;
use std::ops::Range;
use std::time::{Duration, Instant};

/// A trampoline is announced before it is written. This is how long we wait for its bytes.
const PATIENCE: Duration = Duration::from_secs(1);
/// How often the watched code is compared, and the emulator's log is read.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

pub struct LateCode {
    kernel: LiveKernel,
    clock: Option<TscConversion>,
    watch: Watch,
    log: Option<CodeLog>,
    next_look: Instant,
    /// What we heard since the last copying.
    heard: Vec<(Trailer, News)>,
    /// Those that were still blank.
    awaited: Vec<Program>,
    copies: Vec<Copied>,
    notes: Vec<CodeNote>,
    names: Option<Names>,
    /// The names of what was gone before it could be copied.
    missed: BTreeSet<String>,
}

enum News {
    Program { range: Range<u64>, name: String },
    Module(String),
    Freed(Owner),
}

#[derive(PartialEq)]
enum Owner {
    Program { address: u64 },
    Module(String),
}

struct Program {
    when: Trailer,
    range: Range<u64>,
    name: String,
    heard_at: Instant,
}

/// Code that the recording has, and that is not yet known to be freed.
struct Copied {
    owner: Owner,
    name: String,
    ranges: Vec<Range<u64>>,
    announced_at: u64,
    read_at: u64,
    initialising: Option<Module>,
}

impl LateCode {
    pub fn new(kernel: LiveKernel, saved: Saved, clock: Option<TscConversion>) -> Self {
        let in_kcore = |(name, pages): (String, Pages)| Copied {
            owner: Owner::Module(name.clone()),
            name,
            ranges: module::ranges_of(&pages),
            announced_at: 0,
            read_at: 0,
            initialising: None,
        };
        Self {
            kernel,
            clock,
            watch: saved.watch,
            // Without a clock, nothing would tell which version of a page ran.
            log: clock.and_then(|_| CodeLog::start(saved.text_end, saved.module_list)),
            next_look: Instant::now() + LOOK_INTERVAL,
            heard: Vec::new(),
            awaited: Vec::new(),
            copies: saved.modules.into_iter().map(in_kcore).collect(),
            notes: Vec::new(),
            names: saved.names,
            missed: BTreeSet::new(),
        }
    }

    pub fn on_symbol(&mut self, record: Record<'_>) {
        let (Ksymbol { address, length, kind, flags }, name) = record.body();
        if kind != Ksymbol::BPF {
            return;
        }
        let news = if flags & Ksymbol::UNREGISTER == 0 {
            let name = String::from_utf8_lossy(until_nul(name)).into_owned();
            News::Program { range: address..address + u64::from(length), name }
        } else {
            News::Freed(Owner::Program { address })
        };
        self.heard.push((record.trailer(), news));
    }

    pub fn on_module_load(&mut self, when: Trailer, name: &[u8]) {
        self.heard.push((when, News::Module(String::from_utf8_lossy(name).into())));
    }

    pub fn on_module_free(&mut self, when: Trailer, name: &[u8]) {
        self.heard.push((when, News::Freed(Owner::Module(String::from_utf8_lossy(name).into()))));
    }

    /// Some bytes are still to come, or some init code is about to go, and no record will say so.
    pub fn is_waiting(&self) -> bool {
        !self.awaited.is_empty() || self.copies.iter().any(|copy| copy.initialising.is_some())
    }

    /// Copies what has been announced, dated at its announcement.
    pub fn copy(&mut self, records: &mut Records) {
        let mut heard = std::mem::take(&mut self.heard);
        heard.sort_by_key(|(when, _)| when.origin.time);
        // A module that has come since may lie where init code did.
        let next_load = heard.iter().find(|(_, news)| matches!(news, News::Module(_)));
        self.note_ended_inits(next_load.map_or(self.now(), |(when, _)| when.origin.time - 1));
        for program in std::mem::take(&mut self.awaited) {
            self.copy_program(program, records);
        }
        let mut heard = heard.into_iter();
        while let Some((when, news)) = heard.next() {
            match news {
                // perf doesn't read the note that would take the copy back.
                News::Program { range, name } if is_replaced(&range, heard.as_slice()) => {
                    self.missed.insert(name);
                }
                News::Program { range, name } => {
                    let program = Program { when, range, name, heard_at: Instant::now() };
                    self.copy_program(program, records);
                }
                News::Module(name) => self.copy_module(when, name, records),
                News::Freed(owner) => self.note_freed(&owner, when.origin.time),
            }
        }
    }

    /// Call this after the trace was drained, so that the emulator's log covers all of that.
    pub fn write_notes(&mut self, recording: &mut Recording) -> Result<()> {
        if let Some(names) = &mut self.names {
            names.save(&self.kernel, &recording.directory)?;
        }
        let mut logged = Vec::new();
        if Instant::now() >= self.next_look {
            // Without a clock, a change spoils the code from the start.
            let now = if self.clock.is_some() { self.now() } else { 0 };
            self.watch.compare(&self.kernel, now, &mut self.notes);
            logged = self.log.as_mut().map(CodeLog::read).unwrap_or_default();
            self.next_look = Instant::now() + LOOK_INTERVAL;
        }
        let written = self.notes.drain(..).try_for_each(|note| recording.note(&note));
        written.and_then(|()| recording.note_lines(&logged)).context("can't write the notes")
    }

    /// Returns a warning if any code was missed.
    pub fn finish(mut self, recording: &mut Recording) -> Result<Option<String>> {
        const MOST_NAMES: usize = 5;
        self.next_look = Instant::now();
        self.write_notes(recording)?;
        self.missed.extend(self.awaited.into_iter().map(|program| program.name));
        if self.missed.is_empty() || self.log.is_some() {
            return Ok(None);
        }
        let more = self.missed.len().saturating_sub(MOST_NAMES);
        let mut names: Vec<_> = self.missed.into_iter().take(MOST_NAMES).collect();
        if more > 0 {
            names.push(format!("{more} more"));
        }
        Ok(Some(format!(
            "some kernel code was gone before it could be copied, so windows that ran it have gaps: {}",
            names.join(", ")
        )))
    }

    fn copy_program(&mut self, program: Program, records: &mut Records) {
        let Program { when, range, name, heard_at } = &program;
        let mut code = self.kernel.read(range.clone()).unwrap_or_default();
        if name.starts_with("bpf_trampoline") {
            // Its stated length is a page, and takes in other programs.
            code.truncate(length_before_padding(&code));
        }
        if !is_blank(&code) {
            // perf takes bytes only for a region of this kind, and the first record decides.
            let mut before = *when;
            before.origin.time -= 1;
            records.code_region(before, range.start, code.len(), name);
            records.code(*when, range.start, &code);
            self.copies.push(Copied {
                owner: Owner::Program { address: range.start },
                announced_at: when.origin.time,
                name: program.name,
                ranges: vec![program.range],
                read_at: self.now(),
                initialising: None,
            });
        } else if heard_at.elapsed() < PATIENCE {
            self.awaited.push(program);
        } else {
            self.missed.insert(program.name);
        }
    }

    fn copy_module(&mut self, when: Trailer, name: String, records: &mut Records) {
        if let Some(names) = &mut self.names {
            names.on_module_load(&name);
        }
        let Some(copy) = ModuleCopy::take(&self.kernel, &name) else {
            self.missed.insert(name);
            return;
        };
        if copy.initialising.is_none() && module::has_init_code(&name) {
            self.missed.insert(format!("the init code of {name}"));
        }
        let (time, ranges) = (when.origin.time, module::ranges_of(copy.pages.keys()));
        for range in &ranges {
            let pages = copy.pages.range(range.clone());
            let code: Vec<u8> = pages.flat_map(|(_, page)| page).copied().collect();
            records.code_region(when, range.start, code.len(), &format!("[{name}]"));
            records.code(when, range.start, &code);
            let inside = copy.functions.iter().filter(|f| range.contains(&f.address));
            let module =
                ModuleFunctions { name: name.clone(), functions: inside.cloned().collect() };
            self.notes.push(CodeNote::Named { time, range: range.clone(), module });
        }
        self.copies.push(Copied {
            owner: Owner::Module(name.clone()),
            name,
            ranges,
            announced_at: time,
            read_at: self.now(),
            initialising: copy.initialising,
        });
    }

    fn note_ended_inits(&mut self, time: u64) {
        for copy in &mut self.copies {
            let Some(module) = &copy.initialising else { continue };
            let Some(kept) = module::pages_after_init(&self.kernel, module) else { continue };
            let (core, init): (Pages, Pages) =
                module::pages_in(&copy.ranges).partition(|page| kept.contains(page));
            let time = time.max(copy.announced_at);
            let freed = module::ranges_of(&init).into_iter();
            self.notes.extend(freed.map(|range| CodeNote::Freed { time, range }));
            (copy.ranges, copy.initialising) = (module::ranges_of(&core), None);
        }
    }

    fn note_freed(&mut self, owner: &Owner, freed_at: u64) {
        if let (Some(names), Owner::Module(_)) = (&mut self.names, owner) {
            names.on_module_free();
        }
        let is_freed = |program: &mut Program| {
            *owner == Owner::Program { address: program.range.start }
                && program.when.origin.time <= freed_at
        };
        self.missed.extend(self.awaited.extract_if(.., is_freed).map(|program| program.name));
        let is_freed = |copy: &mut Copied| copy.owner == *owner && copy.announced_at <= freed_at;
        for copy in self.copies.extract_if(.., is_freed) {
            let was_missed = freed_at < copy.read_at;
            let time = if was_missed { copy.announced_at } else { freed_at };
            for range in copy.ranges {
                match owner {
                    Owner::Module(_) => self.notes.push(CodeNote::Freed { time, range }),
                    // The kernel's own records tell its name and its end.
                    _ if was_missed => self.notes.push(CodeNote::Missed { time, range }),
                    Owner::Program { .. } => {}
                }
            }
            if was_missed {
                self.missed.insert(copy.name);
            }
        }
    }

    /// On perf's clock. Without one, it is later than any record.
    fn now(&self) -> u64 {
        self.clock.map_or(u64::MAX, |clock| clock.perf_time(read_tsc()))
    }
}

/// Whether a later program has taken some of the range.
fn is_replaced(range: &Range<u64>, later: &[(Trailer, News)]) -> bool {
    later.iter().any(|(_, news)| {
        matches!(news, News::Program { range: new, .. } if new.start < range.end && range.start < new.end)
    })
}
