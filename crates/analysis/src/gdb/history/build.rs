//! Filling a history from one replay.

use super::frames::{Frames, sp_of};
use super::memory::{MemoryHistory, Source};
use super::registers::RegisterHistory;
use super::{History, Moment, Place, Stretch};
use crate::gdb::debuggee::NARROW_IT;
use crate::values::{AccessKind, Event, Executed, Replay};
use ptslice_decoder::values::Record;
use ptslice_decoder::{Entry, Step};

const MAX_MEMORY_HISTORY: usize = 1 << 30;

struct Builder {
    history: History,
    /// The accesses and surroundings of the coming instruction. Their bytes follow each other.
    pending: Vec<Pending>,
    pending_bytes: Vec<u8>,
    is_in_thunk: bool,
    is_interrupted: bool,
    has_paused: bool,
}

struct Pending {
    source: Source,
    address: u64,
    length: usize,
}

impl History {
    /// Goes as far as the values do, which must be past the first instruction.
    pub fn of(mut replay: Replay<'_>) -> Self {
        let mut builder = Builder::new();
        let early_end = loop {
            match replay.advance_with(|record| builder.note(record)) {
                Ok(Some(Event::Step(step))) => builder.take_step(step),
                Ok(Some(Event::Instruction)) => builder.take_retired(&replay),
                Ok(Some(Event::Unfinished)) => drop(builder.take(&replay)),
                Ok(None) => break None,
                Err(missing) => break Some(missing.to_string()),
            }
            if builder.history.memory.size() > MAX_MEMORY_HISTORY {
                break Some(format!("its memory accesses fill the limit of 1 GiB; {NARROW_IT}"));
            }
        };
        Self { early_end, ..builder.history }
    }
}

impl Builder {
    fn new() -> Self {
        let history = History {
            instructions: Vec::new(),
            registers: RegisterHistory::default(),
            memory: MemoryHistory::default(),
            frames: Frames::default(),
            views: Vec::new(),
            stretches: Vec::new(),
            early_end: None,
        };
        Self {
            history,
            pending: Vec::new(),
            pending_bytes: Vec::new(),
            is_in_thunk: false,
            is_interrupted: false,
            has_paused: true,
        }
    }

    fn next_moment(&self) -> Moment {
        self.history.instructions.len() as Moment
    }

    fn note(&mut self, record: Record<'_>) {
        match record {
            Record::Access { kind, address, size, value } => {
                let source = if kind == AccessKind::Load { Source::Load } else { Source::Store };
                self.hold(source, address, &value.to_le_bytes()[..size.into()]);
            }
            Record::Surroundings { address, bytes } => {
                self.hold(Source::Surroundings, address, bytes);
            }
            // An interrupt's frame is on the stack before the handler begins.
            Record::Between => self.store_pending(self.next_moment().saturating_sub(1)),
            _ => {}
        }
    }

    fn hold(&mut self, source: Source, address: u64, bytes: &[u8]) {
        /// Only a `rep` has more. They are stored as they come, so that its length doesn't matter.
        const MAX_PENDING: usize = 1 << 10;
        if self.pending.len() == MAX_PENDING {
            self.store_pending(self.next_moment());
        }
        self.pending.push(Pending { source, address, length: bytes.len() });
        self.pending_bytes.extend_from_slice(bytes);
    }

    fn store_pending(&mut self, moment: Moment) {
        let mut rest = &self.pending_bytes[..];
        for Pending { source, address, length } in self.pending.drain(..) {
            self.history.memory.note(moment, source, address, &rest[..length]);
            rest = &rest[length..];
        }
        self.pending_bytes.clear();
    }

    fn take_step(&mut self, step: &Step) {
        match step {
            Step::Block(block) => self.is_in_thunk = block.is_thunk,
            Step::Enter { entry: Entry::Interrupt, .. } => self.is_interrupted = true,
            Step::Pause | Step::Gap(_) => self.has_paused = true,
            _ => {}
        }
    }

    fn take_retired(&mut self, replay: &Replay<'_>) {
        let moment = self.take(replay);
        let ends_interrupt = self.history.frames.follow(moment, replay.current());
        self.history.instructions[moment as usize].ends_interrupt = ends_interrupt;
    }

    fn take(&mut self, replay: &Replay<'_>) -> Moment {
        let moment = self.next_moment();
        self.store_pending(moment);
        let &Executed { ref instruction, ref before, class, view, cpu, .. } = replay.current();
        let history = &mut self.history;
        history.registers.note(moment, before);
        if history.views.last().is_none_or(|&(_, last)| last != view) {
            history.views.push((moment, view));
        }
        let has_paused = std::mem::take(&mut self.has_paused);
        match history.stretches.last_mut() {
            Some(stretch) if !has_paused => stretch.moments.end += 1,
            _ => {
                history.stretches.push(Stretch { moments: moment..moment + 1, cpu });
                history.frames.resume();
            }
        }
        let mut begins_interrupt = false;
        if std::mem::take(&mut self.is_interrupted) {
            // The CPU has pushed SS, RSP, RFLAGS, CS, RIP and maybe an error code, below a multiple of 16.
            let rip = sp_of(before) | 8;
            let word = |address| replay.memory().number(address, 8);
            if let Some((pc, sp)) = word(rip).zip(word(rip.wrapping_add(24))) {
                history.frames.interrupt(moment, pc, sp);
                begins_interrupt = true;
            }
        }
        history.instructions.push(Place {
            pc: instruction.ip(),
            frame: history.frames.top(),
            class,
            is_thunk: self.is_in_thunk,
            begins_interrupt,
            ends_interrupt: false,
        });
        moment
    }
}
