//! What each block does to a thread's stack, and so which class it has.

use super::sites::{Place, Site, Sites};
use super::stack::{Entry, Frame, FrameId, Frames, Goal, Kind, NO_FRAME, Pending, State};
use super::{Class, Classes};
use crate::flow::block::{Block, Branch};
use crate::flow::run::{Replay, Run};
use crate::profile::Tree;
use ptslice_kernel::roles::Role;

/// How far down a return looks for its call, as after a `longjmp`.
const MAX_UNWIND: usize = 1024;
/// Deeper calls count for the function at this depth.
const MAX_DEPTH: u32 = 1 << 16;

/// Something that the caller must act on before the walk goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    BodyEntered,
    BodyLeft,
    DispatchLeft,
    HandlerLeft,
    Switch,
    SampleWritten,
    /// Outside any window, a function starts that one could be cut at.
    Candidate,
}

/// Is told what a walk passes.
pub(crate) trait Sink {
    fn block(&mut self, machine: &Machine, frame: &Frame, passed: &Passed<'_>);
    /// The flow reached a place that no conditional jump chose.
    fn landed(&mut self, _frame: &Frame, _mark: u64) {}
    fn called(&mut self, _frame: &Frame) {}
    fn moved(&mut self, _machine: &Machine, _from: FrameId, _to: FrameId) {}
}

pub(crate) struct Passed<'a> {
    pub block: &'a Block,
    pub place: &'a Place,
    pub taken: bool,
    /// The block's branch as the source has it: a retpoline's return is an indirect jump, and a
    /// thunk's other branches are none.
    pub meaning: Branch,
}

#[derive(Clone, Copy)]
pub(crate) struct Stop {
    pub effect: Effect,
    pub address: u64,
    /// How many instructions of the run lie behind.
    pub done: u16,
}

pub(crate) struct Machine {
    pub sites: Sites,
    pub frames: Frames,
    pub tree: Tree,
    pub included: Classes,
    /// The family of the function that windows are cut at, if not at system calls.
    pub cut_function: Option<u64>,
}

impl Machine {
    /// Walks a run, from `skip` instructions into it to its end or to the first effect.
    pub fn walk(
        &mut self,
        state: &mut State,
        run: Run,
        skip: u16,
        sink: &mut impl Sink,
    ) -> Option<Stop> {
        let mut replay = Replay::new(run);
        let mut site = self.sites.at(run.start);
        loop {
            let (address, done) = (replay.address, run.instructions - replay.left);
            if done >= skip {
                let from = state.frame;
                let effect = self.arrive(state, &site.place, address, sink);
                sink.moved(self, from, state.frame);
                if let Some(effect) = effect {
                    return Some(Stop { effect, address, done });
                }
            }
            let block = site.block.filter(|_| replay.left > 0)?;
            let block = &self.sites.blocks.head(&block, replay.share_of(&block));
            let taken = replay.pass(block);
            if done >= skip {
                self.pass(
                    state,
                    Passed { block, place: &site.place, taken, meaning: block.branch },
                    sink,
                );
            }
            let known = match done >= skip {
                true => self.pass_plain_blocks(*state, &mut replay, taken, sink),
                false => None,
            };
            if replay.left == 0 {
                return None;
            }
            site = match known.map(|index| self.sites.get(index)) {
                Some((&block, &place)) => Site { block: Some(block), place },
                None => self.sites.at(replay.address),
            };
        }
    }

    /// Most blocks stay in their function and end in a jump, and so leave the state as it is.
    /// Returns the index of the first site that is not such a one, if it is known.
    #[inline(always)]
    fn pass_plain_blocks(
        &mut self,
        state: State,
        replay: &mut Replay,
        mut taken: bool,
        sink: &mut impl Sink,
    ) -> Option<u32> {
        let top = (state.frame != NO_FRAME && state.pending == Pending::Direct)
            .then(|| self.frames[state.frame]);
        let top = top.filter(Frame::is_function);
        while replay.left > 0 {
            let index = self.sites.find(taken, replay.address)?;
            let (block, place) = self.sites.get(index);
            let is_plain = matches!(block.branch, Branch::Conditional | Branch::Jump)
                && u16::from(block.instructions) <= replay.left
                && !place.roles.has(Role::Thunk);
            let Some(top) = top.as_ref().filter(|top| is_plain && top.function == place.function)
            else {
                return Some(index);
            };
            taken = replay.pass(block);
            sink.block(self, top, &Passed { block, place, taken, meaning: block.branch });
        }
        None
    }

