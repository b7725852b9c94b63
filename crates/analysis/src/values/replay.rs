//! Walking a window's steps and the log of values side by side.

use super::executed::{Access, Executed, Registers};
use super::memory::Memory;
use crate::code::instructions_of;
use iced_x86::Instruction;
use ptslice_decoder::values::{AccessKind, Cursor, Log, Missing, Record};
use ptslice_decoder::{
    Block, Cause, Class, Entry, FoldedSteps, Position, Step, Trace, View, Window,
};
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::iter::Peekable;
use std::sync::Arc;

/// XSAVE makes a few hundred. More means that the log is broken.
const MAX_ACCESSES: usize = 1 << 12;

#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// Each of the window's steps but the times. A block comes before its instructions. After a pause
    /// or a gap, the registers may have changed with no instruction.
    Step(&'a Step),
    /// An instruction retired: see [`Replay::current`].
    Instruction,
    /// An instruction began and did not retire: it faulted, or an interrupt came in the middle of a
    /// `rep`. [`Replay::current`] has it, without the access that faulted. If it is retried, it comes
    /// again. It is in no block, unless the kernel crashed there: then it is the window's last.
    Unfinished,
}

/// One window, forwards, in bounded memory.
pub struct Replay<'a> {
    trace: &'a Trace,
    log: &'a Log,
    steps: Peekable<Box<dyn Iterator<Item = &'a Step> + Send + 'a>>,
    /// From that of the current stretch on. A pause or a gap ends a stretch.
    positions: &'a [Option<Position>],
    cursor: Option<Cursor<'a>>,
    decoded: FxHashMap<BlockKey, Arc<[Instruction]>>,
    block: Arc<[Instruction]>,
    done_in_block: usize,
    retired: u64,
    /// The index of the window's last instruction, if it ends in a crash.
    crash_index: Option<u64>,
    has_failed: bool,
    current: Executed,
    registers: Registers,
    memory: Memory,
}

#[derive(PartialEq, Eq, Hash)]
struct BlockKey {
    address: u64,
    instructions: u8,
    view: View,
}

/// How the log ends an instruction.
#[derive(Clone, Copy)]
struct Ending {
    address: u64,
    is_retired: bool,
}

impl<'a> Replay<'a> {
    pub(super) fn new(
        trace: &'a Trace,
        log: &'a Log,
        window: &Window,
        steps: &'a FoldedSteps,
    ) -> Self {
        // Only the times are made on the way.
        let stored = steps.iter().filter_map(|step| match step {
            Cow::Borrowed(step) => Some(step),
            Cow::Owned(_) => None,
        });
        let stored: Box<dyn Iterator<Item = _> + Send> = Box::new(stored);
        let has_crashed = window.problems.iter().any(|problem| problem.cause == Cause::Crash);
        Self {
            trace,
            log,
            steps: stored.peekable(),
            positions: steps.positions(),
            cursor: None,
            decoded: FxHashMap::default(),
            block: Arc::default(),
            done_in_block: 0,
            retired: 0,
            crash_index: if has_crashed { window.instructions.total.checked_sub(1) } else { None },
            has_failed: false,
            current: Executed {
                index: 0,
                instruction: Instruction::default(),
                class: Class::Tracer,
                view: View::default(),
                cpu: 0,
                time: 0,
                before: Registers::default(),
                after: Registers::default(),
                accesses: Vec::new(),
            },
            registers: Registers::default(),
            memory: Memory::default(),
        }
    }

