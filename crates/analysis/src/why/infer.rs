//! From what a call may have returned to where its errno was made.

use super::decision::{self, Decided};
use super::replay::{Fixup, Replay};
use super::values::Guess;

const EPERM: u32 = 1;
/// Errnos are translated once or twice on their way up.
const MAX_TRANSLATIONS: usize = 4;

/// `made` and `decided` are steps of the replay, and the functions are its frames.
pub struct Origin {
    pub errno: u32,
    pub made: usize,
    pub decided: Option<usize>,
    /// Why that may be the wrong step.
    pub doubt: Option<&'static str>,
    /// The callee whose result was tested there.
    pub tested: Option<usize>,
    /// The function whose fault was fixed up on the way to it.
    pub faulted_in: Option<usize>,
}

pub enum Finding {
    /// The returned errno first, then those that it was translated from.
    Made {
        origins: Vec<Origin>,
        doubt: Option<&'static str>,
    },
    /// It came from memory, and the call is not known to have put it there.
    Loaded(usize),
    Unknown(&'static str),
}

pub fn infer(replay: &Replay<'_>, errno: u32) -> Finding {
    let guesses = &replay.result;
    let fitting: Vec<_> = guesses.iter().filter(|guess| guess.errno() == Some(errno)).collect();
    let Some(&guess) = fitting.iter().max_by_key(|guess| guess.made) else {
        return match guesses.iter().filter_map(|guess| guess.loaded).max() {
            Some(step) => Finding::Loaded(step),
            None => {
                Finding::Unknown("it was computed from data, or set by code outside the call's own")
            }
        };
    };
    if fitting.iter().any(|other| replay.frame_of(other.made) != replay.frame_of(guess.made)) {
        return Finding::Unknown("a conditional move picked it from one of several functions");
    }
    let origins = trace_back(replay, *guess, errno);
    let doubt = match guess.loaded {
        Some(_) => Some("it passed through memory that other code may have written meanwhile"),
        None if guesses.iter().any(|other| other.constant().is_none()) => {
            Some("a conditional move had another operand, whose value is unknown")
        }
        None if errno == EPERM && is_compared_by_caller(replay, guess) => {
            Some("a caller compared it with -1, which may have meant \"none\" until then")
        }
        None => origins.iter().find_map(|origin| origin.doubt),
    };
    Finding::Made { origins, doubt }
}

/// For `if (find() == -1) return -EPERM;`, a compiler returns the helper's -1.
fn is_compared_by_caller(replay: &Replay<'_>, guess: &Guess) -> bool {
    let end = replay.frames[replay.frame_of(guess.made)].steps.end;
    let mut tests = replay.steps[end..].iter().filter_map(|step| step.test.as_deref());
    tests
        .any(|test| test.asks_for(EPERM) && test.operands[0].iter().any(|it| it.made == guess.made))
}

fn trace_back(replay: &Replay<'_>, guess: Guess, errno: u32) -> Vec<Origin> {
    let (mut origins, mut next) = (Vec::<Origin>::new(), Some((guess, errno)));
    while let Some((guess, errno)) = next
        && origins.len() <= MAX_TRANSLATIONS
    {
        let Decided { step: decided, doubt } = decision::find(replay, &guess, errno);
        let test = decided.and_then(|step| replay.steps[step].test.as_deref());
        let tested = test.and_then(|test| test.operands.first()).map_or(&[][..], |value| value);
        // Helpers return -1 for "no" as well as for EPERM, so it counts only where EPERM goes on.
        // Nor does a caller compare EPERM with -1 only to return it.
        let passes_eperm = errno == EPERM && !test.is_some_and(|test| test.asks_for(EPERM));
        let is_errno = |other: u32| other != EPERM || passes_eperm;
        let is_earlier =
            |other: &&Guess| other.made != guess.made && other.errno().is_some_and(is_errno);
        let earlier: Vec<_> = tested.iter().filter(is_earlier).collect();
        // Of a value that may be several things, only a test for one of them tells which it was.
        let is_sure = |other: &&Guess| {
            tested.len() == 1
                || test
                    .zip(other.errno())
                    .is_some_and(|(test, errno)| test.asks_for(errno) && earlier.len() == 1)
        };
        let is_from_callee =
            |other: &&Guess| replay.frame_of(other.made) != replay.frame_of(guess.made);
        next = earlier
            .iter()
            .copied()
            .filter(is_sure)
            .find(is_from_callee)
            .and_then(|&other| Some((other, other.errno()?)));
        // A compiler may write `return err` as a new move, once it knows the number.
        if next.is_some_and(|next| next.1 == errno) && test.is_some_and(|test| test.asks_for(errno))
        {
            continue;
        }
        // A translation leaves a callee's other errors as they are.
        let doubt = if next.is_some() { None } else { doubt };
        // Further back, the callers' earlier tries would only lengthen the answer.
        let reach = if origins.is_empty() { usize::MAX } else { 1 };
        let mut frames = replay.callers(replay.frame_of(guess.made)).take(reach);
        let recognised = |frame| Some((recognised_before(replay, frame, &guess, errno)?, errno));
        next = next.or_else(|| frames.find_map(recognised));
        let callee = decided.zip(tested.iter().map(|other| other.made).max());
        let callee =
            callee.and_then(|(decided, made)| callee_with(replay, replay.frame_of(decided), made));
        let is_related = |fixup: &&Fixup| {
            let is_in_callee = replay.callers(fixup.frame).any(|frame| Some(frame) == callee);
            fixup.step <= guess.made.max(decided.unwrap_or(0))
                && (is_in_callee || fixup.step + 2 >= guess.made)
        };
        let faulted_in = replay.fixups.iter().rfind(is_related).map(|fixup| fixup.frame);
        origins.push(Origin {
            errno,
            made: guess.made,
            decided,
            doubt,
            tested: callee,
            faulted_in,
        });
    }
    origins
}

/// For `if (err == -ENOENT && ..) ..; return err;` and `if (err == -ENOENT) err = fallback();`: a
/// callee's errno that a function had recognised when the same number was made in or under it.
fn recognised_before(
    replay: &Replay<'_>,
    frame: usize,
    guess: &Guess,
    errno: u32,
) -> Option<Guess> {
    let earlier = replay.steps_of(frame).rev().filter(|&step| step < guess.made);
    let mut tests = earlier.filter_map(|step| replay.steps[step].test.as_deref());
    let [tested] = tests.find(|test| test.asks_for(errno))?.operands[0][..] else { return None };
    let is_from_callee =
        tested.made > replay.frames[frame].steps.start && replay.frame_of(tested.made) != frame;
    (errno != EPERM && tested.errno() == Some(errno) && is_from_callee).then_some(tested)
}

/// The direct callee of `frame` in or under which a step ran.
fn callee_with(replay: &Replay<'_>, frame: usize, step: usize) -> Option<usize> {
    replay
        .callers(replay.frame_of(step))
        .find(|&callee| replay.frames[callee].parent == Some(frame))
}
