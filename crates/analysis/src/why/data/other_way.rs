//! What could have come of a value if one condition had turned out the other way.

use super::comparison::condition_met;
use super::tape::{Input, Kind, Tape, bytes_of};
use super::trail::{Source, Trail, flags_setter};
use crate::values::AccessKind;
use crate::why::walk::arithmetic::{condition_of, cut, opposite};
use crate::why::walk::cell::{Cell, Home};
use crate::why::walk::machine::{Data, Fact, Machine, Value};
use crate::why::walk::{Observer, Walk, is_sleep};
use iced_x86::{FlowControl, InstructionInfoFactory, Register};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;

/// How far back the stores to a function's stack are looked for, in its own steps.
const MAX_SPILL_AGE: usize = 2_000;

/// One value in one run of a function.
pub struct Watch<'t> {
    pub tape: &'t Tape<'t>,
    pub frame: usize,
    /// `None` if all that matters is whether the exit is reached.
    pub trail: Option<&'t Trail>,
    pub exit: Exit,
    /// For an error, it makes a difference if it is not delivered at all. For any other value, only
    /// another one in its place does.
    pub is_error: bool,
    /// Constants that steered the function later on.
    pub companions: Vec<Trail>,
    /// What the function returned, if it left an error in memory and its caller looked at both.
    pub result: Option<Trail>,
    /// Steps that ran later, by address. A way that gets to one with the same values changes nothing.
    pub later: FxHashMap<u64, usize>,
    /// Whether the constants that earlier callees returned hold on the other ways too.
    pub keeps_results: bool,
}

/// How the value leaves the function.
#[derive(Clone, Copy)]
pub enum Exit {
    /// It lies here at the return.
    Return(Cell),
    /// This step uses it, or makes the call that does.
    Use(usize),
}

/// The ends that the other way can come to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outcomes {
    /// It gets back to the way that was taken.
    pub rejoins: bool,
    pub same: bool,
    /// An error in the place of another error, or of a null result.
    pub other_error: bool,
    /// Likewise, but the error is a callee's.
    pub passed_error: bool,
    /// Anything else, such as success. The search ends with the first.
    pub different: bool,
    /// The search was given up.
    pub is_cut: bool,
}

/// Sorts the ends of the ways from one condition.
struct Judge<'w> {
    watch: &'w Watch<'w>,
    /// The conditional step.
    start: usize,
    outcomes: Outcomes,
}

impl Watch<'_> {
    pub fn trails(&self) -> impl Iterator<Item = &Trail> {
        self.trail.into_iter().chain(&self.companions).chain(&self.result)
    }

    /// `step` is a conditional jump or move of the frame.
    pub fn other_way(&self, step: usize) -> Outcomes {
        let tape = self.tape;
        let (instruction, view) = (tape.instruction(step), tape.steps[step].block.view);
        let copies = self.trails().flat_map(|trail| &trail.copies);
        let watched: Vec<_> = copies.filter_map(|copy| copy.cell.address()).collect();
        let mut machine = self.machine_at(step);
        machine.exposed = self.exposed();
        let is_met = match condition_met(tape, step) {
            Some(met) => {
                machine.assume(opposite(met));
                Some(met) != condition_of(instruction)
            }
            None => !tape.steps[step].block.taken,
        };
        let mut judge = Judge { watch: self, start: step, outcomes: Outcomes::default() };
        let is_whole =
            Walk::new(tape.trace, view, &watched, &mut judge).from(instruction, machine, is_met);
        Outcomes { is_cut: !is_whole, ..judge.outcomes }
    }

    /// Where the function put the value in a struct, to read it back later.
    fn exposed(&self) -> Option<u64> {
        let tape = self.tape;
        self.trail?.copies.iter().find_map(|copy| {
            let is_own = |step| step < tape.steps.len() && tape.frame_of(step) == self.frame;
            let store = copy.written.filter(|&store| is_own(store) && is_own(copy.read))?;
            let is_spill = matches!(
                tape.instruction(store).memory_base(),
                Register::RSP | Register::RBP | Register::None
            );
            copy.cell.address().filter(|_| !is_spill)
        })
    }

    /// The state before a conditional step, with what it tested as unknown.
    fn machine_at(&self, step: usize) -> Machine {
        let (tape, mut info) = (self.tape, InstructionInfoFactory::new());
        let is_plain = |between: usize| {
            tape.frame_of(between) == self.frame && tape.steps[between].kind == Kind::Retired
        };
        let setter = flags_setter(tape, step).filter(|&setter| (setter..step).all(is_plain));
        let first = setter.unwrap_or(step);
        let tested: Vec<Source> = (0..2)
            .filter_map(|operand| match tape.input(setter?, operand)? {
                Input::Cell(cell) => Some(Trail::of(tape, cell, first).source),
                Input::Immediate(_) => None,
            })
            .collect();
        let registers = std::array::from_fn(|number| {
            let cell = Cell { home: Home::Register { number, offset: 0 }, size: 8 };
            self.seed(&Trail::of(tape, cell, first), &tested)
        });
        let memory = self.remembered(first).into_iter().map(|(cell, value)| {
            (cell.start(), self.seed(&Trail::of_value(tape, cell, first, value), &tested))
        });
        let mut machine = Machine::new(registers, memory.collect());
        for between in first..step {
            let instruction = tape.instruction(between);
            if instruction.flow_control() == FlowControl::Next {
                machine.run(
                    &mut info,
                    instruction,
                    condition_met(tape, between) == condition_of(instruction),
                );
            }
        }
        machine
    }

    fn seed(&self, trail: &Trail, tested: &[Source]) -> Value {
        let is_watched = self.trails().any(|watched| watched.source == trail.source);
        let is_result = !trail.returned_by(self.tape).is_empty();
        let is_constant = matches!(trail.source, Source::Constant(_))
            && !tested.contains(&trail.source)
            && (self.keeps_results || !is_result);
        if is_watched || is_constant {
            return Value::Known(trail.value);
        }
        let fact = if is_result { Fact::Result } else { Fact::Nothing };
        Value::Data(Data {
            id: FxBuildHasher.hash_one(trail.source),
            hint: Some(trail.value),
            fact,
        })
    }

    /// The watched memory and the function's own stack, with their values before a step.
    fn remembered(&self, step: usize) -> Vec<(Cell, u64)> {
        let tape = self.tape;
        let watched = self.trails().filter_map(|trail| Some((trail.holder(step)?, trail.value)));
        let mut cells: Vec<_> = watched.filter(|(cell, _)| cell.address().is_some()).collect();
        for earlier in tape.own_steps(self.frame, step).rev().take(MAX_SPILL_AGE) {
            let Some(store) = tape.access(earlier, AccessKind::Store) else { continue };
            let cell = Cell::memory(store.address, store.size.min(8));
            if store.address >= tape.register(Register::RSP, step)
                && tape.is_on_stack(store.address, step)
                && cells.iter().all(|(other, _)| other.home != cell.home)
                && let Some(value) =
                    tape.last_store(cell, step).and_then(|(_, last)| bytes_of(last, cell))
            {
                cells.push((cell, value));
            }
        }
        cells
    }
}