    /// The next event, or `None` at the window's end. After an error the replay is over, and what came
    /// before it is right.
    pub fn advance(&mut self) -> Result<Option<Event<'a>>, Missing> {
        self.advance_with(|_| ())
    }

    /// As [`Self::advance`], and `observe` gets each record of the log that goes into the event.
    pub fn advance_with(
        &mut self,
        observe: impl FnMut(Record<'_>),
    ) -> Result<Option<Event<'a>>, Missing> {
        if self.has_failed {
            return Ok(None);
        }
        let event = match self.block.get(self.done_in_block) {
            Some(&instruction) => self.next_instruction(instruction, observe),
            None => self.next_step(observe),
        };
        self.has_failed = event.is_err();
        event
    }

    /// The instruction of the latest event that had one.
    pub fn current(&self) -> &Executed {
        &self.current
    }

    /// After the latest instruction. Where a function is entered they hold its arguments, and where it
    /// is left its result.
    pub fn registers(&self) -> &Registers {
        &self.registers
    }

    /// What is known after the latest instruction.
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    fn next_step(&mut self, observe: impl FnMut(Record<'_>)) -> Result<Option<Event<'a>>, Missing> {
        let Some(&step) = self.steps.peek() else { return Ok(None) };
        match step {
            Step::Block(block) => {
                self.seek()?;
                self.begin_block(block)?;
            }
            Step::Enter { entry, .. } if self.position().is_some() => {
                self.seek()?;
                if *entry == Entry::Interrupt && !self.peek()?.is_retired {
                    return self.unfinished(observe).map(Some);
                }
            }
            Step::Pause | Step::Gap(_) => {
                (self.positions, self.cursor) = (self.positions.get(1..).unwrap_or_default(), None);
            }
            _ => {}
        }
        Ok(self.steps.next().map(Event::Step))
    }

    fn position(&self) -> Option<Position> {
        *self.positions.first()?
    }

    fn seek(&mut self) -> Result<(), Missing> {
        if self.cursor.is_none() {
            let cause = "after a gap in the trace, its values can't be joined to it";
            let position = self.position().ok_or_else(|| Missing::Cut(cause.into()))?;
            let cursor = self.cursor.insert(self.log.seek(position)?);
            self.registers = Registers::of(cursor.state());
        }
        Ok(())
    }

    fn begin_block(&mut self, block: &Block) -> Result<(), Missing> {
        let &Block { address, instructions, view, class, .. } = block;
        let decoded = self.decoded.entry(BlockKey { address, instructions, view });
        self.block = decoded.or_insert_with(|| instructions_of(self.trace, block).into()).clone();
        (self.done_in_block, self.current.class, self.current.view) = (0, class, view);
        if self.block.len() == usize::from(instructions) { Ok(()) } else { Err(mismatch(address)) }
    }

    fn next_instruction(
        &mut self,
        instruction: Instruction,
        observe: impl FnMut(Record<'_>),
    ) -> Result<Option<Event<'a>>, Missing> {
        if self.crash_index == Some(self.retired) {
            let Ending { address, is_retired } = self.peek()?;
            if address != instruction.ip() {
                // It could not even be fetched.
                self.done_in_block += 1;
                return self.next_step(observe);
            } else if !is_retired {
                self.done_in_block += 1;
                return self.unfinished(observe).map(Some);
            }
        }
        let Ending { address, is_retired } = self.run(instruction, observe)?;
        if address != instruction.ip() || !is_retired {
            return Err(mismatch(instruction.ip()));
        }
        (self.done_in_block, self.retired) = (self.done_in_block + 1, self.retired + 1);
        Ok(Some(Event::Instruction))
    }

    fn unfinished(&mut self, observe: impl FnMut(Record<'_>)) -> Result<Event<'a>, Missing> {
        let address = self.peek()?.address;
        self.run(crate::code::instruction_at(self.trace, self.current.view, address), observe)?;
        Ok(Event::Unfinished)
    }

    fn peek(&self) -> Result<Ending, Missing> {
        let mut cursor = self.cursor.clone().expect("the stretch was sought");
        loop {
            if let Record::Instruction { address, is_retired } = cursor.read()? {
                return Ok(Ending { address, is_retired });
            }
        }
    }

    /// Applies the log's records up to the end of its next instruction.
    fn run(
        &mut self,
        instruction: Instruction,
        mut observe: impl FnMut(Record<'_>),
    ) -> Result<Ending, Missing> {
        let Self { current, memory, registers, .. } = self;
        let cursor = self.cursor.as_mut().expect("the stretch was sought");
        let repeats = instruction.is_string_instruction();
        current.accesses.clear();
        let ending = loop {
            let record = cursor.read()?;
            observe(record);
            match record {
                Record::Instruction { address, is_retired } => {
                    break Ending { address, is_retired };
                }
                Record::Access { kind, address, size, value } => {
                    let differs = memory.note_access(address, &value.to_le_bytes()[..size.into()]);
                    let is_foreign = differs && kind == AccessKind::Load;
                    let access = Access { kind, address, size: size.into(), value, is_foreign };
                    if !(repeats && current.accesses.iter_mut().any(|range| range.absorb(access))) {
                        current.accesses.push(access);
                    }
                    if current.accesses.len() > MAX_ACCESSES {
                        return Err(mismatch(instruction.ip()));
                    }
                }
                Record::Surroundings { address, bytes } => memory.note_surroundings(address, bytes),
                Record::Between => {
                    *registers = Registers::of(cursor.state());
                    current.accesses.clear();
                }
                Record::Anchor { .. } | Record::Other => {}
            }
        };
        current.before = std::mem::replace(registers, Registers::of(cursor.state()));
        (current.after, current.instruction) = (*registers, instruction);
        (current.index, current.cpu) = (self.retired, cursor.cpu());
        current.time = current.time.max(cursor.state().tsc);
        Ok(ending)
    }
}

fn mismatch(address: u64) -> Missing {
    Missing::damaged(&format!("does not fit the trace at {address:#x}"))
}
