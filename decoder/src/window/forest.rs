//! Gives equal nodes of a forest equal, dense ids.
//!
//! Most nodes are their parent's first child, and new ones come in whole subtrees. So the first
//! child is kept beside its parent, and only the others pay for a hash table's scattered memory.

use crate::memo::make_room;
use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;
use std::hash::{BuildHasher, Hash};

const NO_CHILD: u32 = u32::MAX;

pub(crate) trait Child: Copy + Eq + Hash {
    /// A root has an id that no node has.
    fn parent(&self) -> u32;
}

pub(crate) struct Forest<Node> {
    nodes: Vec<Node>,
    /// By node.
    first_children: Vec<u32>,
    /// The ids of the roots and the later children.
    others: HashTable<u32>,
}

impl<Node> Default for Forest<Node> {
    fn default() -> Self {
        Self { nodes: Vec::new(), first_children: Vec::new(), others: HashTable::new() }
    }
}

impl<Node: Child> Forest<Node> {
    #[inline]
    pub fn find(&self, node: &Node) -> Option<u32> {
        match self.first_children.get(node.parent() as usize) {
            Some(&NO_CHILD) => None,
            Some(&first) if self[first] == *node => Some(first),
            _ => self.others.find(FxBuildHasher.hash_one(node), |&id| self[id] == *node).copied(),
        }
    }

    /// The ids count from 0, and a parent's is lower than its child's.
    #[inline]
    pub fn id(&mut self, node: Node) -> u32 {
        self.find(&node).unwrap_or_else(|| self.add(node))
    }

    fn add(&mut self, node: Node) -> u32 {
        let id = self.nodes.len() as u32;
        match self.first_children.get_mut(node.parent() as usize) {
            Some(first @ &mut NO_CHILD) => *first = id,
            _ => {
                let hash = |&id: &u32| FxBuildHasher.hash_one(self.nodes[id as usize]);
                self.others.insert_unique(FxBuildHasher.hash_one(node), id, hash);
            }
        }
        make_room(&mut self.nodes);
        self.nodes.push(node);
        self.first_children.push(NO_CHILD);
        id
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }
}

impl<Node> std::ops::Index<u32> for Forest<Node> {
    type Output = Node;

    #[inline]
    fn index(&self, id: u32) -> &Node {
        &self.nodes[id as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Child for (u32, u8) {
        fn parent(&self) -> u32 {
            self.0
        }
    }

    #[test]
    fn ids_are_those_of_first_use() {
        let (mut forest, mut first_uses) = (Forest::default(), Vec::new());
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let parent = random.u32(..=first_uses.len().min(200) as u32).wrapping_sub(1);
            let node = (parent, random.u8(..4));
            if !first_uses.contains(&node) {
                first_uses.push(node);
            }
            assert_eq!(first_uses[forest.id(node) as usize], node);
        }
        assert_eq!(forest.len(), first_uses.len());
    }
}
