//! Where a value came from: back through its copies, to the step that made it.

use super::tape::{Input, Kind, Tape, bytes_of};
use crate::values::AccessKind;
use crate::why::walk::arithmetic::{Operator, cut, fixed_result, is_conditional_move};
use crate::why::walk::cell::{Cell, Home};
use iced_x86::{Mnemonic, OpKind, Register};

/// A value's copies, from the one that was used back to the first.
#[derive(Clone, Debug)]
pub struct Trail {
    pub value: u64,
    pub source: Source,
    /// Never empty.
    pub copies: Vec<Holding>,
}

/// A cell, while it held the value.
#[derive(Clone, Copy, Debug)]
pub struct Holding {
    pub cell: Cell,
    /// `None` if it was not written on the tape.
    pub written: Option<usize>,
    pub read: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// The step has it in its code.
    Constant(usize),
    Computed(usize),
    /// Code that the tape leaves out put it in a register.
    Hidden(usize),
    /// It lay in memory, and no step put it there.
    Memory(u64),
    /// It was in a register when the tape began.
    Start(usize),
}

/// What one step did to a cell.
enum Move {
    Copied(Cell),
    Constant,
    Computed,
}

impl Trail {
    /// Of what a cell held when a step began.
    pub fn of(tape: &Tape<'_>, cell: Cell, step: usize) -> Self {
        Self::of_value(tape, cell, step, tape.value(cell, step).unwrap_or_default())
    }

    /// For memory that the step doesn't read itself.
    pub fn of_value(tape: &Tape<'_>, mut cell: Cell, mut read: usize, value: u64) -> Self {
        let mut copies = Vec::new();
        loop {
            if let Some(mut pieces) = Self::of_user_pieces(tape, cell, read, value) {
                pieces.copies[0].cell = cell;
                copies.append(&mut pieces.copies);
                return Self { value, source: pieces.source, copies };
            }
            let Some((step, written)) = last_write(tape, cell, read, value) else {
                copies.push(Holding { cell, written: None, read });
                let source = match cell.home {
                    Home::Memory(address) => Source::Memory(address),
                    Home::Register { number, .. } => Source::Start(number),
                };
                return Self { value, source, copies };
            };
            let offset = cell.start().wrapping_sub(written.start());
            let source = match moved(tape, step, written, offset, cell.size) {
                _ if tape.steps[step].kind == Kind::Hidden => Source::Hidden(step),
                Move::Constant => Source::Constant(step),
                Move::Computed => Source::Computed(step),
                Move::Copied(from) => {
                    copies.push(Holding { cell, written: Some(step), read });
                    (cell, read) = (from, step);
                    continue;
                }
            };
            copies.push(Holding { cell, written: Some(step), read });
            return Self { value, source, copies };
        }
    }

    /// A short copy from a user goes byte by byte. Then the first byte stands for all.
    fn of_user_pieces(tape: &Tape<'_>, cell: Cell, read: usize, value: u64) -> Option<Self> {
        let (_, store) = tape.last_store(cell, read)?;
        if store.size >= cell.size {
            return None;
        }
        let last = Self::of_value(
            tape,
            cell.part(cell.size - 1, 1)?,
            read,
            value >> (8 * (cell.size - 1)),
        );
        let first = Self::of_value(tape, cell.low(1), read, value);
        match (first.source, last.source) {
            (Source::Memory(start), Source::Memory(end))
                if !is_kernel(start) && end == start + cell.size - 1 =>
            {
                Some(first)
            }
            _ => None,
        }
    }

    /// The copy that was used.
    pub fn last(&self) -> &Holding {
        &self.copies[0]
    }

    /// The copy that the others were made from.
    pub fn first(&self) -> &Holding {
        &self.copies[self.copies.len() - 1]
    }

    /// The step that made it, or else the first that read it.
    pub fn made(&self) -> usize {
        self.first().written.unwrap_or(self.first().read)
    }

