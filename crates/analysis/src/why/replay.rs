//! A call's own instructions, run again without their data.
//!
//! Of a very long call only a part is run: its end, and the beginning of each function that was still
//! open there. If the result comes from a callee that was passed over, that callee's end is added.

use super::flags::Test;
use super::machine::Machine;
use super::values::Value;
use crate::call::{Call, Invocation, Item};
use crate::code::{instruction_at, instructions_of};
use iced_x86::{Instruction, Register};
use ptslice_decoder::{Block, Branch, Class, Entry, Trace};
use std::ops::Range;

/// A call of up to this many own instructions is run whole. That takes about 100 bytes for each.
const WHOLE: u64 = 500_000;
/// How many instructions are run before each point of interest in a longer call.
const TAIL: u64 = 100_000;
/// How many of its first instructions a function runs if it began before that.
const HEAD: u64 = 5_000;
const MAX_TAILS: usize = 4;

pub struct Replay<'a> {
    pub trace: &'a Trace,
    pub steps: Vec<Executed<'a>>,
    /// In the order in which they were entered.
    pub frames: Vec<Frame<'a>>,
    /// What the call may have returned.
    pub result: Value,
    pub fixups: Vec<Fixup>,
    /// Whether any own instruction was passed over.
    pub is_partial: bool,
    /// The positions that are run in full.
    spans: Vec<Range<u64>>,
    skipped: Vec<SkippedCallee>,
}

pub struct Executed<'a> {
    pub instruction: Instruction,
    pub block: &'a Block,
    pub frame: usize,
    /// What it looked at, if it reads the flags or computes an errno.
    pub test: Option<Box<Test>>,
}

/// An invocation that was run.
pub struct Frame<'a> {
    pub invocation: Invocation<'a>,
    pub parent: Option<usize>,
    /// The parent's step that called it or jumped to it.
    pub call_step: Option<usize>,
    /// Its own and its callees'.
    pub steps: Range<usize>,
}

/// A fault after which the code went on elsewhere.
#[derive(Clone, Copy)]
pub struct Fixup {
    /// The step that follows it.
    pub step: usize,
    /// The function that faulted.
    pub frame: usize,
}

struct SkippedCallee {
    /// The step before it, which counts as the one that made its result.
    step: usize,
    end: u64,
}

/// The state of one function while it is run.
#[derive(Default)]
struct Progress {
    last_step: Option<usize>,
    has_faulted: bool,
    /// The instructions that it ran outside the spans.
    head: u64,
    /// While its items are passed over, how far they move the stack pointer.
    passed_over: Option<i64>,
}

impl<'a> Replay<'a> {
    pub fn new(trace: &'a Trace, call: &'a Call) -> Self {
        let mut bodies = call.bodies();
        bodies.retain(|body| body.class == Class::Own);
        let end = bodies.last().map_or(0, |body| body.end());
        let is_short = bodies.iter().map(|body| body.own).sum::<u64>() <= WHOLE;
        let tail = |end: u64| end.saturating_sub(TAIL)..end;
        let mut spans = Vec::new();
        spans.push(if is_short { 0..end } else { tail(end) });
        loop {
            let replay = Self::over(trace, &bodies, spans.clone());
            let made_the_result = |callee: &&SkippedCallee| {
                replay.result.iter().any(|guess| guess.made == callee.step)
            };
            match replay.skipped.iter().rfind(made_the_result) {
                Some(callee) if spans.len() < MAX_TAILS => spans.push(tail(callee.end)),
                _ => return replay,
            }
        }
    }

