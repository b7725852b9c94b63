//! Follows a choice down to its root, and picks the few conditions that tell most.

use super::call;
use super::choice::Choice;
use super::condition::{Condition, Finding};
use super::names::Names;
use super::noise::{is_in_library, is_noise, only_finds_pointer, only_states_value};
use super::search::MAX_DISTANCE;
use super::words::{Sentence, Writer};
use crate::why::reason::{Operand, Provenance};

const MAX_REASONS: usize = 5;
/// How many choices deep a value is followed.
const MAX_DEPTH: usize = 12;
/// The distance of a function that only hands a callee's verdict on.
const RELAY_DISTANCE: u32 = 4;
/// Added to the distance of a part with a value that has no name, or is a mere address.
const NAMELESS_DISTANCE: u32 = 2;

pub struct Line {
    pub step: usize,
    pub sentence: Sentence,
    /// How many choices lie above it.
    pub depth: usize,
    pub is_root: bool,
    distance: u32,
    only_states_value: bool,
    compares_data: bool,
}

impl Line {
    /// Whether another line has all the data that this one tells.
    fn repeats(&self, other: &Self) -> bool {
        let mut data = self.sentence.operands.iter().filter(|operand| is_data(operand));
        self.only_states_value && data.all(|operand| other.sentence.operands.contains(operand))
    }
}

pub fn is_nameless(operand: &Operand) -> bool {
    is_data(operand) && operand.name.is_none()
}

fn is_data(operand: &Operand) -> bool {
    !matches!(operand.origin, Provenance::Constant | Provenance::Result)
}

/// In reading order: each condition is followed by its own reasons.
pub fn lines(names: &Names<'_>, choice: &Choice) -> Vec<Line> {
    let mut gatherer = Gatherer { names, lines: Vec::new() };
    gatherer.follow(choice, 0);
    let mut lines = gatherer.lines;
    for index in (0..lines.len()).rev() {
        let line = &lines[index];
        // A farther line takes its place only if that compares the value with another.
        let tells_it = |&other: &usize| {
            let is_near = lines[other].distance <= line.distance;
            other != index && (is_near || lines[other].compares_data) && line.repeats(&lines[other])
        };
        if let Some(other) = (0..lines.len()).filter(tells_it).min_by_key(|&it| lines[it].distance)
        {
            lines[other].distance = lines[other].distance.min(lines[index].distance);
            lines.remove(index);
        }
    }
    while lines.len() > MAX_REASONS {
        let farthest = (0..lines.len()).max_by_key(|&index| lines[index].distance);
        lines.remove(farthest.unwrap_or_default());
    }
    // A line may have lost the one above it.
    let mut above: Vec<usize> = Vec::new();
    for line in &mut lines {
        above.retain(|&depth| depth < line.depth);
        above.push(line.depth);
        line.depth = above.len() - 1;
    }
    lines
}

struct Gatherer<'g> {
    names: &'g Names<'g>,
    lines: Vec<Line>,
}

