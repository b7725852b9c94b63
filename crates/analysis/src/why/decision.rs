//! Which branch decided on an errno. That takes the code that did not run: a branch decided only
//! if its other way could have ended differently.

use super::operands::{SCRATCH, is_write, written};
use super::replay::{Executed, Replay};
use super::values::Guess;
use crate::code::instruction_at;
use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};
use ptslice_decoder::{Branch, View};
use rustc_hash::FxHashSet;

/// How many instructions of a function are searched from one branch, and from how many branches.
const MAX_SEARCH: usize = 20_000;
const MAX_BRANCHES: usize = 200;

/// The step that decided on a value.
pub fn find(replay: &Replay<'_>, guess: &Guess) -> Option<usize> {
    let is_branch = |step: usize| {
        replay.steps[step].instruction.flow_control() == FlowControl::ConditionalBranch
    };
    let is_direct = |&picked: &usize| {
        replay.frame_of(picked) == replay.frame_of(guess.made)
            && !(guess.made..picked).any(is_branch)
    };
    // What is stored in advance is decided on by not being overwritten, anywhere.
    let is_store = replay.steps[guess.made].instruction.op0_kind() == OpKind::Memory;
    let reach = if guess.loaded.is_none() && !is_store { Reach::Callers } else { Reach::Function };
    guess
        .picked
        .filter(is_direct)
        .or_else(|| kept_by(replay, guess))
        .or_else(|| reached_by(replay, guess.made, reach))
}

/// How far up the stack the deciding branch may lie.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    Function,
    Callers,
}

/// A branch that went one way while the value was already made.
struct Chance {
    step: usize,
    other_way: Way,
    holders: Vec<Holder>,
}

/// For `err = -EINVAL; if (bad) goto out;`: the last branch whose other way drops the value.
fn kept_by(replay: &Replay<'_>, value: &Guess) -> Option<usize> {
    let made = value.made;
    let mut info = InstructionInfoFactory::new();
    let mut holders = vec![holder(&replay.steps[made].instruction, 0)?];
    let mut chances = Vec::new();
    for step in replay.steps_of(replay.frame_of(made)).filter(|&step| step > made) {
        let executed = &replay.steps[step];
        let mut tested =
            executed.test.iter().flat_map(|test| &test.operands).flat_map(|value| value.iter());
        // Once the value is itself looked at, the error is being passed on.
        if tested.any(|guess| guess.made == made) {
            break;
        }
        if let Some(other_way) = other_way(replay, step) {
            chances.push(Chance { step, other_way, holders: holders.clone() });
        }
        carry(&mut info, &executed.instruction, &mut holders);
        if holders.is_empty() {
            return None;
        }
    }
    let mut drops = |chance: &Chance| {
        let step = |instruction: &Instruction, holders: &mut Vec<Holder>| {
            carry(&mut info, instruction, holders);
            // After a call, a compiler would rather write the number again than save it.
            if moves_constant(instruction, value) {
                holders.extend(holder(instruction, 0));
            }
            true
        };
        let is_lost = |holders: &Vec<Holder>| {
            !holders
                .iter()
                .any(|h| matches!(h, Holder::Register(Register::RAX) | Holder::Elsewhere))
        };
        can_leave(replay, chance.other_way, chance.holders.clone(), step, is_lost)
    };
    chances
        .into_iter()
        .rev()
        .take(MAX_BRANCHES)
        .find(|chance| drops(chance))
        .map(|chance| chance.step)
}

fn moves_constant(instruction: &Instruction, value: &Guess) -> bool {
    let is_it =
        |moved: u64| value.constant().is_some_and(|constant| constant as u32 == moved as u32);
    instruction.mnemonic() == Mnemonic::Mov && instruction.try_immediate(1).is_ok_and(is_it)
}

/// For `if (bad) return -EINVAL;`: the last branch whose other way gets past the step, in its
/// function or else in a caller.
fn reached_by(replay: &Replay<'_>, mut target: usize, reach: Reach) -> Option<usize> {
    loop {
        let (frame, address) = (replay.frame_of(target), replay.steps[target].instruction.ip());
        let avoids = |&step: &usize| match other_way(replay, step) {
            Some(way) => {
                can_leave(replay, way, (), |instruction, ()| instruction.ip() != address, |()| true)
            }
            None => false,
        };
        // No branch before a fault's fixup chose the way after it.
        let fixups = replay.fixups.iter().map(|fixup| fixup.step);
        let fixup = fixups.filter(|&step| step <= target && replay.frame_of(step) == frame).max();
        let earlier = replay
            .steps_of(frame)
            .rev()
            .filter(|&step| (fixup.unwrap_or(0)..target).contains(&step));
        let branches = earlier.filter(|&step| other_way(replay, step).is_some());
        if let Some(step) = branches.take(MAX_BRANCHES).find(avoids) {
            return Some(step);
        }
        if fixup.is_some() || reach == Reach::Function {
            return None;
        }
        target = replay.frames[frame].call_step?;
        let to_callee = &replay.steps[target..replay.frames[frame].steps.start];
        let chooses = |branch| {
            matches!(branch, Branch::IndirectCall | Branch::IndirectJump | Branch::Conditional)
        };
        if to_callee.iter().any(|step| chooses(step.block.branch)) {
            return Some(target);
        }
    }
}