    fn pass(&mut self, state: &mut State, mut passed: Passed<'_>, sink: &mut impl Sink) {
        if state.frame == NO_FRAME {
            state.pending = Pending::Direct;
            return;
        }
        let (top, block, roles) = (self.frames[state.frame], passed.block, passed.place.roles);
        passed.meaning = match block.branch {
            Branch::Return if top.kind == Kind::Retpoline => Branch::IndirectJump,
            Branch::Call if !block.pushes() => Branch::None,
            Branch::Call | Branch::Jump | Branch::Conditional if roles.has(Role::Thunk) => {
                Branch::None
            }
            branch => branch,
        };
        sink.block(self, &top, &passed);
        state.pending = match passed.meaning {
            Branch::IndirectJump | Branch::IndirectCall => Pending::Indirect,
            Branch::Return | Branch::FarReturn => Pending::Return,
            Branch::InterruptReturn => Pending::InterruptReturn { after: block.end() },
            _ => Pending::Direct,
        };
        match (block.branch, passed.meaning) {
            (_, Branch::Call | Branch::IndirectCall | Branch::FarCall) => {
                state.frame = self.call(state.frame, block.end());
            }
            (Branch::Call, _) if roles.has(Role::Retpoline) => {
                state.frame = self.frames.id(self.frames.above(state.frame, Kind::Retpoline));
            }
            (Branch::Return, Branch::IndirectJump) => state.frame = top.parent,
            _ => {}
        }
    }

    pub fn call(&mut self, top: FrameId, returns_to: u64) -> FrameId {
        let mut anchor = self.frames.above(top, Kind::Call { returns_to });
        if anchor.goal != Goal::Syscall {
            anchor.goal = Goal::None;
        }
        if anchor.depth > MAX_DEPTH { top } else { self.frames.id(anchor) }
    }

    /// Finishes the pending branch. After an effect it is called again with the same address.
    fn arrive(
        &mut self,
        state: &mut State,
        place: &Place,
        address: u64,
        sink: &mut impl Sink,
    ) -> Option<Effect> {
        if state.pending == Pending::Nothing {
            return None;
        } else if state.frame == NO_FRAME {
            state.pending = Pending::Nothing;
            let is_candidate =
                self.cut_function.map_or(place.roles.has(Role::Body), |f| f == place.family);
            let candidate = (is_candidate && !place.is_cold).then_some(Effect::Candidate);
            return landmark(place).or(candidate).filter(|_| address == place.start);
        } else if let Some(effect) = self.unwind(state, place, address) {
            return Some(effect);
        }
        let pending = std::mem::replace(&mut state.pending, Pending::Nothing);
        let was_in_body = self.frames[state.frame].in_body;
        let entered = self.enter(&mut state.frame, place, address, pending);
        let top = &self.frames[state.frame];
        let starts_body = top.in_body && !was_in_body;
        if starts_body || pending == Pending::Indirect && !place.roles.has(Role::Thunk) {
            sink.landed(top, place.mark(address));
        }
        if entered && (top.kind != Kind::Function(Entry::Return) || starts_body && top.depth == 1) {
            sink.called(top);
        }
        match (was_in_body, top.in_body) {
            (false, true) => Some(Effect::BodyEntered),
            (true, false) => Some(Effect::BodyLeft),
            _ => landmark(place).filter(|_| entered && address == place.start),
        }
    }

    /// Pops what a return leaves. Returns match by address, never by depth.
    fn unwind(&mut self, state: &mut State, place: &Place, address: u64) -> Option<Effect> {
        let top = self.frames[state.frame];
        let must_match = match state.pending {
            Pending::InterruptReturn { after } if after == address => return None,
            Pending::InterruptReturn { .. } if top.in_handler => return Some(Effect::HandlerLeft),
            Pending::Return | Pending::InterruptReturn { .. } => true,
            // The function graph tracer returns by a jump.
            Pending::Indirect if top.class == Class::Tracer && top.is_function() => false,
            Pending::Reentry => false,
            _ => return None,
        };
        let call = Kind::Call { returns_to: address };
        let open = self.frames.down_from(state.frame).take_while(|(_, frame)| !frame.is_floor());
        if let Some((_, call)) = open.take(MAX_UNWIND).find(|(_, frame)| frame.kind == call) {
            *state = State { frame: call.parent, pending: Pending::Direct };
        } else if must_match {
            let is_running =
                |frame: &Frame| frame.function == place.function && frame.is_function();
            let is_end = |(_, frame): &(_, &Frame)| !frame.is_function() || is_running(frame);
            let (id, frame) = self.frames.down_from(state.frame).find(is_end)?;
            let leaves_dispatch = top.class == Class::Dispatch && frame.kind == Kind::Root;
            *state = State { frame: id, pending: Pending::StrayReturn };
            if leaves_dispatch && !place.roles.has(Role::Dispatch) {
                return Some(Effect::DispatchLeft);
            }
        }
        (top.in_body && !self.frames[state.frame].in_body).then_some(Effect::BodyLeft)
    }

