//! Writes down a window's steps as the stack machine passes them.

use super::machine::{ExecutedBlock, Observer, StackMachine};
use super::stack::{Frame, FrameId, FrameKind, NO_FRAME, StateId};
use super::transitions::TransitionCache;
use crate::flow::run::Run;
use crate::model::{
    Block, Branch, Caching, Class, FoldedSteps, Position, Step, StepFolder, StepPool, View,
};
use ptslice_kernel::roles::Role;
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::rc::Rc;

/// Later windows then start on a new pool.
const MAX_POOL_BYTES: usize = 32 << 20;

/// Starts the recorders of one decoding.
pub(super) struct Recorders {
    shared: Rc<RefCell<Shared>>,
    only_own_branches: bool,
    caching: Caching,
}

struct Shared {
    pool: StepPool,
    /// The segment that each transition gave, so that it is walked only once. `None` if it gave no step.
    segments: FxHashMap<(u32, View), Option<u32>>,
    /// That of the cache whose transitions those are.
    generation: u64,
}

impl Recorders {
    pub fn new(only_own_branches: bool, caching: Caching) -> Self {
        let shared =
            Shared { pool: StepPool::new(), segments: FxHashMap::default(), generation: 0 };
        Self { shared: Rc::new(shared.into()), only_own_branches, caching }
    }

    pub fn start(&mut self) -> Box<StepRecorder> {
        let only_own_branches = self.only_own_branches;
        if self.caching == Caching::Off || self.shared.borrow().bytes() > MAX_POOL_BYTES {
            *self = Self::new(only_own_branches, self.caching);
        }
        let (folder, shared) = (StepFolder::default(), self.shared.clone());
        Box::new(StepRecorder { folder, shared, only_own_branches })
    }
}

impl Shared {
    fn bytes(&self) -> usize {
        self.pool.bytes() + self.segments.len() * size_of::<((u32, View), Option<u32>)>()
    }
}

pub(super) struct StepRecorder {
    folder: StepFolder,
    shared: Rc<RefCell<Shared>>,
    pub only_own_branches: bool,
}

impl StepRecorder {
    pub fn push(&mut self, step: Step) {
        self.folder.push(&mut self.shared.borrow_mut().pool, step);
    }

    pub fn locate(&mut self, position: impl FnOnce() -> Option<Position>) {
        self.folder.locate(position);
    }

    /// Adds the steps of the transition that was applied last: those of a run, from `skip` instructions
    /// into it to its end or its first effect.
    pub fn add_run(
        &mut self,
        transitions: &mut TransitionCache,
        state: StateId,
        run: Run,
        skip: u16,
    ) {
        let mut shared = self.shared.borrow_mut();
        if shared.generation != transitions.generation() {
            shared.generation = transitions.generation();
            shared.segments.clear();
        }
        self.folder.end_segment(&mut shared.pool);
        let key = (transitions.last(), transitions.machine.symbolizer.blocks.view());
        if let Some(known) = shared.segments.get(&key) {
            return known.iter().for_each(|&segment| self.folder.repeat_segment(segment));
        }
        drop(shared);
        let mut state = transitions.state(state);
        transitions.machine.walk(&mut state, run, skip, self);
        let Shared { pool, segments, .. } = &mut *self.shared.borrow_mut();
        segments.insert(key, self.folder.end_segment(pool));
    }

    pub fn finish(self) -> FoldedSteps {
        self.folder.finish(&mut self.shared.borrow_mut().pool)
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
