//! What one call cost, split by how far each part says something about the kernel's code.

use super::code::{FamilyId, Traits};
use super::register::{AccountId, Excerpt, Register};
use crate::Recording;
use crate::call::{Call, Invocation, Item as TreeItem};
use crate::cost::{Accountant, Item, Ledger, Totals};
use crate::diff::functions::is_placed_by_address;
use crate::diff::scope::Scope;
use crate::parts::{self, Wanted};
use anyhow::Result;
use ptslice_kernel::nature::Nature;
use rustc_hash::FxHashMap;
use std::ops::{Index, IndexMut};
use std::sync::Mutex;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    /// In an edited function, or in one that it calls in only one of the builds.
    Patched,
    /// The rest of what the call itself decides.
    Steady,
    PageTables,
    Incidental,
    /// Of a class that is not compared.
    Outside,
}

impl Part {
    const ALL: [Self; 5] =
        [Self::Patched, Self::Steady, Self::PageTables, Self::Incidental, Self::Outside];
    /// What is judged without an allowance.
    pub const COUNTED: &[Self] = &[Self::Patched, Self::Steady];

    /// The part of a function of a compared class, when it is called from this part.
    fn of_callee(self, callee: Traits) -> Self {
        match (self, callee.nature) {
            _ if callee.is_edited => Self::Patched,
            (Self::Patched, Nature::Incidental | Nature::PageTables) => Self::Steady,
            (Self::Patched, _) if callee.ran[0] != callee.ran[1] => Self::Patched,
            (Self::Patched | Self::Outside, _) => Self::Steady,
            (Self::Incidental, _) | (_, Nature::Incidental) => Self::Incidental,
            (_, Nature::PageTables) => Self::PageTables,
            _ => self,
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct ByPart([f64; Part::ALL.len()]);

impl ByPart {
    pub fn sum(&self, parts: &[Part]) -> f64 {
        parts.iter().map(|&part| self[part]).sum()
    }

    fn add(&mut self, other: &Self, factor: f64) {
        Part::ALL.into_iter().for_each(|part| self[part] += other[part] * factor);
    }
}

impl Index<Part> for ByPart {
    type Output = f64;

    fn index(&self, part: Part) -> &f64 {
        &self.0[part as usize]
    }
}

impl IndexMut<Part> for ByPart {
    fn index_mut(&mut self, part: Part) -> &mut f64 {
        &mut self.0[part as usize]
    }
}

#[derive(Default)]
pub(super) struct Profile {
    pub instructions: ByPart,
    /// Each function's own instructions, as far as they are not incidental.
    pub functions: FxHashMap<FamilyId, f64>,
    /// Of the whole ledger. It tells which items are known.
    pub totals: Totals,
    pub items: [ByPart; Item::ALL.len()],
    /// As far as they are counted.
    pub accounts: FxHashMap<AccountId, f64>,
    pub exchange: Option<Exchange>,
}

/// How a call deals with another task.
#[derive(Clone, Copy)]
pub(super) enum Exchange {
    Sends,
    /// Or waits, or does anything else.
    Receives,
}

impl Exchange {
    fn of(call: &str) -> Self {
        if call.starts_with("send") || call.contains("write") {
            Self::Sends
        } else {
            Self::Receives
        }
    }
}

/// By window.
pub(super) fn profiles(
    recording: &Recording,
    wanted: Vec<Wanted>,
    register: &Mutex<Register>,
    scope: Scope,
) -> Result<FxHashMap<u64, Profile>> {
    let accountant = Accountant::new(recording).maker();
    // The other recording has the other half.
    let threads = recording.options.threads.div_ceil(2);
    let parts = parts::map(recording, wanted, threads, |part| {
        let (mut accountant, mut profiles) = (accountant(), Vec::new());
        let known = Excerpt::new(register);
        let both_place_thunks = known.register().code.both_place_thunks;
        let mut profiler = Profiler { known, both_place_thunks, scope };
        part.replay(|window, steps| {
            let ledger = accountant.ledger(&window, &steps);
            let call = Call::new(window, &steps, recording.options.included);
            let mut profile = Profile::default();
            let runs = profiler.add_instructions(&mut profile, &call);
            profiler.add_ledger(&mut profile, &ledger, &runs);
            profiles.push((call.window.id, profile));
            Ok(())
        })?;
        Ok(profiles)
    })?;
    Ok(parts.into_iter().flatten().collect())
}

struct Profiler<'a> {
    known: Excerpt<'a>,
    both_place_thunks: bool,
    scope: Scope,
}

impl Profiler<'_> {
    /// Returns how often each function that the ledger covers ran in each part.
    fn add_instructions(
        &mut self,
        profile: &mut Profile,
        call: &Call,
    ) -> FxHashMap<FamilyId, ByPart> {
        let subtrees: Vec<_> = call.distinct().collect();
        // By subtree: how often it was called from each part.
        let mut callers = vec![ByPart::default(); subtrees.len()];
        call.roots().for_each(|root| callers[root.subtree_id()][Part::Outside] += 1.0);
        let mut runs_by_function = FxHashMap::<_, ByPart>::default();
        for subtree in subtrees.into_iter().rev().filter(|subtree| subtree.inclusive > 0) {
            let (id, traits) = self.known.family_of(&subtree.function);
            let runs = self.runs_of(subtree, traits, &callers[subtree.subtree_id()]);
            subtree.children().for_each(|child| callers[child.subtree_id()].add(&runs, 1.0));
            if subtree.is_covered() {
                runs_by_function.entry(id).or_default().add(&runs, 1.0);
            }
            if self.scope.has(subtree.class) {
                let instructions = self.instructions_of(subtree);
                let not_incidental = runs.sum(Part::COUNTED) + runs[Part::PageTables];
                profile.instructions.add(&runs, instructions);
                *profile.functions.entry(id).or_default() += instructions * not_incidental;
                if traits.nature == Nature::Exchange {
                    profile.exchange = Some(Exchange::of(&call.window.name));
                }
            }
        }
        runs_by_function
    }

    fn runs_of(&self, subtree: Invocation<'_>, traits: Traits, callers: &ByPart) -> ByPart {
        let mut runs = ByPart::default();
        for caller in Part::ALL {
            let part = if self.scope.has(subtree.class) {
                caller.of_callee(traits)
            } else {
                Part::Outside
            };
            runs[part] += callers[caller];
        }
        runs
    }

    fn instructions_of(&self, subtree: Invocation<'_>) -> f64 {
        let of_item = |item| match item {
            TreeItem::Block(block, _) if self.both_place_thunks && is_placed_by_address(block) => 0,
            TreeItem::Block(block, _) => u64::from(block.instructions),
            TreeItem::Child(_) => 0,
        };
        subtree.items().map(of_item).sum::<u64>() as f64
    }

    /// The ledger goes by function. Where one ran in several parts, they share its items as its runs.
    fn add_ledger(
        &mut self,
        profile: &mut Profile,
        ledger: &Ledger,
        runs: &FxHashMap<FamilyId, ByPart>,
    ) {
        profile.totals = ledger.totals;
        self.known.register().doubts.extend(ledger.doubts().map(String::from));
        for (charge, amount) in ledger.entries() {
            let Some(runs) = runs.get(&self.known.family_of(&charge.function).0) else { continue };
            let mut shares = *runs;
            // One run is enough to touch a line or a page.
            if is_footprint(charge.item) && runs.sum(Part::COUNTED) > 0.0 {
                shares = ByPart::default();
                shares[if runs[Part::Patched] > 0.0 { Part::Patched } else { Part::Steady }] = 1.0;
            }
            let each = amount.count as f64 / shares.sum(&Part::ALL);
            profile.items[charge.item as usize].add(&shares, each);
            let id = self.known.account_of(charge);
            *profile.accounts.entry(id).or_default() += each * shares.sum(Part::COUNTED);
        }
    }
}

/// Whether it counts distinct lines or pages, which change when code or data merely shifts.
pub(super) fn is_footprint(item: Item) -> bool {
    matches!(item, Item::CodeLines | Item::CodePages | Item::DataLinesRead | Item::DataLinesWritten)
}
