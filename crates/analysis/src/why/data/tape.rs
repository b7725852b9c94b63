//! A stretch of a window with its values, kept so that it can be read backwards.
//!
//! A *step* is an index into it. It leaves out interrupts, fault handlers, the scheduler and the
//! tracer; what they change in a register is one hidden step.

use crate::values::{Access, AccessKind};
use crate::why::walk::arithmetic::cut;
use crate::why::walk::cell::{Cell, Home, number_of};
use iced_x86::{Instruction, OpKind, Register};
use ptslice_decoder::{Block, Function, Trace};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// No kernel stack is larger.
const STACK_SIZE: u64 = 32 << 10;

pub struct Tape<'a> {
    pub trace: &'a Trace,
    pub steps: Vec<Ran<'a>>,
    /// In the order in which they were entered.
    pub frames: Vec<Frame<'a>>,
    /// Where the system call's `pt_regs` lie.
    pub user_registers: Option<u64>,
    /// Whether the call began before the first step.
    pub is_cut: bool,
    pub(super) instructions: Vec<Instruction>,
    pub(super) accesses: Vec<Access>,
    pub(super) first_registers: [u64; 16],
    /// For each register, in order.
    pub(super) writes: [Vec<Write>; 16],
    /// For each aligned 8 bytes, the steps that stored to them, in order.
    pub(super) stores: FxHashMap<u64, Vec<u32>>,
    /// The steps that stored more than 8 bytes at once.
    pub(super) long_stores: Vec<u32>,
}

pub struct Ran<'a> {
    pub kind: Kind,
    pub block: &'a Block,
    /// As the replay counts.
    pub index: u64,
    /// The aligned 8 bytes around what it loaded, as they were before it ran.
    pub word: Option<u64>,
    pub(super) frame: u32,
    pub(super) instruction: u32,
    pub(super) first_access: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Retired,
    /// It was interrupted, and ran again later or never.
    Unfinished,
    /// It faulted, and the exception table sent the code elsewhere.
    FixedUp,
    /// Code that is left out changed registers.
    Hidden,
}

/// One run of a function.
pub struct Frame<'a> {
    pub function: &'a Function,
    pub parent: Option<usize>,
    /// The parent's block that led here.
    pub site: Option<&'a Block>,
    /// The parent's step that led here, if it is on the tape.
    pub call: Option<usize>,
    /// Its own and its callees'.
    pub steps: Range<usize>,
    /// Whether its return is on the tape.
    pub has_returned: bool,
}

/// A change to a register.
#[derive(Clone, Copy)]
pub struct Write {
    pub(super) step: u32,
    /// The bytes that it set.
    pub offset: u8,
    pub size: u8,
    /// The whole register after it.
    pub(super) value: u64,
}

impl Write {
    pub fn step(&self) -> usize {
        self.step as usize
    }
}

/// What an instruction read.
#[derive(Clone, Copy)]
pub enum Input {
    Immediate(u64),
    Cell(Cell),
}

impl<'a> Tape<'a> {
    pub fn instruction(&self, step: usize) -> &Instruction {
        &self.instructions[self.steps[step].instruction as usize]
    }

    pub fn frame_of(&self, step: usize) -> usize {
        self.steps[step].frame as usize
    }

