//! A call's own instructions, run again without their data.

use super::flags::Test;
use super::machine::Machine;
use super::values::Value;
use crate::views::call::{Call, Item};
use crate::views::place::{instruction_at, instructions};
use iced_x86::{Instruction, Register};
use ptslice_decoder::{Branch, Class, Entry, Trace};

pub struct Replay<'a> {
    pub trace: &'a Trace,
    pub call: &'a Call,
    pub steps: Vec<Executed>,
    /// What the call may have returned.
    pub result: Value,
    /// The faults after which the code went on elsewhere: the step that follows, and the fault's node.
    pub fixups: Vec<(usize, usize)>,
}

pub struct Executed {
    pub instruction: Instruction,
    pub block: usize,
    /// What it looked at, if it reads the flags.
    pub test: Option<Box<Test>>,
}

impl<'a> Replay<'a> {
    pub fn new(trace: &'a Trace, call: &'a Call) -> Self {
        let mut replay =
            Self { trace, call, steps: Vec::new(), result: Value::default(), fixups: Vec::new() };
        let mut machine = Machine::new();
        for body in call
            .covered(&call.roots)
            .into_iter()
            .filter(|&node| call.nodes[node].class == Class::Own)
        {
            replay.run(&mut machine, body);
        }
        replay.result = machine.register(Register::RAX);
        replay
    }

    fn run(&mut self, machine: &mut Machine, node: usize) {
        let mut fault = None;
        for item in self.call.items(node) {
            let child = match item {
                Item::Block(at) => {
                    self.run_block(machine, at, fault.take());
                    continue;
                }
                Item::Child(child) => child,
            };
            let entered = &self.call.nodes[child];
            match (entered.entry, entered.class) {
                (Entry::Interrupt, Class::Fault) => fault = Some(child),
                // A handler puts every register back.
                (Entry::Interrupt, _) => {}
                (_, Class::Own) => {
                    self.fixups.extend(fault.take().map(|fault| (self.steps.len(), fault)));
                    self.run(machine, child);
                }
                _ => machine.skip_callee(),
            }
        }
    }

    fn run_block(&mut self, machine: &mut Machine, at: usize, fault: Option<usize>) {
        let block = &self.call.blocks[at].block;
        if let Some(fault) =
            fault.filter(|_| self.next_address().is_some_and(|next| next != block.address))
        {
            if let Some(address) = self.next_address() {
                machine.abort(self.steps.len(), &instruction_at(self.trace, block.view, address));
            }
            self.fixups.push((self.steps.len(), fault));
        }
        for instruction in instructions(self.trace, block) {
            let test = (instruction.rflags_read() != 0)
                .then(|| machine.test.clone().map(Box::new))
                .flatten();
            machine.run(self.steps.len(), &instruction);
            self.steps.push(Executed { instruction, block: at, test });
        }
    }

    /// Where the last step leads, if the code tells.
    fn next_address(&self) -> Option<u64> {
        let last = self.steps.last()?;
        let block = &self.call.blocks[last.block].block;
        match block.branch {
            Branch::Conditional if block.taken => Some(last.instruction.near_branch_target()),
            Branch::Jump | Branch::Call => Some(last.instruction.near_branch_target()),
            Branch::Conditional | Branch::None if !block.is_thunk => {
                Some(last.instruction.next_ip())
            }
            _ => None,
        }
    }

    /// The run of a function that a step belongs to.
    pub fn node(&self, step: usize) -> usize {
        self.call.blocks[self.steps[step].block].node
    }

    /// The steps of a function's run, without those of its callees and thunks.
    pub fn steps_of(&self, node: usize) -> impl DoubleEndedIterator<Item = usize> {
        let blocks = &self.call.nodes[node].blocks;
        let [first, end] =
            [blocks.start, blocks.end].map(|at| self.steps.partition_point(|step| step.block < at));
        (first..end).filter(move |&step| {
            self.node(step) == node && !self.call.blocks[self.steps[step].block].block.is_thunk
        })
    }
}
