//! A call's tree in time order, with rows only for what is open.
//!
//! A repeat stays closed until it is spelled out, so an open row is always one invocation.

use crate::call::Invocation;
use crate::show::tree::{Folding, FunctionRow, Repeat, Row, Sibling, Tree};
use crate::show::{Label, Remark, Scope, placed_remarks};
use rustc_hash::FxHashSet;
use std::ops::Range;
use std::rc::Rc;

/// A call of at most this many functions starts all open.
const FEW_CALLS: u64 = 100;
/// In a longer one, the functions start open that have this part of its instructions.
const OPENING_SHARE: f64 = 0.05;
/// Unless they made more calls than this, which would push all else out of sight.
const FEW_CALLEES: usize = 500;
/// Opening all below a function stops after about this many rows.
pub const MAX_OPENED: usize = 20_000;

const ONCE: Repeat = Repeat { rounds: 1, period: 1, member: 0 };

/// Where a row stands. Rows are in the order of their spots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Spot {
    pub position: u64,
    pub depth: usize,
}

impl Spot {
    /// Of the innermost function at a position.
    pub fn innermost(position: u64) -> Self {
        Self { position, depth: usize::MAX }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Leaf,
    Closed,
    Open,
    /// It stands for several calls.
    Repeated,
}

pub struct FoldRow<'a> {
    pub row: Row<'a>,
    /// Its place among its siblings, after that of each of its callers.
    pub path: Rc<[Sibling]>,
    pub state: State,
    /// Whether a gap, a mark or a PTWRITE value in it has no row.
    pub hides_remarks: bool,
    position: u64,
    /// The positions of the function, or of its whole repeat.
    span: Range<u64>,
}

impl<'a> FoldRow<'a> {
    pub fn spot(&self) -> Spot {
        Spot { position: self.position, depth: self.path.len() }
    }

    /// Of a repeat, the first.
    pub fn invocation(&self) -> Option<Invocation<'a>> {
        match &self.row {
            Row::Function(function) => Some(function.first),
            Row::Remark(_) => None,
        }
    }
}

/// What is opened beside that which is open already.
#[derive(Clone, Copy)]
enum Opening {
    Nothing,
    /// What holds a remark; and what has this many instructions, is no fault, and has few callees.
    Above(u64),
    /// Every function, until there are too many rows.
    All,
    /// What hides a spot.
    Towards(Spot),
}

pub struct Folds<'a> {
    scope: &'a Scope<'a>,
    tree: Tree<'a, 'a>,
    remarks: Vec<(u64, Remark<'a>)>,
    open: FxHashSet<Spot>,
    /// The first spot of each repeat that is spelled out.
    unrolled: FxHashSet<Spot>,
    opening: Opening,
    is_cut_short: bool,
    rows: Vec<FoldRow<'a>>,
}

