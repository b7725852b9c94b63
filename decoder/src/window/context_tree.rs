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
        make_room(&mut self.costs);
        self.costs.resize(self.nodes.len(), ContextCost::default());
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

    /// Keeps the contexts in which something ran.
    pub fn into_profile(self, functions: &[Arc<Function>]) -> Profile {
        let mut inclusive: Vec<_> = self.costs.iter().map(|costs| costs.instructions).collect();
        for index in (0..inclusive.len()).rev() {
            let parent = self.nodes[index as NodeId].parent;
            if parent != NO_NODE {
                inclusive[parent as usize] += inclusive[index];
            }
        }
        let mut context_of_node = vec![None; inclusive.len()];
        let mut contexts = Vec::new();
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