impl Gatherer<'_> {
    /// Goes from decision to decision, and adds the other parts on the way back.
    fn follow(&mut self, choice: &Choice, depth: usize) {
        let Some((decision, parts)) = choice.conditions.split_first() else { return };
        let inner = self.inner(decision, depth);
        let is_relay = inner.is_some() && depth > 0;
        let sentence = self.sentence(decision, inner.is_some());
        // The parts of a callee's condition say little if its decision has no names.
        let is_obscure = depth > 0 && sentence.operands.iter().any(is_nameless);
        if !(is_relay && self.asks_security_modules(decision)) {
            self.lines.push(Line {
                step: decision.step,
                sentence,
                depth,
                is_root: inner.is_none(),
                distance: if is_relay { RELAY_DISTANCE } else { 0 },
                only_states_value: false,
                compares_data: false,
            });
        }
        if let Some(inner) = &inner {
            self.follow(inner, depth + 1);
        }
        for part in parts {
            // A callee's error that was turned into this one is as good as the decision.
            let is_error = part.subject(self.names.tape).is_some_and(|term| term.errno().is_some());
            let distance = if is_error { part.distance.min(1) } else { part.distance };
            let added = if is_obscure { RELAY_DISTANCE } else { 0 };
            self.add_part(part, depth, distance + added, None);
        }
    }

    /// Functions such as `security_capable` only call each module's hook, which the next line names.
    fn asks_security_modules(&self, condition: &Condition) -> bool {
        let tape = self.names.tape;
        let callee = condition.subject(tape).and_then(|subject| subject.callee(tape));
        callee.is_some_and(|frame| tape.frames[frame].function.name.starts_with("security_"))
    }

    /// A part that rests on a callee is told in one line, with the callee's root.
    fn add_part(&mut self, part: &Condition, depth: usize, distance: u32, lead: Option<&Sentence>) {
        let tape = self.names.tape;
        let is_noise = || is_noise(tape, part) && !self.is_telling_lookup(part);
        // A callee's root counts even if it is routine, unless it lies in an allocator or the like.
        let may_be_noise = lead.is_none() || is_in_library(tape, tape.frame_of(part.step));
        if distance > MAX_DISTANCE || may_be_noise && is_noise() {
            return;
        }
        let inner = self.inner(part, depth + distance as usize);
        let mut sentence = self.sentence(part, inner.is_some());
        if let Some(inner) = inner {
            let mut lead = Some(lead.unwrap_or(&sentence));
            for condition in &inner.conditions {
                self.add_part(condition, depth, distance + condition.distance, lead.take());
            }
            return;
        }
        // A path walk that fails under RCU is tried again without, so its mode is no cause.
        if sentence.text.contains(" & LOOKUP_RCU is ") {
            return;
        }
        let data: Vec<_> = sentence.operands.iter().filter(|operand| is_data(operand)).collect();
        if data.is_empty() || lead.is_some() && self.lines.iter().any(|line| line.step == part.step)
        {
            return;
        }
        let is_vague =
            data.into_iter().any(is_nameless) || lead.is_none() && only_finds_pointer(part);
        let distance = distance + if is_vague { NAMELESS_DISTANCE } else { 0 };
        let only_states_value = lead.is_none() && only_states_value(part);
        if let Some(lead) = lead {
            sentence.text = format!("{}, as {}", lead.text, sentence.text);
            sentence.operands.splice(..0, lead.operands.iter().cloned());
        }
        if distance <= MAX_DISTANCE
            && self.lines.iter().all(|line| line.sentence.text != sentence.text)
        {
            self.lines.push(Line {
                step: part.step,
                sentence,
                depth,
                is_root: false,
                distance,
                only_states_value,
                compares_data: matches!(&part.finding, Finding::Compared(test) if test.left.has_data() && test.right.has_data()),
            });
        }
    }

    /// The lookup whose result a condition tested, unless another function handed that on.
    fn own_lookup(&self, condition: &Condition) -> Option<usize> {
        let subject = condition.subject(self.names.tape)?;
        call::lookup(self.names, subject).filter(|&it| subject.callee(self.names.tape) == Some(it))
    }

    /// Whether a part compared two strings, or found nothing in a container.
    fn is_telling_lookup(&self, part: &Condition) -> bool {
        let tape = self.names.tape;
        let is_miss = || part.subject(tape).is_some_and(|subject| subject.value == 0);
        !part.is_remote
            && self.own_lookup(part).is_some_and(|it| call::compares_strings(tape, it) || is_miss())
    }

    /// The choice of the value that a condition tested.
    fn inner(&self, condition: &Condition, depth: usize) -> Option<Choice> {
        let tape = self.names.tape;
        if depth >= MAX_DEPTH {
            return None;
        }
        let is_earlier = |choice: &Choice| {
            choice.conditions.first().is_some_and(|first| first.step < condition.step)
        };
        let of_flag = condition.added_flag(tape).and_then(|term| Choice::of_flag(tape, term));
        if let Some(choice) = of_flag.filter(is_earlier) {
            return Some(choice);
        }
        let subject = condition.subject(tape)?;
        let only = |step, finding| Choice {
            made: step,
            conditions: vec![Condition::new(step, finding)],
            doubt: None,
        };
        if let Some(frame) = call::lookup(self.names, subject) {
            let step = tape.frames[frame].call.filter(|_| subject.callee(tape) != Some(frame))?;
            return Some(only(step, Finding::LookedUp(subject.clone(), frame)));
        }
        if let Some((step, word)) = subject.callee(tape).and_then(|it| call::first_word(tape, it)) {
            return Some(only(step, Finding::Value(word)));
        }
        let mut choice = Choice::of(tape, subject)?;
        choice.add_before_calls(tape, subject);
        if choice.conditions.is_empty() && matches!(condition.finding, Finding::Faulted(_)) {
            choice.conditions.push(Condition::new(choice.made, Finding::Made(subject.clone())));
        }
        Some(choice).filter(is_earlier)
    }

    /// If a callee's result is explained elsewhere, it is enough to say what it was.
    fn sentence(&self, condition: &Condition, is_explained: bool) -> Sentence {
        let (tape, writer) = (self.names.tape, Writer::new(self.names, condition.step));
        let is_explained = is_explained || self.own_lookup(condition).is_some();
        let subject = condition
            .subject(tape)
            .filter(|_| is_explained && !matches!(condition.finding, Finding::Faulted(_)));
        match subject.and_then(|term| Some((term, term.callee(tape)?))) {
            Some((term, callee)) => writer.returned(condition, term, callee),
            None => writer.condition(condition),
        }
    }
}
