//! What each block does to a thread's stack, and so which class it has.

use super::context_tree::{ContextTree, NodeId};
use super::stack::{
    BodyStart, Frame, FrameId, FrameKind, Frames, NO_FRAME, PendingBranch, StackState,
};
use super::symbolizer::{FunctionId, SymbolInfo, Symbolizer};
use crate::flow::block::{BlockId, CodeBlock, Edge};
use crate::flow::run::{Replay, Run};
use crate::memo::Memo;
use crate::model::{Branch, Class, Classes, Entry};
use ptslice_kernel::roles::{Role, Roles};

/// How far down a return looks for its call, as after a `longjmp`.
const MAX_UNWIND: usize = 1024;
/// Deeper calls count for the function at this depth.
const MAX_DEPTH: u32 = 1 << 16;

/// Something that the caller must act on before the walk goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    BodyEntered,
    BodyLeft,
    /// The dispatcher has returned to the entry code.
    DispatchLeft,
    /// An interrupt's or exception's handler has returned.
    HandlerLeft,
    /// The CPU changes to another thread's stack.
    Switch,
    /// perf starts to write a sample.
    SampleWritten,
    /// An oops or a panic begins.
    Crash,
    /// Outside any window, a function starts at which one may open.
    Candidate,
}

/// Is told of everything that a walk passes.
pub(crate) trait Observer {
    fn block(&mut self, machine: &StackMachine, frame: &Frame, passed: &ExecutedBlock<'_>);
    /// The body started, or an indirect branch reached the target with this hash.
    fn decided(&mut self, _frame: &Frame, _hash: u64) {}
    fn called(&mut self, _frame: &Frame) {}
    fn stack_changed(&mut self, _machine: &StackMachine, _from: FrameId, _to: FrameId) {}
    /// May pass some blocks in the machine's place.
    fn take_shortcuts(&mut self, _: &mut StackMachine, _: &mut StackState, _: &mut Replay) {}
}

struct Unobserved;

impl Observer for Unobserved {
    fn block(&mut self, _: &StackMachine, _: &Frame, _: &ExecutedBlock<'_>) {}
}

pub(crate) struct ExecutedBlock<'a> {
    pub block: &'a CodeBlock,
    pub symbol: &'a SymbolInfo,
    pub taken: bool,
    /// The block's branch as the source has it: a retpoline's return is an indirect jump, and a
    /// thunk's other branches are none.
    pub meaning: Branch,
}

/// Where a walk stopped, and why.
#[derive(Clone, Copy)]
pub(crate) struct EffectPoint {
    pub effect: Effect,
    pub address: u64,
    /// How many instructions of the run lie behind.
    pub done: u16,
}

pub(crate) struct StackMachine {
    pub symbolizer: Symbolizer,
    pub frames: Frames,
    /// The answers of [`Self::plain_callee`], while the ids of frames and blocks hold.
    pub callees: Memo<(FrameId, BlockId), Option<FrameId>>,
    pub tree: ContextTree,
    pub included: Classes,
    /// The base name of the function that windows are cut at, if not at system calls.
    pub cut_function: Option<u64>,
}

impl StackMachine {
    /// Walks a run, from `skip` instructions into it to its end or to the first effect.
    pub fn walk(
        &mut self,
        state: &mut StackState,
        run: Run,
        skip: u16,
        observer: &mut impl Observer,
    ) -> Option<EffectPoint> {
        let mut replay = Replay::new(run);
        replay.edge = self.symbolizer.blocks.edge_to(run.start);
        loop {
            if run.instructions - replay.left >= skip {
                observer.take_shortcuts(self, state, &mut replay);
            }
            let (address, done) = (replay.address(), run.instructions - replay.left);
            if replay.left == 0 && done > 0 {
                self.symbolizer.blocks.end_walk(replay.edge);
                return None;
            }
            let located = self.symbolizer.along(replay.edge);
            if done >= skip {
                let from = state.frame;
                let effect = self.arrive(state, &located.symbol, address, observer);
                observer.stack_changed(self, from, state.frame);
                if let Some(effect) = effect {
                    return Some(EffectPoint { effect, address, done });
                }
            }
            let block = located.block.filter(|_| replay.left > 0)?;
            let block = &self.symbolizer.blocks.head(&block, replay.instructions_in(&block));
            let taken = replay.pass(block);
            if done >= skip {
                let symbol = &located.symbol;
                self.pass(
                    state,
                    ExecutedBlock { block, symbol, taken, meaning: block.branch },
                    observer,
                );
            }
        }
    }

