//! The part of a call that is shown.

use crate::Recording;
use crate::call::{Call, Invocation};
use anyhow::{Result, bail};
use ptslice_decoder::{Class, Entry, Function};

pub struct Scope<'a> {
    pub recording: &'a Recording,
    pub call: &'a Call,
    /// The function that the view is narrowed to.
    pub function: Option<&'a str>,
    /// The outermost functions that are shown.
    pub tops: Vec<Invocation<'a>>,
    /// How many levels are shown.
    pub depth: usize,
}

impl<'a> Scope<'a> {
    /// Fails if `function` did not run in the covered classes.
    pub fn new(
        recording: &'a Recording,
        call: &'a Call,
        function: Option<&'a str>,
        depth: usize,
    ) -> Result<Self> {
        let tops = match function {
            Some(name) => invocations_of(call, name)?,
            None => call.bodies(),
        };
        Ok(Self { recording, call, function, tops, depth })
    }
}

/// Whether a function has this name, whatever suffix the compiler gave it.
pub(crate) fn is_named(function: &Function, wanted: &str) -> bool {
    let suffix = function.name.strip_prefix(wanted);
    suffix.is_some_and(|suffix| suffix.is_empty() || suffix.starts_with('.'))
}

/// The outermost covered invocations of a function.
fn invocations_of<'a>(call: &'a Call, wanted: &str) -> Result<Vec<Invocation<'a>>> {
    let is_named = |invocation: &Invocation<'_>| is_named(&invocation.function, wanted);
    let is_wanted = |invocation: &Invocation<'_>| is_named(invocation) && invocation.is_covered();
    let mut holds_wanted = Vec::<bool>::new();
    for subtree in call.distinct() {
        let is_below = subtree.children().any(|child| holds_wanted[child.subtree_id()]);
        holds_wanted.push(is_below || is_wanted(&subtree));
    }
    let (mut found, mut todo) = (Vec::new(), call.roots().collect::<Vec<_>>());
    while let Some(invocation) = todo.pop() {
        if is_wanted(&invocation) {
            found.push(invocation);
        } else {
            todo.extend(invocation.children().filter(|child| holds_wanted[child.subtree_id()]));
        }
    }
    if !found.is_empty() {
        found.reverse();
        return Ok(found);
    }
    let id = call.window.id;
    if let Some(uncovered) = call.distinct().find(is_named) {
        let class = uncovered.class.name();
        bail!("in window {id}, {wanted} ran only in the class {class}; add --include {class}");
    }
    let names = call.distinct().map(|invocation| &invocation.subtree().function.name);
    let likeness = |name: &str| strsim::jaro_winkler(wanted, name);
    match names.max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(near) if likeness(near) > 0.9 => {
            bail!("{wanted} did not run in window {id}; did you mean {near}?")
        }
        _ => bail!("{wanted} did not run in window {id}; it may have been inlined"),
    }
}

/// What an invocation is called if it is of another kind than its caller's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Label {
    Sleep,
    Interrupt,
    Softirq,
    Class(Class),
}

impl Label {
    pub fn of(invocation: Invocation<'_>) -> Option<Self> {
        let is_interrupt = invocation.entry == Entry::Interrupt;
        if !is_interrupt && invocation.caller()?.class == invocation.class {
            return None;
        }
        Some(match invocation.class {
            Class::Sched if invocation.has_pause => Self::Sleep,
            Class::Irq if is_interrupt => Self::Interrupt,
            Class::Irq => Self::Softirq,
            class => Self::Class(class),
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Sleep => "sleep",
            Self::Interrupt => "interrupt",
            Self::Softirq => "softirq",
            Self::Class(class) => class.name(),
        }
    }
}