/// The rows directly below an invocation's, as `show` has them.
pub(super) fn shown_children(invocation: Invocation<'_>) -> Vec<Invocation<'_>> {
    if invocation.is_covered() {
        invocation.children().collect()
    } else {
        invocation.covered_children()
    }
}

impl<'a> Folds<'a> {
    pub fn new(scope: &'a Scope<'a>) -> Self {
        let mut folds = Self {
            scope,
            tree: Tree::new(scope, Folding::Folded),
            remarks: placed_remarks(scope),
            open: FxHashSet::default(),
            unrolled: FxHashSet::default(),
            opening: Opening::Nothing,
            is_cut_short: false,
            rows: Vec::new(),
        };
        let calls: u64 = scope.tops.iter().map(|top| 1 + top.descendants).sum();
        let instructions: u64 = scope.tops.iter().map(|top| top.inclusive).sum();
        let share = if calls <= FEW_CALLS { 0.0 } else { OPENING_SHARE };
        folds.lay_out(Opening::Above((instructions as f64 * share) as u64));
        folds
    }

    pub fn rows(&self) -> &[FoldRow<'a>] {
        &self.rows
    }

    /// Opens a function; of a repeat, which is spelled out, the first. Returns its row.
    pub fn open(&mut self, index: usize) -> usize {
        match self.rows.get(index) {
            Some(row) if matches!(row.state, State::Closed | State::Repeated) => {
                let spot = row.spot();
                self.open.insert(spot);
                self.reveal(spot).unwrap_or(index)
            }
            _ => index,
        }
    }

    pub fn close(&mut self, index: usize) {
        if self.rows.get(index).is_some_and(|row| self.open.remove(&row.spot())) {
            self.lay_out_row(index, Opening::Nothing);
        }
    }

    /// Opens all functions below a row, but no repeat. Returns whether it got through.
    pub fn open_all(&mut self, index: usize) -> bool {
        self.is_cut_short = false;
        self.lay_out_row(index, Opening::All);
        !self.is_cut_short
    }

    /// Closes all below a row, and folds the repeats there again.
    pub fn close_all(&mut self, index: usize) {
        let Some(row) = self.rows.get(index) else { return };
        let is_outside =
            |spot: &Spot| spot.depth <= row.path.len() || !row.span.contains(&spot.position);
        self.open.retain(is_outside);
        self.unrolled.retain(is_outside);
        self.lay_out_row(index, Opening::Nothing);
    }

    /// Opens what hides a spot, and returns the row of the function there.
    pub fn reveal(&mut self, spot: Spot) -> Option<usize> {
        let holder = self.holder(spot)?;
        match self.rows[holder].state {
            State::Repeated => self.lay_out(Opening::Towards(spot)),
            State::Closed => self.lay_out_row(holder, Opening::Towards(spot)),
            State::Leaf | State::Open => return Some(holder),
        }
        self.holder(spot)
    }

    /// The innermost row of a function that has a spot.
    fn holder(&self, spot: Spot) -> Option<usize> {
        let up_to_it = self.rows.partition_point(|row| row.position <= spot.position);
        self.rows[..up_to_it].iter().rposition(|row| {
            let holds_it = row.span.contains(&spot.position) && row.path.len() <= spot.depth;
            row.invocation().is_some() && (holds_it || row.spot() == spot)
        })
    }

    pub fn caller(&self, index: usize) -> Option<usize> {
        let depth = self.rows.get(index)?.path.len();
        self.rows[..index].iter().rposition(|row| row.path.len() < depth)
    }

    pub fn next_sibling(&self, index: usize) -> Option<usize> {
        self.rows_at_depth(self.rows.get(index)?.path.len(), index + 1..self.rows.len()).next()
    }

    pub fn previous_sibling(&self, index: usize) -> Option<usize> {
        self.rows_at_depth(self.rows.get(index)?.path.len(), (0..index).rev()).next()
    }

    /// The first of those with the most instructions.
    pub fn longest_child(&self, index: usize) -> Option<usize> {
        let depth = self.rows.get(index)?.path.len() + 1;
        let instructions = |&child: &usize| match &self.rows[child].row {
            Row::Function(function) => function.first.inclusive * function.count,
            Row::Remark(_) => 0,
        };
        let children = self.rows_at_depth(depth, index + 1..self.rows.len());
        children.min_by_key(|child| std::cmp::Reverse(instructions(child)))
    }

    /// Those before the first that is less deep.
    fn rows_at_depth(
        &self,
        depth: usize,
        indexes: impl Iterator<Item = usize>,
    ) -> impl Iterator<Item = usize> {
        let depth_of = |index: usize| self.rows[index].path.len();
        let below = indexes.take_while(move |&index| depth_of(index) >= depth);
        below.filter(move |&index| depth_of(index) == depth)
    }

    fn lay_out(&mut self, opening: Opening) {
        self.opening = opening;
        self.rows.clear();
        let top: Rc<[Sibling]> = Rc::new([]);
        self.add_level(&self.scope.tops, [top.clone(), top], 0..u64::MAX);
    }

    /// Makes the rows of one function again, and leaves the others as they are.
    fn lay_out_row(&mut self, index: usize, opening: Opening) {
        let Some(row) = self.rows.get(index).filter(|row| row.state != State::Repeated) else {
            return;
        };
        let Some(invocation) = row.invocation() else { return };
        let (span, path) = (row.span.clone(), row.path.clone());
        let below = self.rows[index + 1..].iter().take_while(|row| row.path.len() > path.len());
        let old = index..=index + below.count();
        let mut all = std::mem::take(&mut self.rows);
        self.opening = opening;
        self.add_function(&[invocation], ONCE, span, path);
        all.splice(old, self.rows.drain(..));
        self.rows = all;
    }

    /// `paths` are those of a row that more follow, and of the last. The remarks at `positions` get
    /// rows at this level or below it.
    fn add_level(
        &mut self,
        mut siblings: &[Invocation<'a>],
        paths: [Rc<[Sibling]>; 2],
        mut positions: Range<u64>,
    ) {
        let mut spelled_out = 0;
        while let Some(first) = siblings.first() {
            let mut repeat = ONCE;
            if spelled_out == 0 {
                let found = self.tree.repeat_at(siblings);
                let length = found.rounds * found.period;
                let span = first.start()..siblings[length - 1].end();
                if length == 1 || self.is_unrolled(span, paths[0].len()) {
                    spelled_out = length;
                } else {
                    repeat = found;
                }
            }
            spelled_out = spelled_out.saturating_sub(1);
            let (group, rest) = siblings.split_at(repeat.rounds * repeat.period);
            let span = first.start()..group[group.len() - 1].end();
            self.add_remarks(positions.start..span.start + 1, &paths[0]);
            for member in 0..repeat.period {
                let is_last = rest.is_empty() && member + 1 == repeat.period;
                let path = paths[usize::from(is_last)].clone();
                self.add_function(group, Repeat { member, ..repeat }, span.clone(), path);
            }
            positions.start = span.end.max(span.start + 1);
            siblings = rest;
        }
        self.add_remarks(positions, &paths[1]);
    }

    fn add_function(
        &mut self,
        group: &[Invocation<'a>],
        repeat: Repeat,
        span: Range<u64>,
        path: Rc<[Sibling]>,
    ) {
        let (first, count) = (group[repeat.member], repeat.rounds as u64);
        let inside = span.start + 1..span.end;
        let remarks = self.remarks_at(inside.clone()).len();
        let has_children =
            if first.is_covered() { first.descendants > 0 } else { first.inclusive > 0 };
        let state = if count > 1 {
            State::Repeated
        } else if !has_children && remarks == 0 {
            State::Leaf
        } else if self.is_open(first, path.len(), remarks) {
            State::Open
        } else {
            State::Closed
        };
        let alike = group[repeat.member..].iter().step_by(repeat.period);
        let hides_calls = state != State::Open && first.is_covered() && has_children;
        let row = Row::Function(FunctionRow {
            first,
            count,
            label: if path.is_empty() { None } else { Label::of(first) },
            repeat: (count > 1).then_some(repeat),
            hidden_calls: hides_calls.then_some(first.descendants * count),
            time: if self.tree.has_times { alike.map(|one| one.duration()).sum() } else { None },
        });
        let hides_remarks = state != State::Open && remarks > 0;
        let position = first.start();
        self.rows.push(FoldRow { row, path: path.clone(), state, hides_remarks, position, span });
        if state == State::Open {
            let below = |place| path.iter().copied().chain([place]).collect();
            let paths = [Sibling::MoreFollow, Sibling::Last].map(below);
            self.add_level(&shown_children(first), paths, inside);
        }
    }

    fn add_remarks(&mut self, positions: Range<u64>, path: &Rc<[Sibling]>) {
        for &(position, remark) in &self.remarks[self.remarks_at(positions)] {
            self.rows.push(FoldRow {
                row: Row::Remark(remark),
                path: path.clone(),
                state: State::Leaf,
                hides_remarks: false,
                position,
                span: position..position,
            });
        }
    }

    /// Their indexes.
    fn remarks_at(&self, positions: Range<u64>) -> Range<usize> {
        let before = |position| self.remarks.partition_point(|&(at, _)| at < position);
        before(positions.start)..before(positions.end.max(positions.start))
    }

    fn is_open(&mut self, invocation: Invocation<'_>, depth: usize, remarks: usize) -> bool {
        let spot = Spot { position: invocation.start(), depth };
        let has_room = self.rows.len() < MAX_OPENED;
        let opens = match self.opening {
            Opening::Nothing => false,
            Opening::Above(_) if remarks > 0 => has_room,
            Opening::Above(least) => {
                let is_long = invocation.inclusive >= least && !invocation.is_fault();
                has_room && is_long && invocation.children().nth(FEW_CALLEES).is_none()
            }
            Opening::All => {
                self.is_cut_short |= !has_room;
                has_room
            }
            Opening::Towards(goal) => {
                depth < goal.depth && (spot.position..invocation.end()).contains(&goal.position)
            }
        };
        if opens {
            self.open.insert(spot);
        }
        self.open.contains(&spot)
    }

    fn is_unrolled(&mut self, span: Range<u64>, depth: usize) -> bool {
        let spot = Spot { position: span.start, depth };
        if let Opening::Towards(goal) = self.opening
            && depth <= goal.depth
            && span.contains(&goal.position)
        {
            self.unrolled.insert(spot);
        }
        self.unrolled.contains(&spot)
    }
}
