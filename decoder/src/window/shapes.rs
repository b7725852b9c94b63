//! Gives each complete window its shape. A path decides its shape, so each is looked at only once.

use super::context_tree::NodeId;
use super::counters::Counters;
use super::machine::StackMachine;
use super::symbolizer::{FunctionId, base_name_hash, hash_of, mix};
use super::transitions::TransitionCache;
use crate::memo::make_room;
use crate::model::{Class, Shape, ShapeMember, Window};
use ptslice_kernel::nature::Nature;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use std::hint::select_unpredictable;
use std::ops::Range;

/// About 10 MB.
const MAX_PATHS: usize = 200_000;

/// So many of a transition's names are copied at once, whatever their number, which no CPU can predict.
const AT_ONCE: usize = 8;

#[derive(Default)]
pub(crate) struct Shapes {
    known: FxHashSet<u64>,
    /// By id.
    new: BTreeMap<u64, Shape>,
    by_path: FxHashMap<PathKey, u64>,
    /// By node of the context tree.
    parts: Vec<Part>,
    /// By function: the index of its name, unless it is left out of shapes.
    name_of_function: Vec<Option<u32>>,
    /// By the hash of a name without the compiler's suffixes.
    name_indexes: FxHashMap<u64, u32>,
    names: Vec<Name>,
    /// The names that each transition runs in, one transition after another, and then [`AT_ONCE`] spare ones.
    transition_names: Vec<u32>,
    /// By transition.
    listed: Vec<Listed>,
    /// That of the cache whose transitions those are.
    generation: u64,
    /// Of the window that is being looked at: its transitions without repeats, and their names with them.
    distinct: Vec<u32>,
    gathered: Vec<u32>,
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

impl PathKey {
    fn of(window: &Window) -> Option<Self> {
        let (path, own) = window.path.zip(window.instructions.of(Class::Own))?;
        Some(Self { path, own, errno: window.errno() })
    }
}

/// What a calling context is to a shape.
#[derive(Clone, Copy)]
enum Part {
    OtherClass,
    /// In or under a function that is left out.
    LeftOut,
    Name(u32),
}

/// Where a transition's names lie.
struct Listed {
    names: Range<u32>,
    last_visit: u64,
}

impl Listed {
    fn range(&self) -> Range<usize> {
        self.names.start as usize..self.names.end as usize
    }
}

struct Name {
    hash: u64,
    last_visit: u64,
}

impl Shapes {
    /// A window's shape, if its path has been seen.
    pub fn of_known_path(&self, window: &Window) -> Option<u64> {
        self.by_path.get(&PathKey::of(window)?).copied()
    }

    /// The same for a new path; `None` if the window has no path. `counters` are the window's.
    #[inline(never)]
    pub fn learn_path(
        &mut self,
        window: &Window,
        counters: &Counters,
        transitions: &TransitionCache,
    ) -> Option<u64> {
        let key = PathKey::of(window)?;
        let id = self.learn(window, counters, transitions);
        if self.by_path.len() == MAX_PATHS {
            self.by_path.clear();
        }
        self.by_path.insert(key, id);
        Some(id)
    }

    /// The shapes that were first seen since the last time.
    pub fn take_new(&mut self) -> BTreeMap<u64, Shape> {
        std::mem::take(&mut self.new)
    }

    fn learn(&mut self, window: &Window, counters: &Counters, cache: &TransitionCache) -> u64 {
        self.catch_up(&cache.machine);
        self.list_new_transitions(cache);
        self.visits += 1;
        let mut sum = hash_of(&window.name) ^ mix(window.errno().unwrap_or(0).into());
        self.gather_names(counters);
        for &index in &self.gathered {
            let name = &mut self.names[index as usize];
            let is_new = std::mem::replace(&mut name.last_visit, self.visits) != self.visits;
            sum = sum.wrapping_add(select_unpredictable(is_new, name.hash, 0));
        }
        let id = mix(sum);
        if self.known.insert(id) {
            let shape = self.describe(counters, cache);
            self.new.insert(id, shape);
        }
        id
    }

    fn gather_names(&mut self, counters: &Counters) {
        let mut gathered = std::mem::take(&mut self.gathered);
        gathered.clear();
        gathered.extend(counters.settled_contexts().filter_map(|node| name_at(&self.parts, node)));
        self.distinct.resize(counters.applied().len().min(self.listed.len()) + 1, 0);
        let mut count = 0;
        for &id in counters.applied() {
            let last_visit = &mut self.listed[id as usize].last_visit;
            self.distinct[count] = id;
            count += usize::from(std::mem::replace(last_visit, self.visits) != self.visits);
        }
        self.distinct.truncate(count);
        for &id in &self.distinct {
            let Range { start, end } = self.listed[id as usize].range();
            let length = gathered.len() + (end - start);
            if end - start <= AT_ONCE {
                gathered.extend_from_slice(&self.transition_names[start..start + AT_ONCE]);
                gathered.truncate(length);
            } else {
                gathered.extend_from_slice(&self.transition_names[start..end]);
            }
        }
        self.gathered = gathered;
    }

    fn list_new_transitions(&mut self, cache: &TransitionCache) {
        if self.listed.is_empty() || self.generation != cache.generation() {
            (self.transition_names, self.listed) = (vec![0; AT_ONCE], Vec::new());
            self.generation = cache.generation();
        }
        self.transition_names.truncate(self.transition_names.len() - AT_ONCE);
        for id in self.listed.len() as u32..cache.len() {
            let names = cache.contexts_in(id).filter_map(|node| name_at(&self.parts, node));
            let start = self.transition_names.len() as u32;
            self.transition_names.extend(names);
            make_room(&mut self.listed);
            self.listed
                .push(Listed { names: start..self.transition_names.len() as u32, last_visit: 0 });
        }
        self.transition_names.extend([0; AT_ONCE]);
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

    /// Each of a window's names is told by the first context that it ran in.
    fn describe(&self, counters: &Counters, cache: &TransitionCache) -> Shape {
        let StackMachine { tree, symbolizer, .. } = &cache.machine;
        let (mut members, mut member_of_name) = (Vec::new(), vec![None; self.names.len()]);
        let mut add = |context: NodeId, member_of_name: &mut [Option<usize>]| {
            if let Some(name) = name_at(&self.parts, context)
                && member_of_name[name as usize].is_none()
                && let Some(node) = tree.node(context)
            {
                let caller = name_at(&self.parts, node.parent);
                let caller = caller.and_then(|name| member_of_name[name as usize]);
                member_of_name[name as usize] = Some(members.len());
                let function = symbolizer.functions[node.function as usize].clone();
                members.push(ShapeMember { function, caller });
            }
        };
        counters.settled_contexts().for_each(|context| add(context, &mut member_of_name));
        for &id in &self.distinct {
            let names = &self.transition_names[self.listed[id as usize].range()];
            if names.iter().any(|&name| member_of_name[name as usize].is_none()) {
                cache.contexts_in(id).for_each(|context| add(context, &mut member_of_name));
            }
        }
        Shape { members }
    }
}

fn name_at(parts: &[Part], node: NodeId) -> Option<u32> {
    match parts.get(node as usize) {
        Some(&Part::Name(name)) => Some(name),
        _ => None,
    }
}