    /// The frame of the function that a block calls directly, if the call does nothing but push it.
    #[inline]
    pub fn plain_callee(&mut self, top: FrameId, block: &CodeBlock) -> Option<FrameId> {
        if let Some(known) = self.callees.find(&(top, block.id)) {
            return *self.callees.value(known);
        }
        let symbol = self.symbolizer.along(Edge::from(block, true)).symbol;
        let call = self.call(top, block.end());
        let mut state = StackState { frame: call, pending: PendingBranch::Direct };
        let effect = self.arrive(&mut state, &symbol, block.target, &mut Unobserved);
        let Frame { parent, kind, .. } = self.frames[state.frame];
        let is_plain =
            effect.is_none() && parent == call && kind == FrameKind::Function(Entry::Call);
        let callee = is_plain.then_some(state.frame);
        self.callees.add((top, block.id), callee);
        callee
    }

    /// The frame that a return goes on in, if it ends the innermost call and has no effect.
    #[inline]
    pub fn plain_return(&self, top: FrameId, address: u64) -> Option<FrameId> {
        let mut open = self.frames.down_from(top).take(MAX_UNWIND);
        let (_, call) = open.find(|(_, frame)| !frame.is_function())?;
        let is_plain = call.kind == FrameKind::Call { returns_to: address }
            && call.in_body == self.frames[top].in_body;
        is_plain.then_some(call.parent)
    }

    fn pass(
        &mut self,
        state: &mut StackState,
        mut passed: ExecutedBlock<'_>,
        observer: &mut impl Observer,
    ) {
        if state.frame == NO_FRAME {
            state.pending = PendingBranch::Direct;
            return;
        }
        let (top, block, roles) = (self.frames[state.frame], passed.block, passed.symbol.roles);
        passed.meaning = match block.branch {
            Branch::Return if top.kind == FrameKind::Retpoline => Branch::IndirectJump,
            Branch::Call if !block.pushes() => Branch::None,
            Branch::Call if roles.has(Role::Preamble) => Branch::Call,
            Branch::Call | Branch::Jump | Branch::Conditional if roles.has(Role::Thunk) => {
                Branch::None
            }
            branch => branch,
        };
        observer.block(self, &top, &passed);
        state.pending = match passed.meaning {
            Branch::IndirectJump | Branch::IndirectCall => PendingBranch::Indirect,
            Branch::Return | Branch::FarReturn => PendingBranch::Return,
            Branch::InterruptReturn => PendingBranch::InterruptReturn { after: block.end() },
            _ => PendingBranch::Direct,
        };
        match (block.branch, passed.meaning) {
            (_, Branch::Call | Branch::IndirectCall | Branch::FarCall) => {
                state.frame = self.call(state.frame, block.end());
                if roles.has(Role::Trampoline) {
                    // The probed function may yet be among those that it calls.
                    let call = Frame { body_start: top.body_start, ..self.frames[state.frame] };
                    state.frame = self.frames.id(call);
                }
            }
            (Branch::Call, _) if roles.has(Role::Retpoline) => {
                state.frame = self.frames.id(self.frames.above(state.frame, FrameKind::Retpoline));
            }
            (Branch::Return, Branch::IndirectJump) => state.frame = top.parent,
            _ => {}
        }
    }

    pub fn call(&mut self, top: FrameId, returns_to: u64) -> FrameId {
        let mut frame = self.frames.above(top, FrameKind::Call { returns_to });
        if frame.body_start != BodyStart::Syscall {
            frame.body_start = BodyStart::None;
        }
        if frame.depth > MAX_DEPTH { top } else { self.frames.id(frame) }
    }

    /// Finishes the pending branch. After an effect it is called again with the same address.
    fn arrive(
        &mut self,
        state: &mut StackState,
        symbol: &SymbolInfo,
        address: u64,
        observer: &mut impl Observer,
    ) -> Option<Effect> {
        if state.pending == PendingBranch::Nothing {
            return None;
        } else if state.frame == NO_FRAME {
            state.pending = PendingBranch::Nothing;
            return if address == symbol.start {
                self.effect_outside_windows(symbol)
            } else {
                None
            };
        } else if let Some(effect) = self.unwind(state, symbol, address) {
            return Some(effect);
        }
        let pending = std::mem::replace(&mut state.pending, PendingBranch::Nothing);
        let was_in_body = self.frames[state.frame].in_body;
        let entered = self.enter(&mut state.frame, symbol, address, pending);
        let top = &self.frames[state.frame];
        let starts_body = top.in_body && !was_in_body;
        // A preamble tells which function was chosen; other thunks are shared.
        let is_chosen = !symbol.roles.has(Role::Thunk) || symbol.roles.has(Role::Preamble);
        if starts_body || pending == PendingBranch::Indirect && is_chosen {
            observer.decided(top, symbol.hash_address(address));
        }
        if entered
            && (top.kind != FrameKind::Function(Entry::Return) || starts_body && top.depth == 1)
        {
            observer.called(top);
        }
        match (was_in_body, top.in_body) {
            _ if entered && symbol.roles.has(Role::Crash) => Some(Effect::Crash),
            (false, true) => Some(Effect::BodyEntered),
            (true, false) => Some(Effect::BodyLeft),
            _ if entered && address == symbol.start => recorded_effect(symbol),
            _ => None,
        }
    }

