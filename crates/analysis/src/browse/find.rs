//! Places in a call: a function by its name, the branch that `why` names, and where two calls part.

use super::folds::{Spot, shown_children};
use crate::call::{Call, Invocation, Item};
use crate::code::{addresses_of, symbolic};
use crate::show::Scope;
use crate::why::{Answer, Origin, Site};
use ptslice_decoder::{Block, Branch, Class, Trace};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Backward,
}

/// By subtree, whether it or one below it is wanted. A search passes over the others.
fn holders(call: &Call, is_wanted: impl Fn(Invocation<'_>) -> bool) -> Vec<bool> {
    let mut holds = Vec::<bool>::new();
    for subtree in call.distinct() {
        holds.push(is_wanted(subtree) || subtree.children().any(|child| holds[child.subtree_id()]));
    }
    holds
}

/// The nearest function past a spot with some text in its name. It goes round at the end.
pub fn function(scope: &Scope<'_>, text: &str, from: Spot, direction: Direction) -> Option<Spot> {
    let text = text.to_lowercase();
    let is_named =
        |invocation: Invocation<'_>| invocation.function.name.to_lowercase().contains(&text);
    let search =
        NameSearch { holds: holders(scope.call, is_named), is_named: &is_named, direction };
    let from_the_end = || search.among(scope.tops.clone(), 0, None);
    search.among(scope.tops.clone(), 0, Some(from)).or_else(from_the_end)
}

struct NameSearch<'s> {
    holds: Vec<bool>,
    is_named: &'s dyn Fn(Invocation<'_>) -> bool,
    direction: Direction,
}

impl NameSearch<'_> {
    fn among(
        &self,
        siblings: Vec<Invocation<'_>>,
        depth: usize,
        from: Option<Spot>,
    ) -> Option<Spot> {
        let mut candidates = siblings.into_iter().filter(|one| self.holds[one.subtree_id()]);
        match self.direction {
            Direction::Forward => candidates.find_map(|one| self.within(one, depth, from)),
            Direction::Backward => candidates.rev().find_map(|one| self.within(one, depth, from)),
        }
    }

    fn within(&self, invocation: Invocation<'_>, depth: usize, from: Option<Spot>) -> Option<Spot> {
        let spot = Spot { position: invocation.start(), depth };
        let itself = (self.is_named)(invocation).then_some(spot);
        let below = || self.among(shown_children(invocation), depth + 1, from);
        match (self.direction, from) {
            (Direction::Forward, Some(from)) if invocation.end() < from.position => None,
            (Direction::Forward, Some(from)) if spot <= from => below(),
            (Direction::Forward, _) => itself.or_else(below),
            (Direction::Backward, Some(from)) if spot >= from => None,
            (Direction::Backward, _) => below().or(itself),
        }
    }
}

/// The runs of the instruction that an answer names, from the same callers and the same way.
pub struct Runs {
    /// The position of the last.
    pub last: u64,
    pub count: u64,
}

/// Finds an answer's deciding branch. Without one, it finds where the error was made or read.
pub fn decision(scope: &Scope<'_>, answer: &Answer) -> Option<Runs> {
    let (site, taken) = deciding_site(answer)?;
    let is_at_site =
        |item: Item<'_>| matches!(item, Item::Block(block, _) if has(block, site, taken));
    let holds = holders(scope.call, |subtree| subtree.items().any(is_at_site));
    let trace = &scope.recording.trace;
    let mut search = SiteSearch { trace, site, taken, holds, calls: Vec::new(), runs: None };
    scope.call.roots().for_each(|root| search.visit(root));
    search.runs
}

fn deciding_site(answer: &Answer) -> Option<(&Site, Option<bool>)> {
    if let Some(reason) = answer.because.first() {
        return Some((&reason.site, reason.taken));
    }
    match answer.origins.first() {
        Some(Origin { decision: Some(decision), .. }) => Some((&decision.site, decision.taken)),
        Some(origin) => Some((&origin.made, None)),
        None => Some((answer.site.as_ref().or(answer.loaded.as_ref())?, None)),
    }
}

fn has(block: &Block, site: &Site, taken: Option<bool>) -> bool {
    (block.address..=block.last).contains(&site.place.address)
        && taken.is_none_or(|taken| block.taken == taken)
}

struct SiteSearch<'s> {
    trace: &'s Trace,
    site: &'s Site,
    taken: Option<bool>,
    holds: Vec<bool>,
    /// The address of each call that led here.
    calls: Vec<u64>,
    runs: Option<Runs>,
}

impl SiteSearch<'_> {
    fn visit(&mut self, invocation: Invocation<'_>) {
        if !self.holds[invocation.subtree_id()] {
            return;
        }
        let outside = self.calls.len();
        self.calls.extend(invocation.call_site().map(|block| block.last));
        let mut callers = self.site.callers.iter().rev().zip(self.calls.iter().rev());
        let has_callers = callers.all(|(caller, &call)| caller.place.address == call);
        for item in invocation.items() {
            match item {
                Item::Child(child) => self.visit(child),
                Item::Block(block, start) if has_callers && has(block, self.site, self.taken) => {
                    let is_before = |&address: &u64| address < self.site.place.address;
                    let before = addresses_of(self.trace, block).take_while(is_before).count();
                    let count = self.runs.as_ref().map_or(0, |runs| runs.count) + 1;
                    self.runs = Some(Runs { last: start + before as u64, count });
                }
                Item::Block(..) => {}
            }
        }
        self.calls.truncate(outside);
    }
}

/// Where two calls first go different ways.
pub enum Difference {
    None,
    /// They share no branch.
    AtStart,
    /// The last branch that both ran.
    At {
        /// Such as `vfs_read+0x1c`.
        place: String,
        positions: [u64; 2],
        /// Whether only one took it. Otherwise its targets differ, or one faulted or ended after it.
        is_taken_by_one: bool,
    },
}

/// Interrupts and thunks make no difference, as in `diff`.
pub fn first_difference(trace: &Trace, calls: [&Call; 2]) -> Difference {
    let mut sides = calls.map(|call| {
        call.blocks().filter(|(block, _)| {
            let is_compared = call.classes.contains(block.class) && block.class != Class::Irq;
            is_compared && !block.is_thunk && block.branch != Branch::None
        })
    });
    let offset = |block: &Block| block.last.wrapping_sub(block.symbol_start);
    let mut shared = None;
    loop {
        match sides.each_mut().map(Iterator::next) {
            [None, None] => return Difference::None,
            [Some(a), Some(b)] if offset(a.0) == offset(b.0) && a.0.symbol == b.0.symbol => {
                shared = Some([a, b]);
                if a.0.taken != b.0.taken {
                    break;
                }
            }
            _ => break,
        }
    }
    let Some(both @ [(first, _), (second, _)]) = shared else { return Difference::AtStart };
    Difference::At {
        place: symbolic(trace, first.view, first.last),
        positions: both
            .map(|(block, start)| start + u64::from(block.instructions).saturating_sub(1)),
        is_taken_by_one: first.taken != second.taken,
    }
}
