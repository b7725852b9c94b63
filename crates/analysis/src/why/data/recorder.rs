//! Puts the events of a replay on a tape.

use super::tape::{Frame, Kind, Ran, Tape, Write};
use crate::values::{AccessKind, Executed, Memory};
use crate::why::walk::cell::{Cell, Home, outputs};
use iced_x86::{Instruction, InstructionInfoFactory};
use ptslice_decoder::{Block, Class, Entry, Function, Step, Trace, View};
use ptslice_kernel::roles::{Role, Roles, without_suffixes};
use rustc_hash::FxHashMap;

pub struct Recorder<'a> {
    tape: Tape<'a>,
    /// The replay's index of the first instruction to keep.
    start: u64,
    /// A function to keep wherever it runs.
    focus: Option<&'a str>,
    stack: Vec<Open<'a>>,
    /// How many of the open functions handle an interrupt or a fault.
    handlers: usize,
    /// The latest block that is kept.
    block: Option<&'a Block>,
    /// As the last step left them.
    registers: [u64; 16],
    known: FxHashMap<(View, u64), u32>,
    /// For each of the tape's instructions, the registers that it may change.
    outputs: Vec<Vec<Cell>>,
    info: InstructionInfoFactory,
}

/// A function that is running.
struct Open<'a> {
    function: &'a Function,
    entry: Entry,
    class: Class,
    is_kept: bool,
    /// It gets one with its first step on the tape.
    frame: Option<usize>,
    last_block: Option<&'a Block>,
    last_step: Option<usize>,
}

impl<'a> Recorder<'a> {
    pub fn new(trace: &'a Trace, start: u64, focus: Option<&'a str>) -> Self {
        let tape = Tape {
            trace,
            steps: Vec::new(),
            frames: Vec::new(),
            user_registers: None,
            is_cut: false,
            instructions: Vec::new(),
            accesses: Vec::new(),
            first_registers: [0; 16],
            writes: Default::default(),
            stores: FxHashMap::default(),
            long_stores: Vec::new(),
        };
        Self {
            tape,
            start,
            focus,
            stack: Vec::new(),
            handlers: 0,
            block: None,
            registers: [0; 16],
            known: FxHashMap::default(),
            outputs: Vec::new(),
            info: InstructionInfoFactory::new(),
        }
    }

    /// `first_argument` is what RDI holds now.
    pub fn step(&mut self, step: &'a Step, first_argument: u64) {
        match step {
            Step::Enter { function, entry, class, .. } => {
                self.handlers += usize::from(*entry == Entry::Interrupt);
                let is_kept = self.keeps(function, *entry, *class);
                if is_kept
                    && self.tape.user_registers.is_none()
                    && Roles::of(&[&function.name]).has(Role::Body)
                {
                    self.tape.user_registers = Some(first_argument);
                }
                let (entry, frame, last_block, last_step) = (*entry, None, None, None);
                self.stack.push(Open {
                    function,
                    entry,
                    class: *class,
                    is_kept,
                    frame,
                    last_block,
                    last_step,
                });
            }
            Step::Leave => self.leave(),
            Step::Block(block) => {
                if let Some(open) = self.stack.last_mut().filter(|open| open.is_kept) {
                    self.block = Some(block);
                    if !block.is_thunk {
                        open.last_block = Some(block);
                    }
                }
            }
            _ => {}
        }
    }

    /// Whether the running function goes on the tape.
    pub fn is_keeping(&self) -> bool {
        self.stack.last().is_some_and(|open| open.is_kept)
    }

    fn keeps(&self, function: &Function, entry: Entry, class: Class) -> bool {
        let caller = self.stack.last().filter(|_| entry != Entry::Interrupt);
        // A softirq that the call runs itself is kept: it answers a packet on the loopback.
        self.handlers == 0 && matches!(class, Class::Own | Class::Irq)
            || caller.is_some_and(|caller| caller.is_kept && caller.class == class)
            || self.focus.is_some_and(|name| is_named(function, name))
    }

    fn leave(&mut self) {
        let Some(open) = self.stack.pop() else { return };
        self.handlers -= usize::from(open.entry == Entry::Interrupt);
        if let Some(frame) = open.frame {
            self.tape.frames[frame].steps.end = self.tape.steps.len();
            self.tape.frames[frame].has_returned = true;
        }
    }

