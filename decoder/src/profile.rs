//! Instructions by calling context, summed over windows, and the table of hot functions.

use crate::Class;
use crate::memo::Memo;
use crate::window::sites::{Function, FunctionId};
use rustc_hash::FxHashMap;
use std::sync::Arc;

pub(crate) type NodeId = u32;
pub(crate) const NO_NODE: NodeId = NodeId::MAX;
/// About 60 MB. Further contexts lose their callers and start again at the top.
const MAX_NODES: usize = 1_000_000;

#[derive(Clone, Copy)]
pub(crate) struct Cost {
    pub node: NodeId,
    pub instructions: u16,
    pub calls: u16,
}

/// The tree while it grows.
#[derive(Default)]
pub(crate) struct Tree {
    /// Each with its parent.
    nodes: Memo<(NodeId, FunctionId, Class)>,
    /// Instructions and calls, by node.
    sums: Vec<(u64, u64)>,
    pub is_cut: bool,
}

impl Tree {
    pub fn child(&mut self, parent: NodeId, function: FunctionId, class: Class) -> NodeId {
        let mut key = (parent, function, class);
        if self.nodes.len() >= MAX_NODES && self.nodes.find(&key).is_none() {
            (key.0, self.is_cut) = (NO_NODE, true);
        }
        let node = self.nodes.id(key);
        self.sums.resize(self.nodes.len(), (0, 0));
        node
    }

    pub fn add(&mut self, node: NodeId, instructions: u64, calls: u64) {
        if let Some(sums) = self.sums.get_mut(node as usize) {
            *sums = (sums.0 + instructions, sums.1 + calls);
        }
    }

    /// Keeps the contexts in which something ran.
    pub fn finish(self, functions: &[Arc<Function>]) -> Profile {
        let mut inclusive: Vec<_> = self.sums.iter().map(|sums| sums.0).collect();
        for index in (0..inclusive.len()).rev() {
            let (parent, ..) = self.nodes[index as NodeId];
            if parent != NO_NODE {
                inclusive[parent as usize] += inclusive[index];
            }
        }
        let mut places = vec![None; inclusive.len()];
        let mut contexts = Vec::new();
        for (index, &(own, calls)) in self.sums.iter().enumerate() {
            let (parent, function, class) = self.nodes[index as NodeId];
            if inclusive[index] > 0 {
                places[index] = Some(contexts.len());
                contexts.push(Context {
                    parent: places.get(parent as usize).copied().flatten(),
                    function: functions[function as usize].clone(),
                    class,
                    self_instructions: own,
                    inclusive: inclusive[index],
                    calls,
                });
            }
        }
        Profile { contexts }
    }
}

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
        let mut children = vec![Vec::new(); self.contexts.len() + 1];
        for (index, context) in self.contexts.iter().enumerate() {
            children[context.parent.map_or(0, |parent| parent + 1)].push(index);
        }
        let mut rows = Vec::<(HotFunction, u32)>::new();
        let mut row_of = FxHashMap::default();
        // An entry with a row closes its context.
        let mut todo: Vec<(usize, Option<usize>)> =
            children[0].iter().map(|&root| (root, None)).collect();
        while let Some((index, closes)) = todo.pop() {
            if let Some(row) = closes {
                rows[row].1 -= 1;
                continue;
            }
            let context = &self.contexts[index];
            let row = *row_of.entry(Arc::as_ptr(&context.function)).or_insert_with(|| {
                let function = context.function.clone();
                rows.push((
                    HotFunction { function, self_instructions: 0, inclusive: 0, calls: 0 },
                    0,
                ));
                rows.len() - 1
            });
            let (sums, open) = &mut rows[row];
            sums.self_instructions += context.self_instructions;
            sums.calls += context.calls;
            sums.inclusive += if *open == 0 { context.inclusive } else { 0 };
            *open += 1;
            todo.push((index, Some(row)));
            todo.extend(children[index + 1].iter().map(|&child| (child, None)));
        }
        let mut functions: Vec<_> = rows.into_iter().map(|row| row.0).collect();
        functions.sort_by(|a, b| {
            let heat = |row: &HotFunction| (row.self_instructions, row.inclusive);
            heat(b).cmp(&heat(a)).then_with(|| a.function.name.cmp(&b.function.name))
        });
        functions
    }
}
