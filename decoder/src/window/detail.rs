//! Writes down a window's steps as the stack machine passes them.

use super::machine::{ExecutedBlock, Observer, StackMachine};
use super::stack::{Frame, FrameId, FrameKind, NO_FRAME, StateId};
use super::transitions::TransitionCache;
use crate::flow::run::Run;
use crate::model::{Block, Branch, Class, FoldedSteps, Position, Step, StepFolder, View};
use ptslice_kernel::roles::Role;
use rustc_hash::FxHashMap;

#[derive(Default)]
pub(super) struct StepRecorder {
    folder: StepFolder,
    /// The segment that each run gave, so that it is walked only once. `None` if it gave no step.
    segments: FxHashMap<RunInState, Option<u32>>,
    /// That of the cache when the states in those keys got their ids.
    generation: u64,
    pub only_own_branches: bool,
}

#[derive(PartialEq, Eq, Hash)]
struct RunInState {
    run: Run,
    skip: u16,
    state: StateId,
    view: View,
}

impl StepRecorder {
    pub fn new(only_own_branches: bool) -> Box<Self> {
        Box::new(Self { only_own_branches, ..Self::default() })
    }

    pub fn push(&mut self, step: Step) {
        self.folder.push(step);
    }

    pub fn locate(&mut self, position: impl FnOnce() -> Option<Position>) {
        self.folder.locate(position);
    }

    /// Adds the steps of a run, from `skip` instructions into it to its end or its first effect.
    pub fn add_run(
        &mut self,
        transitions: &mut TransitionCache,
        state: StateId,
        run: Run,
        skip: u16,
    ) {
        if self.generation != transitions.generation() {
            self.generation = transitions.generation();
            self.segments.clear();
        }
        self.folder.end_segment();
        let key =
            RunInState { run, skip, state, view: transitions.machine.symbolizer.blocks.view() };
        match self.segments.get(&key) {
            Some(&Some(segment)) => self.folder.repeat_segment(segment),
            Some(None) => {}
            None => {
                let mut state = transitions.state(state);
                transitions.machine.walk(&mut state, run, skip, self);
                self.segments.insert(key, self.folder.end_segment());
            }
        }
    }

    pub fn finish(self) -> FoldedSteps {
        self.folder.finish()
    }
}

impl Observer for StepRecorder {
    fn block(&mut self, machine: &StackMachine, frame: &Frame, passed: &ExecutedBlock<'_>) {
        let ExecutedBlock { block, symbol, taken, meaning } = passed;
        let is_thunk = symbol.roles.has(Role::Thunk);
        if self.only_own_branches
            && (frame.class != Class::Own || is_thunk || *meaning == Branch::None)
        {
            return;
        }
        self.push(Step::Block(Block {
            address: block.address,
            last: machine.symbolizer.blocks.last_address(block),
            instructions: block.instructions,
            bytes: block.bytes,
            branch: *meaning,
            taken: *taken,
            class: frame.class,
            symbol: machine.symbolizer.functions[symbol.function as usize].clone(),
            symbol_start: symbol.start,
            is_thunk,
            view: machine.symbolizer.blocks.view(),
        }));
    }

    fn stack_changed(&mut self, machine: &StackMachine, mut from: FrameId, mut to: FrameId) {
        if self.only_own_branches {
            return;
        }
        let depth = |id| if id == NO_FRAME { None } else { Some(machine.frames[id].depth) };
        let mut entered = Vec::new();
        while from != to {
            if depth(from) >= depth(to) {
                let left = &machine.frames[from];
                if left.is_function() {
                    self.push(Step::Leave);
                }
                from = left.parent;
            } else {
                entered.push(&machine.frames[to]);
                to = machine.frames[to].parent;
            }
        }
        for frame in entered.into_iter().rev() {
            if let FrameKind::Function(entry) = frame.kind {
                let function = machine.symbolizer.functions[frame.function as usize].clone();
                self.push(Step::Enter { function, entry, class: frame.class });
            }
        }
    }
}