    pub fn instruction(&mut self, executed: &Executed, memory: &Memory, kind: Kind) {
        let (Some(open), Some(block)) = (self.stack.last(), self.block) else { return };
        if !open.is_kept {
            return;
        }
        if executed.index < self.start {
            self.tape.is_cut = true;
            return;
        }
        let instruction = self.intern(executed);
        self.note_fixup(&executed.instruction);
        if self.tape.steps.is_empty() {
            self.registers = executed.before.general;
            self.tape.first_registers = self.registers;
        }
        let frame = self.open_frames() as u32;
        let first_access = self.tape.accesses.len() as u32;
        let word = match executed.accesses[..] {
            [load] if load.kind == AccessKind::Load => memory.number(load.address & !7, 8),
            _ => None,
        };
        let ran = |kind| Ran {
            kind,
            block,
            index: executed.index,
            word,
            frame,
            instruction,
            first_access,
        };
        if executed.before.general != self.registers {
            self.write_registers(&executed.before.general, None);
            self.tape.steps.push(ran(Kind::Hidden));
        }
        let step = self.tape.steps.len();
        let outputs = if kind == Kind::Retired { Some(instruction) } else { None };
        self.write_registers(&executed.after.general, outputs);
        self.note_accesses(executed);
        self.tape.steps.push(ran(kind));
        if let Some(open) = self.stack.last_mut().filter(|_| !block.is_thunk) {
            open.last_step = Some(step);
        }
    }

    /// A fault was fixed up if the code neither tries again nor goes on, as it does after a `WARN`.
    fn note_fixup(&mut self, next: &Instruction) {
        let Some(last) = self.tape.steps.last_mut() else { return };
        let faulted = &self.tape.instructions[last.instruction as usize];
        let is_warning = faulted.flow_control() == iced_x86::FlowControl::Exception;
        if last.kind == Kind::Unfinished && next.ip() != faulted.ip() && !is_warning {
            last.kind = Kind::FixedUp;
        }
    }

    /// Gives a frame to each running function that lacks one, and returns the innermost.
    fn open_frames(&mut self) -> usize {
        if let Some(frame) = self.stack.last().and_then(|open| open.frame) {
            return frame;
        }
        let (frames, now) = (&mut self.tape.frames, self.tape.steps.len());
        let (mut parent, mut site, mut call) = (None, None, None);
        for open in self.stack.iter_mut().filter(|open| open.is_kept) {
            if open.frame.is_none() {
                let function = open.function;
                open.frame = Some(frames.len());
                let (steps, has_returned) = (now..now, false);
                frames.push(Frame { function, parent, site, call, steps, has_returned });
            }
            (parent, site, call) = (open.frame, open.last_block, open.last_step);
        }
        parent.unwrap_or_default()
    }

    fn intern(&mut self, executed: &Executed) -> u32 {
        let instruction = &executed.instruction;
        *self.known.entry((executed.view, instruction.ip())).or_insert_with(|| {
            self.outputs.push(outputs(&mut self.info, instruction));
            self.tape.instructions.push(*instruction);
            self.tape.instructions.len() as u32 - 1
        })
    }

    /// Notes what an instruction wrote even if that changed nothing, and every other change.
    fn write_registers(&mut self, after: &[u64; 16], instruction: Option<u32>) {
        let step = self.tape.steps.len() as u32;
        for cell in instruction.map_or(&[][..], |instruction| &self.outputs[instruction as usize]) {
            if let Home::Register { number, offset } = cell.home {
                let (offset, size, value) = (offset as u8, cell.size as u8, after[number]);
                self.tape.writes[number].push(Write { step, offset, size, value });
                self.registers[number] = value;
            }
        }
        for (number, &value) in after.iter().enumerate() {
            if value != self.registers[number] {
                self.tape.writes[number].push(Write { step, offset: 0, size: 8, value });
            }
        }
        self.registers = *after;
    }

    fn note_accesses(&mut self, executed: &Executed) {
        let step = self.tape.steps.len() as u32;
        self.tape.accesses.extend(&executed.accesses);
        for store in executed.accesses.iter().filter(|access| access.kind == AccessKind::Store) {
            if store.size > 8 {
                self.tape.long_stores.push(step);
                continue;
            }
            let last = store.address.saturating_add(store.size.saturating_sub(1));
            for word in store.address / 8..=last / 8 {
                self.tape.stores.entry(word).or_default().push(step);
            }
        }
    }

    pub fn finish(mut self) -> Tape<'a> {
        for frame in self.stack.iter().filter_map(|open| open.frame) {
            self.tape.frames[frame].steps.end = self.tape.steps.len();
        }
        self.tape
    }
}

/// A clone such as `foo.isra.0` answers to `foo` too.
pub fn is_named(function: &Function, name: &str) -> bool {
    function.name == name || without_suffixes(&function.name) == name
}