    /// Makes the function at `place` the running one. Returns whether that took a new frame.
    fn enter(&mut self, top: &mut FrameId, place: &Place, address: u64, pending: Pending) -> bool {
        let current = self.frames[*top];
        let is_same =
            current.function == place.function || place.is_cold && current.family == place.family;
        let is_inner = is_same && (current.is_function() || address != place.start);
        if (is_inner || place.roles.has(Role::Thunk)) && !current.is_floor() {
            return false;
        }
        let mut entry = self.entry_on(&current, pending, address == place.start);
        let anchor = self.frames.down_from(*top).find(|(_, frame)| !frame.is_function());
        if let Some((_, wake)) =
            anchor.filter(|a| a.1.kind == Kind::Wake && place.roles.has(Role::Woken))
        {
            (*top, entry) = (wake.parent, Entry::Return);
        }
        let chain = self.frames.down_from(*top).take_while(|(_, frame)| frame.is_function());
        if let Some((id, _)) = { chain }.find(|(_, frame)| frame.function == place.function) {
            *top = id;
            return false;
        }
        let is_machinery =
            place.roles.has(Role::Machinery) || place.roles.class() == Some(Class::Tracer);
        if current.goal == Goal::Anything && current.kind == Kind::Root && !is_machinery {
            *top = self.frames.id(Frame::bottom(Kind::Root, Class::Own, Goal::None, current.node));
        }
        let frame = self.function_frame(*top, entry, place, address);
        *top = self.frames.id(frame);
        true
    }

    fn entry_on(&self, below: &Frame, pending: Pending, at_start: bool) -> Entry {
        match below.kind {
            _ if pending == Pending::StrayReturn => Entry::Return,
            Kind::Function(_) => Entry::Tail,
            Kind::Handler => Entry::Interrupt,
            Kind::Root | Kind::Wake if !at_start => Entry::Return,
            _ => Entry::Call,
        }
    }

    fn function_frame(
        &mut self,
        parent: FrameId,
        entry: Entry,
        place: &Place,
        address: u64,
    ) -> Frame {
        let mut frame = self.frames.above(parent, Kind::Function(entry));
        (frame.function, frame.family) = (place.function, place.family);
        let is_body = match frame.goal {
            Goal::Syscall => place.roles.has(Role::Body) && address == place.start,
            Goal::Function(family) => place.family == family,
            Goal::Anything | Goal::None => false,
        };
        if is_body {
            (frame.class, frame.goal, frame.in_body) = (Class::Own, Goal::None, true);
        } else if let Some(class) = place.roles.class() {
            frame.class = class;
            frame.in_schedule |= class == Class::Sched;
            frame.goal = if frame.goal == Goal::Syscall { Goal::None } else { frame.goal };
        } else if frame.goal == Goal::Syscall && place.roles.has(Role::Dispatch) {
            frame.class = Class::Dispatch;
            frame.is_32_bit |= place.roles.has(Role::Dispatch32);
        }
        if self.included.contains(frame.class) {
            frame.node = self.tree.child(frame.node, place.function, frame.class);
        }
        frame
    }

    /// The frame of `__schedule`, if the thread is under it.
    pub fn schedule_frame(&self, top: FrameId) -> Option<FrameId> {
        let under = self.frames.down_from(top).take_while(|(_, frame)| frame.in_schedule);
        under.take(MAX_UNWIND).last().map(|(id, _)| id)
    }
}

fn landmark(place: &Place) -> Option<Effect> {
    let switch = place.roles.has(Role::Switch).then_some(Effect::Switch);
    switch.or(place.roles.has(Role::WritesSample).then_some(Effect::SampleWritten))
}
