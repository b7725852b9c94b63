//! The cache lines that one CPU wrote and another touched, over many windows.

use super::lines::Contents;
use crate::cost::ledger::Site;
use ptslice_decoder::{Function, Window};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Each takes about 200 bytes.
const MAX_LINES: usize = 1 << 19;

/// What it finds doesn't depend on the order in which it is told of the windows.
#[derive(Default)]
pub struct Sharing {
    lines: BTreeMap<LineId, Uses>,
    /// How many uses it was told of.
    count: u64,
    /// Whether some lines weren't followed.
    pub is_partial: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct LineId {
    pub number: u64,
    /// For user memory.
    pub process: Option<u32>,
}

/// How one CPU first read or wrote a line in a window.
#[derive(Clone, Debug)]
pub struct Use {
    pub cpu: u32,
    pub is_write: bool,
    pub function: Arc<Function>,
    pub site: Option<Site>,
    pub contents: Contents,
}

/// A window's place among the others: by its end, and then by its id.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Turn(u64, u64);

impl Turn {
    pub fn of(window: &Window) -> Self {
        Self(window.end_ns.unwrap_or(u64::MAX), window.id)
    }
}

#[derive(Clone)]
struct Ranked {
    /// The number tells the uses of one window apart.
    rank: (Turn, u64),
    used: Use,
}

/// Each is the first of its kind.
struct Uses {
    first: Ranked,
    on_other_cpu: Option<Ranked>,
    write: Option<Ranked>,
}

impl Uses {
    fn add(&mut self, mut new: Ranked) {
        let comes_before =
            |new: &Ranked, old: &Option<Ranked>| old.as_ref().is_none_or(|old| new.rank < old.rank);
        if new.used.is_write && comes_before(&new, &self.write) {
            self.write = Some(new.clone());
        }
        if new.rank < self.first.rank {
            std::mem::swap(&mut new, &mut self.first);
        }
        if new.used.cpu != self.first.used.cpu && comes_before(&new, &self.on_other_cpu) {
            self.on_other_cpu = Some(new);
        }
    }
}

/// Lines that were shared in the same way. The CPUs are those of one of them.
pub struct SharedLines {
    pub count: u64,
    pub write: Use,
    pub other: Use,
}

impl Sharing {
    pub(super) fn add(&mut self, line: LineId, turn: Turn, used: Use) {
        self.count += 1;
        self.add_ranked(line, Ranked { rank: (turn, self.count), used });
    }

    /// `other` was told of other windows.
    pub fn join(mut self, other: Self) -> Self {
        for (line, Uses { first, on_other_cpu, write }) in other.lines {
            let all = [Some(first), on_other_cpu, write].into_iter().flatten();
            all.for_each(|one| self.add_ranked(line, one));
        }
        Self { is_partial: self.is_partial || other.is_partial, ..self }
    }

    fn add_ranked(&mut self, line: LineId, new: Ranked) {
        let first = || Uses { first: new.clone(), on_other_cpu: None, write: None };
        self.lines.entry(line).or_insert_with(first).add(new);
        if self.lines.len() > MAX_LINES {
            self.lines.pop_last();
            self.is_partial = true;
        }
    }

    /// Those with names first, and of them the most common.
    pub fn finish(self) -> Vec<SharedLines> {
        let mut groups = BTreeMap::new();
        for Uses { first, on_other_cpu, write } in self.lines.into_values() {
            let Some((write, on_other_cpu)) = write.zip(on_other_cpu) else { continue };
            let other = if first.used.cpu == write.used.cpu { on_other_cpu } else { first };
            let (write, other) = (write.used, other.used);
            let key = [&write, &other].map(|one| (one.contents.clone(), one.function.name.clone()));
            groups.entry(key).or_insert(SharedLines { count: 0, write, other }).count += 1;
        }
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_by_key(|group| (group.write.contents.fields.is_none(), Reverse(group.count)));
        groups
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Recording;

    /// Each use is told by its site, which is its place in the true order.
    #[test]
    fn the_first_uses_are_found_in_any_order_and_across_threads() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/uname.ptpack");
        let call = Recording::open(path.as_ref()).unwrap().call(1).unwrap();
        let function = call.roots().next().unwrap().function.clone();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let random_use = |address| Use {
                cpu: random.u32(..3),
                is_write: random.u32(..3) == 0,
                function: function.clone(),
                site: Some(Site { view: Default::default(), address }),
                contents: Contents::default(),
            };
            let mut uses: Vec<_> = (0..5).map(random_use).collect();
            let place = |used: &Use| used.site.unwrap().address;
            let expected = uses.iter().find(|used| used.is_write).and_then(|write| {
                Some([write, uses.iter().find(|used| used.cpu != write.cpu)?].map(place))
            });

            random.shuffle(&mut uses);
            let mut threads = [(); 3].map(|()| Sharing::default());
            for used in uses {
                let line = LineId { number: 1, process: None };
                threads[random.usize(..3)].add(line, Turn(place(&used), 0), used);
            }
            let found = threads.into_iter().reduce(Sharing::join).unwrap().finish().pop();
            assert_eq!(found.map(|lines| [&lines.write, &lines.other].map(place)), expected);
        }
    }
}
