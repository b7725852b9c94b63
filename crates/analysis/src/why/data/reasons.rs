//! Follows a choice down to its root, and picks the few conditions that tell most.

use super::choice::{Choice, MAX_DISTANCE};
use super::comparison::Relation;
use super::condition::{Condition, Finding};
use super::names::Names;
use super::words::{Sentence, Writer};
use crate::why::reason::Provenance;

const MAX_REASONS: usize = 5;
/// How many choices deep a value is followed.
const MAX_DEPTH: usize = 12;
/// The distance of a function that only hands a callee's verdict on.
const RELAY_DISTANCE: u32 = 4;
/// Added to the distance of a part that names nothing, or only says that a pointer is not null.
const DULLNESS: u32 = 3;

pub struct Line {
    pub step: usize,
    pub sentence: Sentence,
    /// How many choices lie above it.
    pub depth: usize,
    pub is_root: bool,
    distance: u32,
}

/// In reading order: each condition is followed by its own reasons.
pub fn lines(names: &Names<'_>, choice: &Choice) -> Vec<Line> {
    let mut gatherer = Gatherer { names, lines: Vec::new() };
    gatherer.follow(choice, 0);
    let mut lines = gatherer.lines;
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
        let distance = if is_relay { RELAY_DISTANCE } else { 0 };
        self.lines.push(Line {
            step: decision.step,
            sentence,
            depth,
            is_root: inner.is_none(),
            distance,
        });
        if let Some(inner) = &inner {
            self.follow(inner, depth + 1);
        }
        for part in parts {
            self.add_part(part, depth, part.distance, None);
        }
    }

    /// A part that rests on a callee is told in one line, with the callee's root.
    fn add_part(&mut self, part: &Condition, depth: usize, distance: u32, lead: Option<&Sentence>) {
        if distance > MAX_DISTANCE {
            return;
        }
        let inner = self.inner(part, depth + distance as usize);
        let mut sentence = self.sentence(part, inner.is_some());
        if let Some(inner) = inner {
            let mut lead = Some(lead.unwrap_or(&sentence));
            for condition in &inner.conditions {
                let depth = depth + usize::from(lead.is_none());
                self.add_part(condition, depth, distance + condition.distance, lead.take());
            }
            return;
        }
        let distance = distance + if is_dull(part, &sentence) { DULLNESS } else { 0 };
        if let Some(lead) = lead {
            sentence.text = format!("{}, as {}", lead.text, sentence.text);
            sentence.operands.splice(..0, lead.operands.iter().cloned());
        }
        if distance <= MAX_DISTANCE
            && self.lines.iter().all(|line| line.sentence.text != sentence.text)
        {
            self.lines.push(Line { step: part.step, sentence, depth, is_root: false, distance });
        }
    }

    /// The choice of the value that a condition tested.
    fn inner(&self, condition: &Condition, depth: usize) -> Option<Choice> {
        let tape = self.names.tape;
        let choice = Choice::of(tape, condition.subject(tape).filter(|_| depth < MAX_DEPTH)?)?;
        choice.conditions.first().is_some_and(|first| first.step < condition.step).then_some(choice)
    }

    /// If a callee's result is explained elsewhere, it is enough to say what it was.
    fn sentence(&self, condition: &Condition, is_explained: bool) -> Sentence {
        let (tape, writer) = (self.names.tape, Writer::new(self.names, condition.step));
        let subject = condition
            .subject(tape)
            .filter(|_| is_explained && !matches!(condition.finding, Finding::Faulted(_)));
        match subject.and_then(|term| Some((term, term.callee(tape)?))) {
            Some((term, callee)) => writer.returned(term, callee),
            None => writer.condition(condition),
        }
    }
}

fn is_dull(part: &Condition, sentence: &Sentence) -> bool {
    let is_pointer = matches!(&part.finding, Finding::Compared(test)
        if test.relation == Relation::Unequal && test.right.value == 0 && test.left.value >> 63 == 1);
    let mut named = sentence.operands.iter().filter(|operand| operand.name.is_some());
    is_pointer || named.all(|operand| operand.origin == Provenance::Result)
}
