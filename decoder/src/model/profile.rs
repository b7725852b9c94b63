//! Instructions by calling context, and the table of hot functions.

use super::step::Function;
use ptslice_kernel::Class;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Where the counted windows spent the instructions of the included classes.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Profile {
    /// A forest; each context comes after its parent. Faults hang under the function that took
    /// them. Interrupts are trees of their own, since they have nothing to do with what they hit.
    pub contexts: Vec<Context>,
}

/// A function, reached through one chain of callers.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Context {
    /// An index into [`Profile::contexts`].
    pub parent: Option<usize>,
    /// The function.
    pub function: Arc<Function>,
    /// The class of its instructions.
    pub class: Class,
    /// Its own instructions, with those of the thunks that it used.
    pub self_instructions: u64,
    /// Those, and all below.
    pub inclusive: u64,
    /// How often it was called or jumped to.
    pub calls: u64,
}

/// A function's sums over all its contexts.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct HotFunction {
    /// The function.
    pub function: Arc<Function>,
    /// Its own instructions, with those of the thunks that it used.
    pub self_instructions: u64,
    /// Those, and all below; recursion counts once.
    pub inclusive: u64,
    /// How often it was called or jumped to.
    pub calls: u64,
}

impl Profile {
    /// The functions, hottest first.
    pub fn functions(&self) -> Vec<HotFunction> {
        enum Visit {
            Enter { context: usize },
            Leave { row: usize },
        }
        // By context: its last child, and the sibling before it.
        let mut last_child = vec![None; self.contexts.len()];
        let mut earlier_sibling = last_child.clone();
        let mut to_visit = Vec::new();
        for (index, context) in self.contexts.iter().enumerate() {
            match context.parent {
                Some(parent) => earlier_sibling[index] = last_child[parent].replace(index),
                None => to_visit.push(Visit::Enter { context: index }),
            }
        }
        let mut functions = Vec::<HotFunction>::new();
        // By row: how many contexts of that function enclose the one being visited.
        let mut depths = Vec::<u32>::new();
        let mut row_of = FxHashMap::default();
        while let Some(visit) = to_visit.pop() {
            let index = match visit {
                Visit::Enter { context } => context,
                Visit::Leave { row } => {
                    depths[row] -= 1;
                    continue;
                }
            };
            let context = &self.contexts[index];
            let row = *row_of.entry(Arc::as_ptr(&context.function)).or_insert_with(|| {
                let function = context.function.clone();
                functions.push(HotFunction {
                    function,
                    self_instructions: 0,
                    inclusive: 0,
                    calls: 0,
                });
                depths.push(0);
                functions.len() - 1
            });
            let sums = &mut functions[row];
            sums.self_instructions += context.self_instructions;
            sums.calls += context.calls;
            if depths[row] == 0 {
                sums.inclusive += context.inclusive;
            }
            depths[row] += 1;
            to_visit.push(Visit::Leave { row });
            let first = to_visit.len();
            let children =
                std::iter::successors(last_child[index], |&child| earlier_sibling[child]);
            to_visit.extend(children.map(|context| Visit::Enter { context }));
            to_visit[first..].reverse();
        }
        functions.sort_by(|a, b| {
            let heat = |row: &HotFunction| (row.self_instructions, row.inclusive);
            heat(b).cmp(&heat(a)).then_with(|| a.function.name.cmp(&b.function.name))
        });
        functions
    }
}
