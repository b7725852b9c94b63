//! A finding, with its places and source lines.

use super::infer::{self, Finding};
use super::lead_up;
use super::reason::Reason;
use super::replay::Replay;
use super::site::{Caller, Site};
use crate::call::Call;
use crate::place::{Place, SourceLine};
use crate::source::Sources;
use anyhow::Result;
use ptslice_decoder::{Branch, Trace, Window};

/// Why a call failed, as far as its trace tells.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Answer {
    /// The call.
    pub window: Window,
    /// The returned errno first, then those that it was translated from. There is none if the call
    /// did not fail, or if the trace can't tell.
    pub origins: Vec<Origin>,
    /// Where the errno was read from memory, if it can't be followed further back.
    pub loaded: Option<Site>,
    /// Why there is no answer, or why it may be wrong.
    pub doubt: Option<&'static str>,
    /// What is explained.
    pub subject: Subject,
    /// Whether it comes from logged values. Otherwise it is inferred from the control flow.
    pub from_values: bool,
    /// With values, at most 5 conditions that led to it, the decision first.
    pub because: Vec<Reason>,
    /// Where the call crashed, or where a result that is no error was made.
    pub site: Option<Site>,
    /// With debug information, the lines of the last few branches in the deciding function and its
    /// callers, in order and up to the decision.
    pub last_decisions: Vec<SourceLine>,
    pub(super) errno: Option<u32>,
}

/// What an answer explains.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subject {
    /// The call's result.
    Result,
    /// The error in a netlink ACK, or at the end of a dump.
    #[non_exhaustive]
    NetlinkAck {
        /// The text of an extended ACK.
        message: Option<String>,
    },
    /// The result in an io_uring completion.
    #[non_exhaustive]
    Completion {
        /// The request's, if this call submitted it.
        user_data: Option<u64>,
    },
    /// The oops or panic that ended the call.
    Crash,
    /// What a function returned.
    #[non_exhaustive]
    Function {
        /// Its symbol.
        name: String,
        /// As its type reads.
        value: String,
    },
}

impl Answer {
    /// For the call's result, with nothing known yet.
    pub(super) fn blank(window: &Window) -> Self {
        Self {
            window: window.clone(),
            origins: Vec::new(),
            loaded: None,
            doubt: None,
            subject: Subject::Result,
            from_values: false,
            because: Vec::new(),
            site: None,
            last_decisions: Vec::new(),
            errno: window.errno(),
        }
    }

    /// The error that is explained, if it is one.
    pub fn errno(&self) -> Option<u32> {
        self.errno
    }
}

/// How an errno came about.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Origin {
    /// Its number.
    pub errno: u32,
    /// The instruction that made the number.
    pub made: Site,
    /// The instruction that chose it.
    pub decision: Option<Decision>,
    /// The function that took a fault which could not be served, if that led here.
    pub faulted_in: Option<String>,
}

/// A branch or a conditional move that chose an errno.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Decision {
    /// Where it is.
    pub site: Site,
    /// Whether it was taken, if it is a conditional jump.
    pub taken: Option<bool>,
    /// The callee whose result it tested.
    pub tested: Option<String>,
}

/// Explains a call's result. It fails only if a vmlinux that `sources` was given is unfit.
pub fn explain(trace: &Trace, sources: &mut Sources<'_>, call: &Call) -> Result<Answer> {
    let window = &call.window;
    let mut answer = Answer::blank(window);
    if window.ret.is_none() {
        answer.doubt = Some("the recording doesn't hold the call's result");
    }
    let Some(errno) = window.errno() else { return Ok(answer) };
    if !window.is_complete() {
        answer.doubt = Some("part of the call is missing from the trace");
        return Ok(answer);
    }
    let replay = Replay::new(trace, call);
    let mut locator = Locator { replay: &replay, sources };
    match infer::infer(&replay, errno) {
        Finding::Made { origins, doubt } => {
            let located = origins.iter().map(|origin| locator.origin(origin));
            answer.origins = located.collect::<Result<_>>()?;
            answer.doubt = doubt;
            if let Some(origin) = origins.first() {
                let branches = replay.branches_up_to(origin.decided.unwrap_or(origin.made));
                answer.last_decisions = lead_up::lines(locator.sources, branches)?;
            }
        }
        Finding::Loaded(step) => {
            answer.loaded = Some(locator.site(step)?);
            answer.doubt =
                Some("it was read from memory, and the trace doesn't show who put it there");
        }
        Finding::Unknown(why) => answer.doubt = Some(why),
    }
    if replay.is_partial {
        answer.doubt = Some("the call is so long that only its last part was examined");
    }
    Ok(answer)
}

/// Turns the steps and frames of a replay into places and names.
struct Locator<'a, 's> {
    replay: &'a Replay<'a>,
    sources: &'a mut Sources<'s>,
}

impl Locator<'_, '_> {
    fn name(&self, frame: usize) -> String {
        self.replay.frames[frame].invocation.function.name.clone()
    }

    fn site(&mut self, step: usize) -> Result<Site> {
        let (replay, executed) = (self.replay, &self.replay.steps[step]);
        let mut callers = Vec::new();
        for frame in replay.callers(executed.frame).map(|frame| &replay.frames[frame]) {
            if let Some((caller, block)) = frame.parent.zip(frame.invocation.call_site()) {
                let place = Place::new(replay.trace, self.sources, block, block.last)?;
                callers.push(Caller { function: self.name(caller), place });
            }
        }
        callers.reverse();
        let place =
            Place::new(replay.trace, self.sources, executed.block, executed.instruction.ip())?;
        Ok(Site { function: self.name(executed.frame), place, callers })
    }

    fn origin(&mut self, origin: &infer::Origin) -> Result<Origin> {
        let made = self.site(origin.made)?;
        let mut decision = None;
        if let Some(step) = origin.decided {
            let executed = &self.replay.steps[step];
            let is_jump = executed.block.branch == Branch::Conditional
                && executed.block.last == executed.instruction.ip();
            decision = Some(Decision {
                site: self.site(step)?,
                taken: is_jump.then_some(executed.block.taken),
                tested: origin.tested.map(|frame| self.name(frame)),
            });
        }
        let faulted_in = origin.faulted_in.map(|frame| self.name(frame));
        Ok(Origin { errno: origin.errno, made, decision, faulted_in })
    }
}