    pub fn effect_outside_windows(&self, symbol: &SymbolInfo) -> Option<Effect> {
        let may_open_window = match self.cut_function {
            Some(function) => symbol.base_name == function,
            None => symbol.roles.has(Role::Body),
        };
        match recorded_effect(symbol) {
            None if may_open_window && !symbol.is_cold => Some(Effect::Candidate),
            effect => effect,
        }
    }

    /// Pops what a return leaves. Returns match by address, never by depth.
    fn unwind(
        &mut self,
        state: &mut StackState,
        symbol: &SymbolInfo,
        address: u64,
    ) -> Option<Effect> {
        let top = self.frames[state.frame];
        let must_match = match state.pending {
            PendingBranch::InterruptReturn { after } if after == address => return None,
            PendingBranch::InterruptReturn { .. } if top.in_handler => {
                return Some(Effect::HandlerLeft);
            }
            PendingBranch::Return | PendingBranch::InterruptReturn { .. } => true,
            // The function graph tracer returns by a jump.
            PendingBranch::Indirect if top.class == Class::Tracer && top.is_function() => false,
            PendingBranch::Reentry => false,
            _ => return None,
        };
        let call = FrameKind::Call { returns_to: address };
        let open = self.frames.down_from(state.frame).take_while(|(_, frame)| !frame.is_floor());
        if let Some((_, call)) = open.take(MAX_UNWIND).find(|(_, frame)| frame.kind == call) {
            *state = StackState { frame: call.parent, pending: PendingBranch::Direct };
        } else if must_match
            && symbol.roles.has(Role::Schedule)
            && let Some(schedule) = self.schedule_frame(state.frame)
        {
            // The thread's call of the switch was not traced, or a gap hid it.
            *state = StackState { frame: schedule, pending: PendingBranch::Direct };
        } else if must_match {
            let is_running =
                |frame: &Frame| frame.function == symbol.function && frame.is_function();
            let is_end = |(_, frame): &(_, &Frame)| !frame.is_function() || is_running(frame);
            let (id, frame) = self.frames.down_from(state.frame).find(is_end)?;
            let leaves_dispatch = top.class == Class::Dispatch && frame.kind == FrameKind::Root;
            *state = StackState { frame: id, pending: PendingBranch::StrayReturn };
            if leaves_dispatch && !symbol.roles.has(Role::Dispatch) {
                return Some(Effect::DispatchLeft);
            }
        }
        if top.in_body && !self.frames[state.frame].in_body { Some(Effect::BodyLeft) } else { None }
    }

    /// Makes the function at `symbol` the running one. Returns whether that took a new frame.
    fn enter(
        &mut self,
        top: &mut FrameId,
        symbol: &SymbolInfo,
        address: u64,
        pending: PendingBranch,
    ) -> bool {
        let current = self.frames[*top];
        let is_same = current.function == symbol.function
            || symbol.is_cold
                && self.symbolizer.base_name_of(current.function) == Some(symbol.base_name);
        let is_inner = is_same && (current.is_function() || address != symbol.start);
        if (is_inner || symbol.roles.has(Role::Thunk)) && !current.is_floor() {
            return false;
        }
        if pending != PendingBranch::StrayReturn
            && let Some(hooked) = self.hooked_frame(*top, symbol, address)
        {
            *top = hooked;
            return false;
        }
        let mut entry = entry_on(&current, pending, symbol, address);
        if symbol.roles.has(Role::AfterSwitchIn)
            && let Some((_, base)) =
                self.frames.down_from(*top).find(|(_, frame)| !frame.is_function())
            && base.kind == FrameKind::SwitchIn
        {
            (*top, entry) = (base.parent, Entry::Return);
        }
        // A jump back into a function that made a tail call goes on in its frame.
        let tail_callers = self.frames.down_from(*top).take_while(|(_, frame)| frame.is_function());
        if let Some((id, _)) = { tail_callers }.find(|(_, frame)| frame.function == symbol.function)
        {
            *top = id;
            return false;
        }
        let is_tracers =
            symbol.roles.has(Role::TriggerPath) || symbol.roles.class() == Some(Class::Tracer);
        if current.body_start == BodyStart::Anything
            && current.kind == FrameKind::Root
            && !is_tracers
        {
            let root =
                Frame::bottom(FrameKind::Root, Class::Own, BodyStart::Anything, current.node);
            *top = self.frames.id(root);
        }
        let frame = self.function_frame(*top, entry, symbol, address);
        *top = self.frames.id(frame);
        true
    }