#[derive(Clone, Copy)]
struct Way {
    view: View,
    address: u64,
}

/// Where a conditional jump did not go.
fn other_way(replay: &Replay<'_>, step: usize) -> Option<Way> {
    let Executed { instruction, block, .. } = &replay.steps[step];
    let address =
        if block.taken { instruction.next_ip() } else { instruction.near_branch_target() };
    (instruction.flow_control() == FlowControl::ConditionalBranch)
        .then_some(Way { view: block.view, address })
}

/// Whether some way through a function, on which `step` allows each instruction, leaves it in a
/// state that `is_wanted`.
fn can_leave<State: Clone + Eq + std::hash::Hash>(
    replay: &Replay<'_>,
    Way { view, address: start }: Way,
    state: State,
    mut step: impl FnMut(&Instruction, &mut State) -> bool,
    is_wanted: impl Fn(&State) -> bool,
) -> bool {
    let family = |address| {
        replay.trace.symbol(view, address).and_then(|symbol| symbol.name.split('.').next())
    };
    let (home, mut seen, mut todo) = (family(start), FxHashSet::default(), vec![(start, state)]);
    while let Some((address, mut state)) = todo.pop()
        && seen.len() < MAX_SEARCH
    {
        let instruction = instruction_at(replay.trace, view, address);
        if !seen.insert((address, state.clone())) || !step(&instruction, &mut state) {
            continue;
        }
        let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
        let (leaves, onward) = match instruction.flow_control() {
            FlowControl::Return | FlowControl::IndirectBranch => (true, vec![]),
            FlowControl::UnconditionalBranch if family(target) != home => (true, vec![]),
            FlowControl::UnconditionalBranch => (false, vec![target]),
            FlowControl::ConditionalBranch if family(target) != home => (true, vec![next]),
            FlowControl::ConditionalBranch => (false, vec![next, target]),
            FlowControl::Call
                if family(target).is_some_and(never_returns) || family(next) != home =>
            {
                (false, vec![])
            }
            FlowControl::Exception | FlowControl::Interrupt => (false, vec![]),
            _ => (false, vec![next]),
        };
        if leaves && is_wanted(&state) {
            return true;
        }
        todo.extend(onward.into_iter().map(|address| (address, state.clone())));
    }
    false
}

fn never_returns(function: &str) -> bool {
    matches!(function, "__stack_chk_fail" | "__fortify_panic" | "fortify_panic" | "panic")
}

/// Where a copy of the value is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Holder {
    Register(Register),
    /// On the stack, by register and offset.
    Slot(Register, u64),
    /// In other memory, from which the caller may take it.
    Elsewhere,
}

fn holder(instruction: &Instruction, operand: u32) -> Option<Holder> {
    match (instruction.op_kind(operand), instruction.memory_base()) {
        _ if operand >= instruction.op_count() => None,
        (OpKind::Register, _) => {
            Some(Holder::Register(instruction.op_register(operand).full_register()))
        }
        (OpKind::Memory, base @ (Register::RSP | Register::RBP)) => {
            Some(Holder::Slot(base, instruction.memory_displacement64()))
        }
        (OpKind::Memory, _) => Some(Holder::Elsewhere),
        _ => None,
    }
}

/// Follows the copies of a value through one instruction.
fn carry(info: &mut InstructionInfoFactory, instruction: &Instruction, holders: &mut Vec<Holder>) {
    let is_held = |operand| {
        holder(instruction, operand).filter(|h| *h != Holder::Elsewhere && holders.contains(h))
    };
    let copies =
        matches!(instruction.mnemonic(), Mnemonic::Mov | Mnemonic::Movsxd) && is_held(1).is_some();
    if instruction.mnemonic() == Mnemonic::Cdqe {
        return;
    }
    let mut lost: Vec<_> = written(info, instruction).into_iter().map(Holder::Register).collect();
    if matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall) {
        lost.extend(SCRATCH.map(Holder::Register));
    } else if instruction.op_count() > 0 && is_write(info.info(instruction).op0_access()) {
        lost.extend(holder(instruction, 0).filter(|&holder| holder != Holder::Elsewhere));
    }
    holders.retain(|holder| !lost.contains(holder));
    if copies {
        holders.extend(holder(instruction, 0));
    }
    holders.sort_unstable();
    holders.dedup();
}
