//! Which functions have other code in the second recording than in the first.
//!
//! Noise never changes code. So what happens in and right under an edited function is put down to
//! the patch, even where it would otherwise be put down to chance.

use crate::diff::functions::{family, is_placed_by_address};
use crate::diff::scope::Scope;
use crate::{Recording, code};
use anyhow::Result;
use ptslice_decoder::{Block, Branch, Function, Step, Trace};
use ptslice_kernel::nature::Nature;
use ptslice_kernel::roles::{Role, Roles, without_suffixes};
use ptslice_kernel::sampled::UNKNOWN;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

pub(super) type FamilyId = usize;

/// A function in both builds, with all the parts that the compiler made of it.
pub(super) struct Family {
    pub name: String,
    pub traits: Traits,
    /// The functions that it calls or jumps to directly, without suffix or module.
    targets: FxHashSet<String>,
}

#[derive(Clone, Copy)]
pub(super) struct Traits {
    pub nature: Nature,
    pub is_edited: bool,
    /// Whether the surveyed calls of each recording ran it.
    pub ran: [bool; 2],
}

impl Family {
    pub fn calls(&self, other: &Self) -> bool {
        self.targets.contains(other.name.split(' ').next().unwrap_or_default())
    }
}

#[derive(Default)]
pub(super) struct Code {
    pub families: Vec<Family>,
    by_function: FxHashMap<Arc<Function>, FamilyId>,
    by_name: FxHashMap<String, FamilyId>,
    /// Whether both kernels have thunks that come and go as code shifts.
    pub both_place_thunks: bool,
}

/// The code that some calls of one recording ran.
#[derive(Default)]
pub(super) struct Survey {
    /// By symbol and offset. Two static functions may have one name.
    blocks: FxHashMap<(Arc<Function>, u64), Vec<Outline>>,
    places_thunks: bool,
}

/// What stays of a block when it is moved, or what it refers to is.
struct Outline {
    instructions: u8,
    bytes_before_last: u64,
    branch: Branch,
    /// The function that a direct branch leads to, unless that is a thunk or the same one.
    target: Option<String>,
}

impl Outline {
    fn of(trace: &Trace, block: &Block) -> Self {
        let target = code::instruction_at(trace, block.view, block.last).near_branch_target();
        let target = trace.symbol(block.view, target).map(|symbol| without_suffixes(symbol.name));
        let is_other = |name: &&str| {
            *name != without_suffixes(&block.symbol.name) && !Roles::of(&[name]).has(Role::Thunk)
        };
        Self {
            instructions: block.instructions,
            bytes_before_last: block.last.wrapping_sub(block.address),
            branch: block.branch,
            target: target.filter(is_other).map(String::from),
        }
    }
}

impl Survey {
    pub fn of(recording: &Recording, ids: &[u64], scope: Scope) -> Result<Self> {
        let (mut survey, mut seen) = (Self::default(), FxHashSet::default());
        recording.replay(ids, |_, steps| {
            for step in steps.distinct() {
                if let Step::Block(block) = step
                    && scope.has(block.class)
                    && seen.insert((block.view, block.address, block.instructions))
                {
                    survey.add(&recording.trace, block);
                }
            }
            Ok(())
        })?;
        Ok(survey)
    }

    fn add(&mut self, trace: &Trace, block: &Block) {
        self.places_thunks |= is_placed_by_address(block);
        // A block without a branch may have been cut short by an interrupt.
        if block.branch != Branch::None && !block.is_thunk && block.symbol.name != UNKNOWN {
            let place = (block.symbol.clone(), block.address.wrapping_sub(block.symbol_start));
            self.blocks.entry(place).or_default().push(Outline::of(trace, block));
        }
    }
}

impl Code {
    /// An edit shows as two unlike blocks at one offset, since the code before it has not moved.
    pub fn compare(surveys: &[Survey; 2]) -> Self {
        let both_place_thunks = surveys.iter().all(|survey| survey.places_thunks);
        let are_alike = |a: &Outline, b: &Outline| {
            (a.instructions, a.bytes_before_last) == (b.instructions, b.bytes_before_last)
                && a.target == b.target
                && (a.branch == b.branch || both_place_thunks)
        };
        let mut code = Self { both_place_thunks, ..Self::default() };
        for (side, survey) in surveys.iter().enumerate() {
            for (place, ours) in &survey.blocks {
                let id = code.id_of(&place.0);
                let differs = |theirs: &Vec<Outline>| {
                    !ours.iter().any(|a| theirs.iter().any(|b| are_alike(a, b)))
                };
                let family = &mut code.families[id];
                family.traits.ran[side] = true;
                family.targets.extend(ours.iter().filter_map(|outline| outline.target.clone()));
                family.traits.is_edited |= surveys[1 - side].blocks.get(place).is_some_and(differs);
            }
        }
        code
    }

    /// Whether the function of this name was edited, or ran in only one of the recordings.
    pub fn differs_in(&self, function: &str) -> bool {
        let traits = self.by_name.get(function).map(|&id| self.families[id].traits);
        traits.is_some_and(|Traits { is_edited, ran, .. }| is_edited || ran[0] != ran[1])
    }

    pub fn id_of(&mut self, function: &Arc<Function>) -> FamilyId {
        if let Some(&id) = self.by_function.get(function) {
            return id;
        }
        let id = *self.by_name.entry(family(function)).or_insert_with_key(|name| {
            let traits =
                Traits { nature: Nature::of(&function.name), is_edited: false, ran: [false; 2] };
            self.families.push(Family {
                name: name.clone(),
                traits,
                targets: FxHashSet::default(),
            });
            self.families.len() - 1
        });
        self.by_function.insert(function.clone(), id);
        id
    }
}