    /// An fexit trampoline is called by a function's first instruction, and then calls the rest of
    /// that function. This finds the function's frame, in which the rest goes on.
    fn hooked_frame(&self, top: FrameId, symbol: &SymbolInfo, address: u64) -> Option<FrameId> {
        const MAX_FRAMES_BETWEEN: usize = 8;
        let call = &self.frames[top];
        if address == symbol.start
            || call.class != Class::Tracer
            || !matches!(call.kind, FrameKind::Call { .. })
        {
            return None;
        }
        let mut below = self.frames.down_from(top).take(MAX_FRAMES_BETWEEN);
        let (id, frame) =
            below.find(|(_, frame)| frame.is_function() && frame.class != Class::Tracer)?;
        (frame.function == symbol.function).then_some(id)
    }

    fn function_frame(
        &mut self,
        parent: FrameId,
        entry: Entry,
        symbol: &SymbolInfo,
        address: u64,
    ) -> Frame {
        let mut frame = self.frames.above(parent, FrameKind::Function(entry));
        frame.function = symbol.function;
        let is_body = match frame.body_start {
            BodyStart::Syscall => symbol.roles.has(Role::Body) && address == symbol.start,
            BodyStart::Function(base_name) => symbol.base_name == base_name,
            BodyStart::Anything | BodyStart::None => false,
        };
        // A trigger may lie in the loop over softirqs. What the user's triggers enclose is own work.
        let holds_trigger = frame.body_start == BodyStart::Anything
            && entry == Entry::Return
            && symbol.roles.has(Role::Softirq);
        if is_body {
            (frame.class, frame.body_start, frame.in_body) = (Class::Own, BodyStart::None, true);
            frame.in_entry = false;
        } else if !holds_trigger && let Some(class) = symbol.roles.class() {
            frame.class = class;
            frame.in_schedule |= class == Class::Sched;
            if frame.body_start == BodyStart::Syscall {
                frame.body_start = BodyStart::None;
            }
        } else if frame.body_start == BodyStart::Syscall && symbol.roles.has(Role::Dispatch) {
            frame.class = Class::Dispatch;
            frame.is_32_bit |= symbol.roles.has(Role::Dispatch32);
        } else if frame.in_entry
            && (frame.class == Class::Dispatch || symbol.roles.has(Role::EntryWork))
        {
            frame.class = Class::Entry;
        }
        frame.node = self.node_of(&frame, symbol.function);
        frame
    }

    /// The calling context of a function that runs on a frame, in that frame's class.
    #[inline]
    pub fn node_of(&mut self, frame: &Frame, function: FunctionId) -> NodeId {
        if self.included.contains(frame.class) {
            self.tree.child(frame.node, function, frame.class)
        } else {
            frame.node
        }
    }

    /// The frame of `__schedule`, if the thread is under it.
    pub fn schedule_frame(&self, top: FrameId) -> Option<FrameId> {
        let under = self.frames.down_from(top).take_while(|(_, frame)| frame.in_schedule);
        under.take(MAX_UNWIND).last().map(|(id, _)| id)
    }
}

/// Whether a direct call has no effect, and its callee's frame differs from `top` only in its function
/// and context.
#[inline]
pub(super) fn is_ordinary_call(top: &Frame, callee: &SymbolInfo, target: u64) -> bool {
    callee.roles == Roles::default()
        && target == callee.start
        && !top.in_entry
        && top.depth < MAX_DEPTH
}

/// How the function at `address` came to run on top of `below`.
fn entry_on(below: &Frame, pending: PendingBranch, symbol: &SymbolInfo, address: u64) -> Entry {
    match below.kind {
        _ if pending == PendingBranch::StrayReturn => Entry::Return,
        FrameKind::Function(_) => Entry::Tail,
        FrameKind::Handler => Entry::Interrupt,
        FrameKind::Root | FrameKind::SwitchIn if address != symbol.start => Entry::Return,
        _ => Entry::Call,
    }
}

/// The effect of a function that perf writes a record for, which ties the trace to that record's time.
fn recorded_effect(symbol: &SymbolInfo) -> Option<Effect> {
    if symbol.roles.has(Role::Switch) {
        Some(Effect::Switch)
    } else if symbol.roles.has(Role::WritesSample) {
        Some(Effect::SampleWritten)
    } else {
        None
    }
}
