//! Instructions by calling context, summed over windows. It becomes the profile.

use super::forest::{Child, Forest};
use super::symbolizer::FunctionId;
use crate::memo::make_room;
use crate::model::{Class, Context, Function, Profile};
use std::ops::AddAssign;
use std::sync::Arc;

pub(crate) type NodeId = u32;
pub(crate) const NO_NODE: NodeId = NodeId::MAX;
/// About 60 MB. Further contexts lose their callers and start again at the top.
const MAX_NODES: usize = 1_000_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Node {
    pub parent: NodeId,
    pub function: FunctionId,
    pub class: Class,
}

impl Child for Node {
    fn parent(&self) -> NodeId {
        self.parent
    }
}

/// What ran in one context.
#[derive(Clone, Copy, Default)]
pub(crate) struct ContextCost {
    pub instructions: u64,
    pub calls: u64,
}

impl AddAssign for ContextCost {
    fn add_assign(&mut self, other: Self) {
        self.instructions += other.instructions;
        self.calls += other.calls;
    }
}

#[derive(Default)]
pub(crate) struct ContextTree {
    nodes: Forest<Node>,
    /// By node.
    costs: Vec<ContextCost>,
    /// Whether some contexts lost their callers.
    pub has_overflowed: bool,
}

impl ContextTree {
    pub fn child(&mut self, parent: NodeId, function: FunctionId, class: Class) -> NodeId {
        let mut node = Node { parent, function, class };
        if self.nodes.len() >= MAX_NODES && self.nodes.find(&node).is_none() {
            node.parent = NO_NODE;
            self.has_overflowed = true;
        }
        let id = self.nodes.id(node);
        if self.costs.len() < self.nodes.len() {
            make_room(&mut self.costs);
            self.costs.push(ContextCost::default());
        }
        id
    }

    /// The ids count from 0, and a parent's is lower than its child's.
    pub fn node(&self, id: NodeId) -> Option<Node> {
        if (id as usize) < self.nodes.len() { Some(self.nodes[id]) } else { None }
    }

    pub fn add(&mut self, node: NodeId, more: ContextCost) {
        if let Some(costs) = self.costs.get_mut(node as usize) {
            *costs += more;
        }
    }

    /// Adds another tree. `functions` has our id for each of its functions.
    pub fn absorb(&mut self, other: &Self, functions: &[FunctionId]) {
        let mut ours = Vec::with_capacity(other.costs.len());
        for (&cost, id) in other.costs.iter().zip(0..) {
            let Node { parent, function, class } = other.nodes[id];
            let parent = ours.get(parent as usize).copied().unwrap_or(NO_NODE);
            let node = self.child(parent, functions[function as usize], class);
            self.add(node, cost);
            ours.push(node);
        }
        self.has_overflowed |= other.has_overflowed;
    }

    /// The same tree, with each context's children in the order of their functions' ranks.
    pub fn sorted(&self, ranks: &[u32]) -> Self {
        let mut ids: Vec<_> = (0..self.nodes.len() as NodeId).collect();
        ids.sort_unstable_by_key(|&id| {
            let Node { parent, function, class } = self.nodes[id];
            (parent, ranks[function as usize], class)
        });
        let mut sorted = Self { has_overflowed: self.has_overflowed, ..Self::default() };
        let mut parents = vec![(NO_NODE, NO_NODE)];
        while let Some((old, new)) = parents.pop() {
            let first = ids.partition_point(|&id| self.nodes[id].parent < old);
            for &id in ids[first..].iter().take_while(|&&id| self.nodes[id].parent == old) {
                let node = sorted.child(new, self.nodes[id].function, self.nodes[id].class);
                sorted.add(node, self.costs[id as usize]);
                parents.push((id, node));
            }
        }
        sorted
    }

    /// Keeps the contexts in which something ran.
    pub fn to_profile(&self, functions: &[Arc<Function>]) -> Profile {
        let mut inclusive: Vec<_> = self.costs.iter().map(|costs| costs.instructions).collect();
        for index in (0..inclusive.len()).rev() {
            let parent = self.nodes[index as NodeId].parent;
            if parent != NO_NODE {
                inclusive[parent as usize] += inclusive[index];
            }
        }
        let mut context_of_node = vec![None; inclusive.len()];
        let mut contexts = Vec::with_capacity(inclusive.iter().filter(|&&sum| sum > 0).count());
        for (index, costs) in self.costs.iter().enumerate() {
            let Node { parent, function, class } = self.nodes[index as NodeId];
            if inclusive[index] > 0 {
                context_of_node[index] = Some(contexts.len());
                contexts.push(Context {
                    parent: context_of_node.get(parent as usize).copied().flatten(),
                    function: functions[function as usize].clone(),
                    class,
                    self_instructions: costs.instructions,
                    inclusive: inclusive[index],
                    calls: costs.calls,
                });
            }
        }
        Profile { contexts }
    }
}