impl Observer for Judge<'_> {
    fn arrives(&mut self, address: u64, machine: &Machine) -> bool {
        let watch = self.watch;
        let holds = |trail: &Trail, step| {
            trail.holder(step).is_none_or(|cell| is_same(trail, cell, machine))
        };
        if let Some(&step) = watch.later.get(&address)
            && watch.trails().all(|trail| holds(trail, step))
        {
            self.outcomes.rejoins = true;
            return true;
        }
        let Exit::Use(step) = watch.exit else { return false };
        if watch.tape.instruction(step).ip() != address {
            return false;
        }
        match watch.trail.and_then(|trail| Some((trail, trail.holder(step)?))) {
            Some((trail, cell)) => self.judge(trail, cell, machine),
            None => self.outcomes.rejoins = true,
        }
        true
    }

    fn returns(&mut self, machine: &Machine) {
        let watch = self.watch;
        let (Exit::Return(cell), Some(trail)) = (watch.exit, watch.trail) else {
            return self.undelivered();
        };
        let is_stored = trail.holder(self.start) == Some(cell);
        match &watch.result {
            Some(result) if is_stored && !is_same(result, result.last().cell, machine) => {
                self.outcomes.different = true;
            }
            _ => self.judge(trail, cell, machine),
        }
    }

    fn sleeps(&mut self) {
        let Watch { tape, frame, is_error, .. } = *self.watch;
        let slept_later = || {
            let later = tape.frames.iter().skip_while(|callee| callee.steps.start <= self.start);
            let mut later =
                later.take_while(|callee| callee.steps.start < tape.frames[frame].steps.end);
            later.any(|callee| callee.parent == Some(frame) && is_sleep(&callee.function.name))
        };
        self.outcomes.different |= is_error && !slept_later();
    }

    fn is_done(&self) -> bool {
        self.outcomes.different
    }
}

impl Judge<'_> {
    fn undelivered(&mut self) {
        if self.watch.is_error { self.outcomes.different = true } else { self.outcomes.same = true }
    }

    fn judge(&mut self, trail: &Trail, cell: Cell, machine: &Machine) {
        let is_bad = self.watch.is_error || trail.value == 0;
        match machine.cell(cell) {
            None => self.undelivered(),
            _ if is_same(trail, cell, machine) => self.outcomes.same = true,
            Some(value) if is_bad && value.is_failure(cell.size) => match value {
                Value::Known(_) => self.outcomes.other_error = true,
                Value::Data(_) => self.outcomes.passed_error = true,
            },
            Some(_) => self.outcomes.different = true,
        }
    }
}

fn is_same(trail: &Trail, cell: Cell, machine: &Machine) -> bool {
    // The upper half of an `int` means nothing.
    let cell = cell.low(trail.last().cell.size).low(if trail.value >> 31 == u64::MAX >> 31 {
        4
    } else {
        8
    });
    machine.cell(cell) == Some(Value::Known(cut(trail.value, cell.size)))
}
