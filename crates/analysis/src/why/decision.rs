//! Which branch decided on an errno. That takes the code that did not run: a branch decided only
//! if its other way could have succeeded.

use super::endings::{Ending, Endings, Exit, result_of};
use super::replay::Replay;
use super::taken_way::{Chance, Clues, TakenWay};
use super::values::Guess;
use super::walk::arithmetic::{condition_of, fixed_result};
use super::walk::cell::Cell;
use iced_x86::{Mnemonic, Register};
use ptslice_decoder::Branch;

const MAY_FAIL_TOO: &str =
    "the code doesn't show whether a branch's other way would have failed too";
const MADE_IN_ADVANCE: &str = "it may have been made in advance, and decided on by a later branch";

#[derive(Clone, Copy, Default)]
pub struct Decided {
    pub step: Option<usize>,
    pub doubt: Option<&'static str>,
}

impl Decided {
    fn at(step: usize) -> Self {
        Self { step: Some(step), doubt: None }
    }
}

/// The step that decided on an errno.
pub fn find(replay: &Replay<'_>, guess: &Guess, errno: u32) -> Decided {
    let frame = replay.frame_of(guess.made);
    let picked = guess.picked.filter(|&picked| replay.frame_of(picked) == frame);
    let picks = match picked {
        Some(step) if condition_of(&replay.steps[step].instruction).is_some() => {
            vec![Some((step, true)), Some((step, false))]
        }
        _ => vec![None],
    };
    for pick in picks {
        let way = TakenWay::new(replay, frame, usize::MAX, Clues { errno, pick });
        if let Some(exit) = exit_of(&way, guess) {
            let made = guess.made.min(picked.unwrap_or(usize::MAX));
            return in_frame(&way, &Endings { replay, errno, exit, made, spills: &way.spills })
                .unwrap_or_else(|| in_callers(replay, frame, errno));
        }
    }
    let maker = &replay.steps[guess.made].instruction;
    let is_moved = maker.mnemonic() == Mnemonic::Mov || fixed_result(maker).is_some();
    match picked {
        Some(step) => Decided::at(step),
        // As in `return ok - 1`.
        None if !is_moved => Decided::at(guess.made),
        None => before_making(replay, guess.made, errno),
    }
}

/// `None` if the function's own code doesn't show how the errno left it.
fn exit_of(way: &TakenWay, guess: &Guess) -> Option<Exit> {
    if guess.loaded.is_none() && way.ends_with_errno_in(Cell::register(Register::EAX)) {
        return Some(Exit::Returned);
    }
    let address = way.stored_at.filter(|&at| way.ends_with_errno_in(Cell::memory(at, 4)))?;
    Some(Exit::Stored { address, result: result_of(&way.machine) })
}

/// For an errno that can't be followed out of its function, only the branches before it are judged.
fn before_making(replay: &Replay<'_>, made: usize, errno: u32) -> Decided {
    let (frame, clues) = (replay.frame_of(made), Clues { errno, pick: None });
    let mut way = TakenWay::new(replay, frame, usize::MAX, clues);
    let has_later_chance = way.chances.iter().any(|chance| chance.step > made);
    way.chances.retain(|chance| chance.step < made);
    let endings = Endings { replay, errno, exit: Exit::Returned, made, spills: &way.spills };
    let decided = in_frame(&way, &endings).unwrap_or_else(|| in_callers(replay, frame, errno));
    if has_later_chance { Decided { doubt: Some(MADE_IN_ADVANCE), ..decided } } else { decided }
}