    /// Its way as far as its first store, if it was made in a register.
    pub fn until_stored(&self) -> Option<Self> {
        let stored = self.copies.iter().rposition(|copy| copy.cell.address().is_some())?;
        let copies = self.copies[stored + 1..].to_vec();
        (!copies.is_empty()).then_some(Self { copies, ..*self })
    }

    /// Where it lay when a step began.
    pub fn holder(&self, step: usize) -> Option<Cell> {
        let later = self.copies.partition_point(|copy| copy.read >= step);
        let copy = self.copies[..later].last()?;
        copy.written.is_none_or(|written| written < step).then_some(copy.cell)
    }

    /// The functions that returned it, innermost first.
    pub fn returned_by(&self, tape: &Tape<'_>) -> Vec<usize> {
        let mut frames = Vec::new();
        for copy in self.copies.iter().rev().filter(|copy| copy.cell.is_in(Register::RAX)) {
            // A function that pops RAX only keeps it for its caller.
            if let Some(step) = copy.written
                && tape.instruction(step).mnemonic() != Mnemonic::Pop
            {
                let callers = tape.callers(tape.frame_of(step));
                frames.extend(callers.take_while(|&frame| tape.is_over(frame, copy.read)));
            }
        }
        frames
    }

    /// The faulting step, if this is the count of bytes that a copy from or to a user left undone.
    pub fn fault(&self, tape: &Tape<'_>) -> Option<usize> {
        let is_fixed_up = |&step: &usize| tape.steps[step].kind == Kind::FixedUp;
        if let Source::Hidden(step) | Source::Computed(step) = self.source
            && let Some(faulted) = (step.saturating_sub(1)..=step).find(is_fixed_up)
        {
            return Some(faulted);
        }
        let counts = self.copies.iter().filter(|copy| copy.cell.is_in(Register::RCX));
        counts.filter_map(|copy| (copy.written?..copy.read).rfind(is_fixed_up)).next()
    }
}

/// The last step to write a cell, and all that it wrote there. Memory that no longer holds what was
/// stored, or was put together by several stores, has no such step.
fn last_write(tape: &Tape<'_>, cell: Cell, before: usize, value: u64) -> Option<(usize, Cell)> {
    if let Home::Register { number, offset } = cell.home {
        let write = tape.writes_before(number, before).find(|write| {
            let start = u64::from(write.offset);
            start < offset + cell.size && offset < start + u64::from(write.size)
        })?;
        let home = Home::Register { number, offset: write.offset.into() };
        return Some((write.step(), Cell { home, size: write.size.into() }));
    }
    let (step, store) = tape.last_store(cell, before)?;
    let offset = cell.start().wrapping_sub(store.address);
    let covers = offset < store.size && offset + cell.size <= store.size;
    let agrees = match bytes_of(store, cell) {
        Some(stored) => stored == cut(value, cell.size),
        None => !tape.accesses(before.min(tape.steps.len() - 1)).iter().any(|load| load.is_foreign),
    };
    (covers && agrees).then(|| (step, Cell::memory(store.address, store.size)))
}

