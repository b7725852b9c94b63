//! One window, replayed with its values, and the questions that it can answer.

use super::answerer::Answerer;
use super::names::Names;
use super::recorder::{Recorder, is_named};
use super::subject;
use super::tape::{Kind, Tape};
use super::trail::Source;
use crate::source::Sources;
use crate::types::{Labels, Types};
use crate::values::{Event, Memory, Missing, Values};
use crate::why::answer::{Answer, Subject};
use anyhow::{Context, Result, bail};
use iced_x86::Register;
use ptslice_decoder::{Class, FoldedSteps, Step, Trace, Window};

/// How many instructions of a window are kept, of all classes. Each takes about 100 bytes.
const MAX_INSTRUCTIONS: u64 = 1_500_000;

pub struct Replayed<'a> {
    window: &'a Window,
    tape: Tape<'a>,
    types: &'a Types,
    labels: Labels<'a>,
    memory: Memory,
}

impl<'a> Replayed<'a> {
    /// Of a long window, it keeps the part that ends with the window, or with the last run of `focus`.
    pub fn new(
        trace: &'a Trace,
        values: &'a Values<'_>,
        types: &'a Types,
        window: &'a Window,
        steps: &'a FoldedSteps,
        focus: Option<&'a str>,
    ) -> Result<Self, Missing> {
        let end = end_of(steps, focus).max(MAX_INSTRUCTIONS);
        let mut recorder = Recorder::new(trace, end - MAX_INSTRUCTIONS, focus);
        let (mut replay, mut labels) = (values.replay(window, steps), Labels::new(types));
        while let Some(event) = replay.advance()? {
            // Most of a window is often interrupts, and an answer should not depend on them.
            let is_aside = matches!(event, Event::Instruction)
                && matches!(replay.current().class, Class::Irq | Class::Tracer)
                && !recorder.is_keeping();
            if !is_aside {
                labels.observe(&event, &replay);
            }
            match event {
                Event::Step(step) => {
                    recorder.step(step, replay.registers().get(Register::RDI).unwrap_or_default())
                }
                Event::Instruction if replay.current().index >= end => break,
                Event::Instruction => {
                    recorder.instruction(replay.current(), replay.memory(), Kind::Retired)
                }
                Event::Unfinished => {
                    recorder.instruction(replay.current(), replay.memory(), Kind::Unfinished)
                }
            }
        }
        Ok(Self { window, tape: recorder.finish(), types, labels, memory: replay.memory().clone() })
    }

    /// Whether the window's beginning was left out.
    pub fn is_cut(&self) -> bool {
        self.tape.is_cut
    }

    /// `None` if the result wasn't made in the part that was kept.
    pub fn result(&self, sources: &mut Sources<'_>) -> Result<Option<Answer>> {
        let Some(term) = subject::result(&self.tape) else { return Ok(None) };
        if term.errno() != self.window.errno()
            || matches!(term.core().source(), Some(Source::Start(_)))
        {
            return Ok(None);
        }
        let mut answer = self.blank(Subject::Result);
        Answerer { names: &self.names(), sources }.explain(&term, &mut answer)?;
        Ok(Some(answer))
    }

    pub fn crash(&self, sources: &mut Sources<'_>) -> Result<Answer> {
        let mut answer = self.blank(Subject::Crash);
        Answerer { names: &self.names(), sources }.explain_crash(&mut answer)?;
        Ok(answer)
    }

    pub fn carried(&self, sources: &mut Sources<'_>) -> Result<Vec<Answer>> {
        let names = self.names();
        let mut answerer = Answerer { names: &names, sources };
        let each = subject::carried(&names).into_iter().map(|(subject, term)| {
            let mut answer = self.blank(subject);
            answerer.explain(&term, &mut answer).map(|()| answer)
        });
        each.collect()
    }

    pub fn function(&self, sources: &mut Sources<'_>, function: &str) -> Result<Answer> {
        let (names, id) = (self.names(), self.window.id);
        let (frame, term) = subject::function_result(&names, function).with_context(|| {
            format!(
                "{function} did not return in window {id}, or is inlined; `ptslice show -w {id}` lists what ran"
            )
        })?;
        if names.signature(frame).is_some_and(|signature| signature.result.is_none()) {
            bail!("{function} returns nothing; name a function that it calls, or its caller");
        }
        let value = names.value(&names.result_style(frame), term.value, term.size);
        let name = self.tape.frames[frame].function.name.clone();
        let mut answer = self.blank(Subject::Function { name, value });
        Answerer { names: &names, sources }.explain(&term, &mut answer)?;
        Ok(answer)
    }

    fn blank(&self, subject: Subject) -> Answer {
        Answer { subject, from_values: true, ..Answer::blank(self.window) }
    }

    fn names(&self) -> Names<'_> {
        let arguments = self.tape.trace.arguments(self.window).unwrap_or_default();
        Names {
            tape: &self.tape,
            types: self.types,
            labels: &self.labels,
            memory: &self.memory,
            syscall: &self.window.name,
            arguments: arguments.iter().map(|argument| argument.value).collect(),
        }
    }
}

/// How many instructions run up to the last return of a function, or else in all.
fn end_of(steps: &FoldedSteps, function: Option<&str>) -> u64 {
    let (mut count, mut end, mut stack) = (0, None, Vec::new());
    for step in steps.iter() {
        match &*step {
            Step::Block(block) => count += u64::from(block.instructions),
            Step::Enter { function: entered, .. } => {
                stack.push(function.is_some_and(|name| is_named(entered, name)))
            }
            Step::Leave if stack.pop() == Some(true) => end = Some(count),
            _ => {}
        }
    }
    end.unwrap_or(count)
}
