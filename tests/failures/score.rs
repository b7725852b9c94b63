//! Judging answers, and counting the verdicts.

use crate::case::{Case, Named, origins};
use crate::items;
use serde_json::Value;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Right,
    /// It says nothing false, but leaves out a part of the cause, or its name.
    Vague,
    Wrong,
}

/// With values, an answer must name the function and the condition that the corpus expects.
pub fn judge_with_values(case: &Case, answer: &Value) -> Verdict {
    match case.named_by(answer) {
        _ if !case.is_placed_by(answer) => Verdict::Wrong,
        Named::All => Verdict::Right,
        Named::Some => Verdict::Vague,
        Named::Nothing if has_nameless_memory(answer) => Verdict::Vague,
        Named::Nothing => Verdict::Wrong,
    }
}

fn has_nameless_memory(answer: &Value) -> bool {
    let mut operands = items(&answer["because"]).iter().flat_map(|place| items(&place["operands"]));
    operands.any(|operand| operand["origin"] == "field" && operand["name"].is_null())
}

/// Without values, it must name that function, and only branches that the answer from values names too.
pub fn judge_inferred(case: &Case, answer: &Value, oracle: &Value) -> Verdict {
    let known = || decisions(oracle).chain(items(&oracle["because"]));
    // A caller may test a callee's error twice: whether it is one, and which.
    let is_alike = |place: &Value, decision: &Value| {
        place["address"] == decision["address"]
            || place["tested"].is_string()
                && ["function", "tested"].iter().all(|key| place[key] == decision[key])
    };
    let is_known = |decision: &Value| known().any(|place| is_alike(place, decision));
    if !case.is_placed_by(answer) || !decisions(answer).all(is_known) {
        Verdict::Wrong
    } else if decisions(answer).next().is_none() && !answer["faulted_in"].is_string() {
        Verdict::Vague
    } else {
        Verdict::Right
    }
}

fn decisions(answer: &Value) -> impl Iterator<Item = &Value> {
    origins(answer).map(|origin| &origin["decision"]).filter(|decision| decision.is_object())
}

#[derive(Default)]
pub struct Score {
    judged: Vec<Judged>,
}

struct Judged {
    case: String,
    verdict: Verdict,
    has_doubt: bool,
}

impl Score {
    pub fn add(&mut self, case: &Case, answer: &Value, verdict: Verdict) {
        let has_doubt = answer["doubt"].is_string();
        self.judged.push(Judged { case: case.name.clone(), verdict, has_doubt });
    }

    pub fn total(&self) -> usize {
        self.judged.len()
    }

    /// The cases that got this verdict for an answer that showed no doubt.
    pub fn undoubted(&self, verdict: Verdict) -> Vec<&str> {
        self.names(|judged| judged.verdict == verdict && !judged.has_doubt)
    }

    pub fn percent_undoubted(&self, verdict: Verdict) -> usize {
        100 * self.undoubted(verdict).len() / self.total()
    }

    fn names(&self, is_wanted: impl Fn(&Judged) -> bool) -> Vec<&str> {
        self.judged.iter().filter(|judged| is_wanted(judged)).map(|judged| &*judged.case).collect()
    }
}

impl fmt::Display for Score {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (right, total) = (self.undoubted(Verdict::Right).len(), self.total());
        let percent = self.percent_undoubted(Verdict::Right);
        writeln!(out, "{right} of {total} right and without doubt ({percent}%)")?;
        let rest = [
            ("with doubt", self.names(|judged| judged.has_doubt)),
            ("vague", self.undoubted(Verdict::Vague)),
            ("wrong", self.undoubted(Verdict::Wrong)),
        ];
        for (label, names) in rest {
            writeln!(out, "  {} {label}: {}", names.len(), names.join(" "))?;
        }
        Ok(())
    }
}