/// What a step did to `size` bytes at `offset` in the cell that it wrote.
fn moved(tape: &Tape<'_>, step: usize, written: Cell, offset: u64, size: u64) -> Move {
    let instruction = tape.instruction(step);
    if offset >= written.size {
        // It wrote a high byte, in the middle of what is asked for.
        return Move::Computed;
    }
    let is_first_operand = match instruction.op0_kind() {
        OpKind::Register => {
            instruction.op0_register().is_gpr() && written.is_in(instruction.op0_register())
        }
        _ => written.address().is_some(),
    };
    let loaded = || {
        let load = tape.access(step, AccessKind::Load)?;
        Some(Input::Cell(Cell::memory(load.address, load.size)))
    };
    let input = match instruction.mnemonic() {
        _ if fixed_result(instruction).is_some() => return Move::Constant,
        Mnemonic::Mov | Mnemonic::Movzx | Mnemonic::Movsx | Mnemonic::Movsxd | Mnemonic::Movnti => {
            tape.input(step, 1)
        }
        Mnemonic::Cdqe => Some(Input::Cell(Cell::register(Register::EAX))),
        Mnemonic::Cwde => Some(Input::Cell(Cell::register(Register::AX))),
        Mnemonic::Lea if instruction.is_ip_rel_memory_operand() => return Move::Constant,
        Mnemonic::Push if written.address().is_some() => tape.input(step, 0),
        Mnemonic::Pop if is_first_operand => loaded(),
        Mnemonic::Leave if written.is_in(Register::RBP) => loaded(),
        Mnemonic::Xchg => tape.input(step, is_first_operand.into()),
        Mnemonic::Xadd if !is_first_operand => tape.input(step, 0),
        Mnemonic::Cmpxchg => exchanged(tape, step, written),
        Mnemonic::Movsb | Mnemonic::Movsw | Mnemonic::Movsd | Mnemonic::Movsq
            if is_first_operand =>
        {
            loaded()
        }
        Mnemonic::Stosb | Mnemonic::Stosw | Mnemonic::Stosd | Mnemonic::Stosq
            if is_first_operand =>
        {
            let filler = Cell::register(instruction.op1_register());
            return filler.part(offset % filler.size, size).map_or(Move::Computed, Move::Copied);
        }
        _ if is_conditional_move(instruction) => tape.input(step, has_moved(tape, step).into()),
        _ => None,
    };
    match input {
        Some(Input::Immediate(_)) => Move::Constant,
        Some(Input::Cell(from)) => from.part(offset, size).map_or(Move::Computed, Move::Copied),
        None => Move::Computed,
    }
}

/// What `cmpxchg` put in memory or in the accumulator.
fn exchanged(tape: &Tape<'_>, step: usize, written: Cell) -> Option<Input> {
    let Input::Cell(target) = tape.input(step, 0)? else { return None };
    let expected = Cell::register(Register::RAX).low(target.size);
    let is_equal = tape.value(target, step) == tape.value(expected, step);
    match (is_equal, written.is_in(Register::RAX)) {
        (true, true) => Some(Input::Cell(expected)),
        (true, false) => tape.input(step, 1),
        (false, _) => Some(Input::Cell(target)),
    }
}

/// Whether a conditional move took its source.
pub fn has_moved(tape: &Tape<'_>, step: usize) -> bool {
    let instruction = tape.instruction(step);
    let (before, after) = (
        tape.register(instruction.op0_register(), step),
        tape.register(instruction.op0_register(), step + 1),
    );
    if before != after || input_value(tape, step, 1) != Some(after) {
        return before != after;
    }
    // Both were equal, so only the flags can tell.
    let by_flags = || {
        let setter = flags_setter(tape, step)?;
        let Some(Input::Cell(left)) = tape.input(setter, 0) else { return None };
        let operator = Operator::of(tape.instruction(setter).mnemonic());
        let (size, left, right) =
            (left.size, tape.value(left, setter)?, input_value(tape, setter, 1)?);
        operator.meets(instruction.condition_code(), left, right, size)
    };
    by_flags().unwrap_or(false)
}

pub fn input_value(tape: &Tape<'_>, step: usize, operand: u32) -> Option<u64> {
    match tape.input(step, operand)? {
        Input::Immediate(value) => Some(value),
        Input::Cell(cell) => tape.value(cell, step),
    }
}

/// The step that set the flags which a step reads.
pub fn flags_setter(tape: &Tape<'_>, step: usize) -> Option<usize> {
    let read = tape.instruction(step).rflags_read();
    (0..step).rev().find(|&earlier| {
        tape.steps[earlier].kind == Kind::Retired
            && tape.instruction(earlier).rflags_modified() & read != 0
    })
}

pub fn is_kernel(address: u64) -> bool {
    address >> 63 == 1
}
