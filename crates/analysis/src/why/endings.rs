//! How a function could have ended if one of its conditions had turned out the other way.

use super::replay::Replay;
use super::taken_way::{Chance, holds};
use super::walk::arithmetic::{condition_of, opposite};
use super::walk::cell::Cell;
use super::walk::machine::{Machine, Value};
use super::walk::{Observer, Walk};
use iced_x86::Register;

/// How a function handed its errno on.
#[derive(Clone, Copy)]
pub enum Exit {
    Returned,
    /// It left it in memory, and returned this constant to say so.
    Stored {
        address: u64,
        result: Option<u64>,
    },
}

/// The best that can come of a way, from the caller's point of view.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    SameError,
    OtherError,
    /// A callee's result other than 0, which is mostly an error; or there are too many ways to try.
    Unknown,
    Success,
}

/// Walks on from the conditional steps of one function.
pub struct Endings<'a> {
    pub replay: &'a Replay<'a>,
    pub errno: u32,
    pub exit: Exit,
    /// The step that made the errno, or the call that led to it. An earlier way that gets there changes nothing.
    pub made: usize,
    pub spills: &'a [u64],
}

impl Endings<'_> {
    /// Of the way on from a step, if its condition `is_met` or not.
    pub fn best(&self, step: usize, machine: &Machine, is_met: bool) -> Ending {
        self.walk(step, machine, is_met, None).best
    }

    pub fn of_other_way(&self, chance: &Chance) -> Ending {
        self.best(chance.step, &chance.machine, !chance.was_met)
    }

    /// The states in which a chance's other way comes to the instruction of a later step.
    pub fn arrivals(&self, chance: &Chance, later: usize) -> Vec<Machine> {
        let goal = Some(self.address_of(later));
        self.walk(chance.step, &chance.machine, !chance.was_met, goal).arrivals
    }

    /// Whether a step's condition is met in some state, if that is known.
    pub fn meets(&self, step: usize, machine: &Machine) -> Option<bool> {
        machine.meets(condition_of(&self.replay.steps[step].instruction)?)
    }

    fn walk(&self, step: usize, machine: &Machine, is_met: bool, goal: Option<u64>) -> Judge<'_> {
        let (executed, mut machine) = (&self.replay.steps[step], machine.clone());
        if let Some(condition) = condition_of(&executed.instruction) {
            machine.assume(if is_met { condition } else { opposite(condition) });
        }
        // A way that makes the errno again is a second try, and comes to no step of the first.
        let can_rejoin = step < self.made || goal.is_some();
        let rejoins_at = can_rejoin.then(|| self.address_of(self.made));
        let mut judge = Judge {
            endings: self,
            rejoins_at,
            goal,
            best: Ending::SameError,
            arrivals: Vec::new(),
        };
        let walk = Walk::new(self.replay.trace, executed.block.view, self.spills, &mut judge);
        if !walk.from(&executed.instruction, machine, is_met) {
            judge.best = judge.best.max(Ending::Unknown);
        }
        judge
    }

    fn address_of(&self, step: usize) -> u64 {
        self.replay.steps[step].instruction.ip()
    }

    fn at_return(&self, machine: &Machine) -> Ending {
        let cell = match self.exit {
            Exit::Returned => Cell::register(Register::EAX),
            Exit::Stored { result: Some(result), .. } if result_of(machine) != Some(result) => {
                return Ending::Success;
            }
            Exit::Stored { address, .. } => Cell::memory(address, 4),
        };
        match machine.cell(cell) {
            _ if holds(machine, cell, self.errno) => Ending::SameError,
            Some(value @ Value::Known(_)) if value.is_failure(4) => Ending::OtherError,
            Some(value) if value.is_failure(4) => Ending::Unknown,
            _ => Ending::Success,
        }
    }
}

/// The constant in the low byte of a function's result, which is all that a `bool` sets.
pub fn result_of(machine: &Machine) -> Option<u64> {
    match machine.cell(Cell::register(Register::AL))? {
        Value::Known(value) => Some(value),
        Value::Data(_) => None,
    }
}

struct Judge<'a> {
    endings: &'a Endings<'a>,
    rejoins_at: Option<u64>,
    goal: Option<u64>,
    best: Ending,
    arrivals: Vec<Machine>,
}

impl Observer for Judge<'_> {
    fn arrives(&mut self, address: u64, machine: &Machine) -> bool {
        if Some(address) == self.goal {
            self.arrivals.push(machine.clone());
        }
        [self.goal, self.rejoins_at].contains(&Some(address))
    }

    fn returns(&mut self, machine: &Machine) {
        self.best = self.best.max(self.endings.at_return(machine));
    }

    fn is_done(&self) -> bool {
        self.goal.is_none() && self.best == Ending::Success
    }
}