    /// A frame and its callers, innermost first.
    pub fn callers(&self, frame: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(frame), |&frame| self.frames[frame].parent)
    }

    /// Whether a frame had returned when a step began.
    pub fn is_over(&self, frame: usize, step: usize) -> bool {
        self.frames[frame].has_returned && self.frames[frame].steps.end <= step
    }

    /// The frame's own step that is `step`, or that made the call in which it ran.
    pub fn step_in(&self, frame: usize, step: usize) -> Option<usize> {
        let inner = self.steps.get(step)?.frame as usize;
        if inner == frame {
            return Some(step);
        }
        let child = self.callers(inner).find(|&child| self.frames[child].parent == Some(frame))?;
        self.frames[child].call
    }

    /// Those of a frame's steps before `end` that aren't its callees' or a thunk's.
    pub fn own_steps(&self, frame: usize, end: usize) -> impl DoubleEndedIterator<Item = usize> {
        let all = &self.frames[frame].steps;
        (all.start..end.min(all.end)).filter(move |&step| {
            let ran = &self.steps[step];
            ran.frame as usize == frame && !ran.block.is_thunk && ran.kind != Kind::Hidden
        })
    }

    /// The conditional jumps up to a step, in its function and then in the callers, the latest first.
    pub fn branches_up_to(&self, step: usize) -> impl Iterator<Item = &'a Block> {
        let call_of = |&step: &usize| self.frames[self.frame_of(step)].call;
        let earlier = |last: usize| self.own_steps(self.frame_of(last), last + 1).rev();
        let steps = std::iter::successors(Some(step), call_of).flat_map(earlier);
        let jumps = steps.filter(|&step| self.instruction(step).is_jcc_short_or_near());
        jumps.map(|step| self.steps[step].block)
    }

    /// How often a conditional jump ran in its frame, if it went the other way each time before.
    pub fn rounds_ended_by(&self, step: usize) -> Option<u64> {
        let ran = &self.steps[step];
        let is_same = |&earlier: &usize| self.steps[earlier].instruction == ran.instruction;
        let mut rounds = 1;
        for earlier in self.own_steps(self.frame_of(step), step).filter(is_same) {
            if self.steps[earlier].block.taken == ran.block.taken {
                return None;
            }
            rounds += 1;
        }
        let is_jump = self.instruction(step).is_jcc_short_or_near();
        (is_jump && rounds > 2).then_some(rounds)
    }

    pub fn accesses(&self, step: usize) -> &[Access] {
        let end =
            self.steps.get(step + 1).map_or(self.accesses.len(), |next| next.first_access as usize);
        &self.accesses[self.steps[step].first_access as usize..end]
    }

    pub fn access(&self, step: usize, kind: AccessKind) -> Option<&Access> {
        self.accesses(step).iter().find(|access| access.kind == kind)
    }

    /// The changes to a register before a step, the latest first.
    pub fn writes_before(&self, number: usize, step: usize) -> impl Iterator<Item = &Write> {
        let writes = &self.writes[number];
        writes[..writes.partition_point(|write| write.step() < step)].iter().rev()
    }

    /// What a general register held when a step began.
    pub fn register(&self, register: Register, step: usize) -> u64 {
        self.value(Cell::register(register), step).unwrap_or_default()
    }

    /// What a cell held when a step began. Memory is known if the step read it.
    pub fn value(&self, cell: Cell, step: usize) -> Option<u64> {
        match cell.home {
            Home::Register { number, offset } => {
                let write = self.writes_before(number, step).next();
                let whole = write.map_or(self.first_registers[number], |write| write.value);
                Some(cut(whole >> (8 * offset), cell.size))
            }
            Home::Memory(_) => self.loaded(cell, step),
        }
    }

    fn loaded(&self, cell: Cell, step: usize) -> Option<u64> {
        self.steps.get(step)?;
        let mut loads = self.accesses(step).iter().filter(|access| access.kind == AccessKind::Load);
        loads.find_map(|load| bytes_of(load, cell))
    }

    /// The last store before a step to any of a cell's bytes.
    pub fn last_store(&self, cell: Cell, step: usize) -> Option<(usize, &Access)> {
        let address = cell.address()?;
        let words = [address / 8, address.wrapping_add(cell.size - 1) / 8];
        let lists =
            words.iter().filter_map(|word| self.stores.get(word)).chain([&self.long_stores]);
        let latest = lists.filter_map(|steps| {
            let earlier = &steps[..steps.partition_point(|&other| (other as usize) < step)];
            earlier.iter().rev().find_map(|&other| {
                let mut accesses = self.accesses(other as usize).iter();
                let store = accesses
                    .find(|access| access.kind == AccessKind::Store && overlaps(access, cell))?;
                Some((other as usize, store))
            })
        });
        latest.max_by_key(|&(step, _)| step)
    }

    /// One of the operands that a step's instruction names.
    pub fn input(&self, step: usize, operand: u32) -> Option<Input> {
        let instruction = self.instruction(step);
        if operand >= instruction.op_count() {
            return None;
        }
        if let Ok(value) = instruction.try_immediate(operand) {
            return Some(Input::Immediate(value));
        }
        if instruction.op_kind(operand) == OpKind::Register {
            let register = instruction.op_register(operand);
            return register.is_gpr().then(|| Input::Cell(Cell::register(register)));
        }
        let load = self.access(step, AccessKind::Load)?;
        Some(Input::Cell(Cell::memory(load.address, load.size.min(8))))
    }

    /// Whether an address lay in the stack that a step ran on.
    pub fn is_on_stack(&self, address: u64, step: usize) -> bool {
        let pointer = self.writes_before(number_of(Register::RSP), step).next();
        let pointer =
            pointer.map_or(self.first_registers[number_of(Register::RSP)], |write| write.value);
        address.abs_diff(pointer) < STACK_SIZE / 2
    }
}

/// A cell's part of what was loaded or stored, if the access tells all of it.
pub fn bytes_of(access: &Access, cell: Cell) -> Option<u64> {
    let offset = cell.address()?.wrapping_sub(access.address);
    let is_inside = offset < 8 && offset + cell.size <= access.size.min(8);
    is_inside.then(|| cut(access.value >> (8 * offset), cell.size))
}

fn overlaps(access: &Access, cell: Cell) -> bool {
    cell.start().wrapping_sub(access.address) < access.size
        || access.address.wrapping_sub(cell.start()) < cell.size
}
