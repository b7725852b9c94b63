//! Walks the ways through a function that were not taken, to see how they could have ended.

pub mod arithmetic;
pub mod cell;
pub mod machine;
#[cfg(test)]
mod tests;

use crate::code::instruction_at;
use arithmetic::{condition_of, opposite};
use iced_x86::{FlowControl, Instruction, InstructionInfoFactory};
use machine::Machine;
use ptslice_decoder::{Trace, View};
use rustc_hash::FxHashMap;

/// How many instructions one walk runs, and in how many states each.
const MAX_INSTRUCTIONS: usize = 30_000;
const MAX_STATES: usize = 8;

/// Is told where the ways lead.
pub trait Observer {
    /// A way has come to an instruction. Returns whether it ends there.
    fn arrives(&mut self, address: u64, machine: &Machine) -> bool;
    /// A way returns from the function.
    fn returns(&mut self, machine: &Machine);
    /// A way waits, and others may change anything meanwhile.
    fn sleeps(&mut self) {}
    /// Whether the other ways no longer matter.
    fn is_done(&self) -> bool;
}

pub struct Walk<'w> {
    trace: &'w Trace,
    view: View,
    /// The function's name without suffixes, which its cold part shares.
    family: Option<&'w str>,
    /// The memory that callees are taken to leave alone.
    watched: &'w [u64],
    observer: &'w mut dyn Observer,
    info: InstructionInfoFactory,
    todo: Vec<(u64, Machine)>,
    /// The digests of the machines that came to each address.
    states: FxHashMap<u64, Vec<u64>>,
}

impl<'w> Walk<'w> {
    pub fn new(
        trace: &'w Trace,
        view: View,
        watched: &'w [u64],
        observer: &'w mut dyn Observer,
    ) -> Self {
        let (info, todo, states) =
            (InstructionInfoFactory::new(), Vec::new(), FxHashMap::default());
        Self { trace, view, family: None, watched, observer, info, todo, states }
    }

    /// Runs `first`, whose condition `is_met` or not, and every way after it. Returns false if there
    /// were too many.
    pub fn from(mut self, first: &Instruction, machine: Machine, is_met: bool) -> bool {
        self.family = self.family_at(first.ip());
        self.advance(first, machine, is_met);
        for _ in 0..MAX_INSTRUCTIONS {
            let Some((address, mut machine)) = self.todo.pop() else { return true };
            if self.observer.is_done() {
                return true;
            }
            if !self.observer.arrives(address, &machine) && self.is_new(address, &mut machine) {
                self.fork(&instruction_at(self.trace, self.view, address), machine);
            }
        }
        false
    }

    fn is_new(&mut self, address: u64, machine: &mut Machine) -> bool {
        let states = self.states.entry(address).or_default();
        // Error paths meet at a function's end, and must not crowd out the one that succeeds.
        let digest = if states.len() < MAX_STATES {
            machine.digest()
        } else {
            machine.forget_counters();
            machine.failures_digest()
        };
        let is_new = !states.contains(&digest);
        if is_new {
            states.push(digest);
        }
        is_new
    }

    /// Runs an instruction both ways if its condition isn't known.
    fn fork(&mut self, instruction: &Instruction, machine: Machine) {
        let Some(condition) = condition_of(instruction) else {
            return self.advance(instruction, machine, false);
        };
        if let Some(is_met) = machine.meets(condition) {
            return self.advance(instruction, machine, is_met);
        }
        for (assumed, is_met) in [(condition, true), (opposite(condition), false)] {
            let mut machine = machine.clone();
            machine.assume(assumed);
            self.advance(instruction, machine, is_met);
        }
    }

    fn advance(&mut self, instruction: &Instruction, mut machine: Machine, is_met: bool) {
        let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
        match instruction.flow_control() {
            FlowControl::Return => self.observer.returns(&machine),
            FlowControl::ConditionalBranch if !is_met => self.todo.push((next, machine)),
            FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch => {
                self.jump(target, machine)
            }
            FlowControl::IndirectBranch => self.tail_call(machine),
            FlowControl::Call | FlowControl::IndirectCall => {
                let callee = self.family_at(target).unwrap_or_default();
                if never_returns(callee) || self.family_at(next) != self.family {
                    return;
                }
                if is_sleep(callee) {
                    self.observer.sleeps();
                }
                if !keeps_registers(callee) {
                    machine.call(self.watched);
                }
                self.todo.push((next, machine));
            }
            // A BUG or a WARN, which is no way that the code means to go.
            FlowControl::Exception | FlowControl::Interrupt => {}
            _ => {
                machine.run(&mut self.info, instruction, is_met);
                self.todo.push((next, machine));
            }
        }
    }

    fn jump(&mut self, target: u64, machine: Machine) {
        match self.family_at(target) {
            family if family == self.family => self.todo.push((target, machine)),
            Some(name) if name.ends_with("return_thunk") || keeps_registers(name) => {
                self.observer.returns(&machine)
            }
            _ => self.tail_call(machine),
        }
    }

    fn tail_call(&mut self, mut machine: Machine) {
        machine.call(self.watched);
        self.observer.returns(&machine);
    }

    fn family_at(&self, address: u64) -> Option<&'w str> {
        self.trace.symbol(self.view, address)?.name.split('.').next()
    }
}

/// A pack holds the code of only those functions that ran, so this goes by name.
fn never_returns(function: &str) -> bool {
    let known = ["__stack_chk_fail", "panic", "usercopy_abort", "do_exit", "make_task_dead"];
    known.contains(&function) || function.ends_with("fortify_panic")
}

pub fn is_sleep(function: &str) -> bool {
    let name = function.strip_prefix("io_").unwrap_or(function);
    name == "schedule"
        || name.starts_with("schedule_timeout")
        || name.starts_with("schedule_hrtimeout")
}

/// Inline assembly calls these in the middle of a function, which may have its result in RAX.
pub fn keeps_registers(function: &str) -> bool {
    function.contains("preempt_schedule") || function.starts_with("__raw_callee_save_")
}
