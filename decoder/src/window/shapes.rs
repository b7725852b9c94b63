//! Gives each complete window its shape. A path decides its shape, so each is looked at only once.

use super::context_tree::NodeId;
use super::machine::StackMachine;
use super::symbolizer::{FunctionId, base_name_hash, hash_of, mix};
use super::transitions::{Counters, TransitionCache};
use crate::model::{Class, Shape, ShapeMember, Window};
use ptslice_kernel::nature::Nature;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// About 10 MB.
const MAX_PATHS: usize = 200_000;

#[derive(Default)]
pub(crate) struct Shapes {
    pub by_id: BTreeMap<u64, Shape>,
    by_path: FxHashMap<PathKey, u64>,
    /// By node of the context tree.
    parts: Vec<Part>,
    /// By function: the index of its name, unless it is left out of shapes.
    name_of_function: Vec<Option<u32>>,
    /// By the hash of a name without the compiler's suffixes.
    name_indexes: FxHashMap<u64, u32>,
    names: Vec<Name>,
    /// How many windows were looked at.
    visits: u64,
}

/// A patched site may lengthen a path.
#[derive(PartialEq, Eq, Hash)]
struct PathKey {
    path: u64,
    own: u64,
    errno: Option<u32>,
}

/// What a calling context is to a shape.
#[derive(Clone, Copy)]
enum Part {
    OtherClass,
    /// In or under a function that is left out.
    LeftOut,
    Name(u32),
}

struct Name {
    hash: u64,
    last_visit: u64,
}

impl Shapes {
    /// `counters` are the window's.
    pub fn id_of(
        &mut self,
        window: &Window,
        counters: &Counters,
        transitions: &TransitionCache,
    ) -> Option<u64> {
        let (path, own) = window.path.zip(window.instructions.of(Class::Own))?;
        let key = PathKey { path, own, errno: window.errno() };
        if let Some(&id) = self.by_path.get(&key) {
            return Some(id);
        }
        let id = self.learn(window, counters, transitions);
        if self.by_path.len() == MAX_PATHS {
            self.by_path.clear();
        }
        self.by_path.insert(key, id);
        Some(id)
    }

    fn learn(&mut self, window: &Window, counters: &Counters, cache: &TransitionCache) -> u64 {
        self.catch_up(&cache.machine);
        self.visits += 1;
        let mut sum = hash_of(&window.name) ^ mix(window.errno().unwrap_or(0).into());
        let mut first_contexts = Vec::new();
        cache.for_each_context(counters, |node| {
            let Some(&Part::Name(index)) = self.parts.get(node as usize) else { return };
            let name = &mut self.names[index as usize];
            if name.last_visit != self.visits {
                name.last_visit = self.visits;
                sum = sum.wrapping_add(name.hash);
                first_contexts.push(node);
            }
        });
        let id = mix(sum);
        if !self.by_id.contains_key(&id) {
            let shape = self.describe(&first_contexts, &cache.machine);
            self.by_id.insert(id, shape);
        }
        id
    }

    /// Judges the functions and contexts that are new since the last time.
    fn catch_up(&mut self, machine: &StackMachine) {
        for function in &machine.symbolizer.functions[self.name_of_function.len()..] {
            let name = match Nature::of(&function.name) {
                Nature::Behaviour | Nature::Exchange => Some(self.name_index(&function.name)),
                Nature::Utility | Nature::PageTables | Nature::Incidental => None,
            };
            self.name_of_function.push(name);
        }
        for node in (self.parts.len() as NodeId..).map_while(|id| machine.tree.node(id)) {
            let part = match (self.parts.get(node.parent as usize), self.name_of(node.function)) {
                _ if node.class != Class::Own => Part::OtherClass,
                (Some(Part::LeftOut), _) | (Some(Part::Name(_)), None) => Part::LeftOut,
                (_, Some(name)) => Part::Name(name),
                // The window is of this very function.
                (_, None) => {
                    let function = &machine.symbolizer.functions[node.function as usize];
                    Part::Name(self.name_index(&function.name))
                }
            };
            self.parts.push(part);
        }
    }

    fn name_of(&self, function: FunctionId) -> Option<u32> {
        self.name_of_function[function as usize]
    }

    fn name_index(&mut self, name: &str) -> u32 {
        *self.name_indexes.entry(base_name_hash(name)).or_insert_with_key(|&hash| {
            self.names.push(Name { hash, last_visit: 0 });
            self.names.len() as u32 - 1
        })
    }

    /// `contexts` has one for each of the shape's names.
    fn describe(&self, contexts: &[NodeId], machine: &StackMachine) -> Shape {
        let name_at = |node: NodeId| match self.parts.get(node as usize) {
            Some(&Part::Name(name)) => Some(name),
            _ => None,
        };
        let mut members = Vec::new();
        let mut member_of_name = FxHashMap::default();
        for (id, node) in contexts.iter().filter_map(|&id| Some((id, machine.tree.node(id)?))) {
            let caller = member_of_name.get(&name_at(node.parent)).copied();
            member_of_name.insert(name_at(id), members.len());
            let function = machine.symbolizer.functions[node.function as usize].clone();
            members.push(ShapeMember { function, caller });
        }
        Shape { members }
    }
}