    fn over(trace: &'a Trace, bodies: &[Invocation<'a>], spans: Vec<Range<u64>>) -> Self {
        let mut replay = Self {
            trace,
            steps: Vec::new(),
            frames: Vec::new(),
            result: Value::default(),
            fixups: Vec::new(),
            is_partial: false,
            spans,
            skipped: Vec::new(),
        };
        let mut machine = Machine::new();
        for &invocation in bodies {
            let body = Frame { invocation, parent: None, call_step: None, steps: 0..0 };
            replay.run(&mut machine, body);
        }
        replay.result = machine.register(Register::RAX);
        replay
    }

    fn run(&mut self, machine: &mut Machine, frame: Frame<'a>) {
        let (id, invocation) = (self.frames.len(), frame.invocation);
        self.frames.push(Frame { steps: self.steps.len()..self.steps.len(), ..frame });
        let mut progress = Progress::default();
        for item in invocation.items() {
            let is_in_span = self.is_in_span(item);
            self.is_partial |= !is_in_span;
            if !is_in_span && progress.head > HEAD {
                *progress.passed_over.get_or_insert(0) += stack_movement(item);
                continue;
            }
            if let Some(movement) = progress.passed_over {
                machine.pass_over(movement);
                progress = Progress { head: progress.head, ..Progress::default() };
            }
            match item {
                Item::Block(block, _) => {
                    self.run_block(machine, id, block, &mut progress);
                    if !is_in_span {
                        progress.head += u64::from(block.instructions);
                    }
                }
                Item::Child(child) if child.is_fault() => progress.has_faulted = true,
                // A handler puts every register back.
                Item::Child(child) if child.entry == Entry::Interrupt => {}
                Item::Child(child) if child.class != Class::Own => machine.skip_callee(),
                Item::Child(child) if !is_in_span => {
                    let step = self.steps.len().saturating_sub(1);
                    self.skipped.push(SkippedCallee { step, end: child.end() });
                    machine.skip_callee();
                }
                Item::Child(invocation) => {
                    if std::mem::take(&mut progress.has_faulted) {
                        self.fixups.push(Fixup { step: self.steps.len(), frame: id });
                    }
                    let call_step = progress.last_step;
                    self.run(
                        machine,
                        Frame { invocation, parent: Some(id), call_step, steps: 0..0 },
                    );
                }
            }
        }
        self.frames[id].steps.end = self.steps.len();
    }

    fn is_in_span(&self, item: Item<'_>) -> bool {
        let (start, end) = match item {
            Item::Block(block, start) => (start, start + u64::from(block.instructions)),
            Item::Child(child) => (child.start(), child.end()),
        };
        self.spans.iter().any(|span| start <= span.end && end >= span.start)
    }

    fn run_block(
        &mut self,
        machine: &mut Machine,
        frame: usize,
        block: &'a Block,
        progress: &mut Progress,
    ) {
        if std::mem::take(&mut progress.has_faulted)
            && let Some(faulted) = self.next_address()
            && faulted != block.address
        {
            machine.abort(self.steps.len(), &instruction_at(self.trace, block.view, faulted));
            self.fixups.push(Fixup { step: self.steps.len(), frame });
        }
        for instruction in instructions_of(self.trace, block) {
            let reads_flags = instruction.rflags_read() != 0;
            let mut test = if reads_flags { machine.test.clone().map(Box::new) } else { None };
            if !block.is_thunk {
                progress.last_step = Some(self.steps.len());
            }
            machine.run(self.steps.len(), &instruction);
            if !reads_flags && machine.has_computed_errno(&instruction) {
                test = machine.test.clone().map(Box::new);
            }
            self.steps.push(Executed { instruction, block, frame, test });
        }
    }

    /// Where the last step leads, if the code tells.
    fn next_address(&self) -> Option<u64> {
        let Executed { instruction, block, .. } = self.steps.last()?;
        match block.branch {
            Branch::Conditional if block.taken => Some(instruction.near_branch_target()),
            Branch::Jump | Branch::Call => Some(instruction.near_branch_target()),
            Branch::Conditional | Branch::None if !block.is_thunk => Some(instruction.next_ip()),
            _ => None,
        }
    }

    pub fn frame_of(&self, step: usize) -> usize {
        self.steps[step].frame
    }

    /// A frame and its callers, innermost first.
    pub fn callers(&self, frame: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(frame), |&frame| self.frames[frame].parent)
    }

    /// The conditional jumps up to a step, in its function and then in the callers, the latest first.
    pub fn branches_up_to(&self, step: usize) -> impl Iterator<Item = &'a Block> {
        let call_of = |&step: &usize| self.frames[self.frame_of(step)].call_step;
        let earlier = |last| self.steps_of(self.frame_of(last)).rev().filter(move |&it| it <= last);
        let steps = std::iter::successors(Some(step), call_of).flat_map(earlier);
        let executed = steps.map(|step| &self.steps[step]);
        executed.filter(|it| it.instruction.is_jcc_short_or_near()).map(|it| it.block)
    }

    /// The steps of a frame, without those of its callees and thunks.
    pub fn steps_of(&self, frame: usize) -> impl DoubleEndedIterator<Item = usize> {
        let is_its_own =
            move |&step: &usize| self.frame_of(step) == frame && !self.steps[step].block.is_thunk;
        self.frames[frame].steps.clone().filter(is_its_own)
    }
}

/// Inside a function's loops, only its calls and their returns move the stack pointer.
fn stack_movement(item: Item<'_>) -> i64 {
    match item {
        Item::Block(block, _) if matches!(block.branch, Branch::Call | Branch::IndirectCall) => -8,
        Item::Child(child) if child.entry != Entry::Interrupt => 8,
        _ => 0,
    }
}