/// The last chance of success. If there was none, the last choice between errnos. `None` if the
/// function was bound to fail as it did.
fn in_frame(way: &TakenWay, endings: &Endings<'_>) -> Option<Decided> {
    let (mut decision, mut unclear, mut choice_of_errno) = (None::<&Chance>, None, None);
    for chance in way.chances.iter().rev() {
        if chance.is_settled {
            if decision.is_none()
                && let Some(setter) = setter_of(way, endings, chance)
            {
                return Some(Decided::at(setter));
            }
            continue;
        }
        match endings.of_other_way(chance) {
            Ending::SameError => continue,
            Ending::OtherError => {
                choice_of_errno.get_or_insert(chance.step);
                continue;
            }
            Ending::Unknown if decision.is_none() => {
                unclear.get_or_insert(chance.step);
            }
            Ending::Unknown => {}
            Ending::Success => {
                if decision.is_none_or(|later| succeeds_through(endings, chance, later)) {
                    decision = Some(chance);
                }
            }
        }
        // An errno is decided on after it is made, or else by what led to its making.
        if chance.step < endings.made {
            break;
        }
    }
    if let Some(step) = decision.and_then(|decision| late_setter(way, endings, decision)) {
        return Some(Decided { step: Some(step), doubt: Some(MADE_IN_ADVANCE) });
    }
    let step = match decision {
        Some(chance) => chance.step,
        // It was decided by nobody's overwriting it, which any callee could have done.
        None if unclear.is_some() && way.stored_at.is_some() => return Some(Decided::default()),
        None if way.has_faulted && unclear.is_none() && choice_of_errno.is_none() => {
            return Some(Decided::default());
        }
        None => unclear.or(choice_of_errno)?,
    };
    Some(Decided { step: Some(step), doubt: unclear.and(Some(MAY_FAIL_TOO)) })
}

/// For `timeout = nonblocking ? 0 : ..; if (!timeout) return -EAGAIN;`: the chance that settled a
/// test, if that test guards the errno and could have avoided it.
fn setter_of(way: &TakenWay, endings: &Endings<'_>, test: &Chance) -> Option<usize> {
    // Later, it is mostly `return written ?: err`.
    if test.step > endings.made || endings.of_other_way(test) != Ending::Success {
        return None;
    }
    let earlier = way.chances.iter().rev().filter(|it| it.step < test.step && !it.is_settled);
    let mut setters = earlier.filter(|chance| {
        let arrivals = endings.arrivals(chance, test.step);
        arrivals.iter().any(|machine| endings.meets(test.step, machine) != Some(test.was_met))
    });
    setters.next().map(|chance| chance.step)
}

/// For `found = search(); err = -ENOENT; if (found) err = ..`: the last chance after a decision whose other
/// way comes to the errno too, but then passes a test that replaces it.
fn late_setter(way: &TakenWay, endings: &Endings<'_>, decision: &Chance) -> Option<usize> {
    let past_errno = Endings { made: 0, ..*endings };
    let could_replace = |test: &&Chance| {
        test.is_settled && test.step > endings.made && endings.of_other_way(test) == Ending::Success
    };
    let tests: Vec<_> = way.chances.iter().filter(could_replace).collect();
    let is_between =
        |it: &&Chance| !it.is_settled && (decision.step + 1..endings.made).contains(&it.step);
    let turns = |chance: &Chance, test: &Chance| {
        let arrivals = past_errno.arrivals(chance, test.step);
        arrivals.iter().any(|machine| endings.meets(test.step, machine) != Some(test.was_met))
    };
    let mut between = way.chances.iter().rev().filter(is_between);
    between.find(|chance| tests.iter().any(|test| turns(chance, test))).map(|chance| chance.step)
}

/// Whether a chance's other way could have gone through a later one as the call did, and succeeded.
/// Then the later one is part of the cleanup that all calls share.
fn succeeds_through(endings: &Endings<'_>, chance: &Chance, later: &Chance) -> bool {
    endings.arrivals(chance, later.step).iter().any(|machine| {
        endings.meets(later.step, machine) != Some(!later.was_met)
            && endings.best(later.step, machine, later.was_met) == Ending::Success
    })
}

/// What chose to call a function that was bound to fail.
fn in_callers(replay: &Replay<'_>, mut frame: usize, errno: u32) -> Decided {
    while let Some(call) = replay.frames[frame].call_step {
        let to_callee = &replay.steps[call..replay.frames[frame].steps.start];
        let chooses = |branch| {
            matches!(branch, Branch::IndirectCall | Branch::IndirectJump | Branch::Conditional)
        };
        if to_callee.iter().any(|step| chooses(step.block.branch)) {
            return Decided::at(call);
        }
        frame = replay.frame_of(call);
        let way = TakenWay::new(replay, frame, call + 1, Clues { errno, pick: None });
        let endings =
            Endings { replay, errno, exit: Exit::Returned, made: call, spills: &way.spills };
        if let Some(decided) = in_frame(&way, &endings) {
            return decided;
        }
    }
    Decided::default()
}
