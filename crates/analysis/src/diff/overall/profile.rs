//! What one call cost, split by how far each part says something about the kernel's code.

use super::code::{Code, Family, FamilyId};
use crate::Recording;
use crate::call::{Call, Invocation, Item as TreeItem};
use crate::cost::{Account, Accountant, Item, Ledger, Totals};
use crate::diff::functions::is_placed_by_address;
use crate::diff::scope::Scope;
use anyhow::Result;
use ptslice_kernel::nature::Nature;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};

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
    fn of_callee(self, callee: &Family) -> Self {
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

pub(super) type AccountId = usize;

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

/// Makes the profiles of both recordings, so that their ids agree.
pub(super) struct Profiler {
    pub code: Code,
    pub accounts: Vec<Account>,
    /// The ledger's.
    pub doubts: BTreeSet<String>,
    account_ids: FxHashMap<Account, AccountId>,
    scope: Scope,
}

impl Profiler {
    pub fn new(code: Code, scope: Scope) -> Self {
        let (accounts, doubts, account_ids) = Default::default();
        Self { code, accounts, doubts, account_ids, scope }
    }

    /// By window.
    pub fn profiles(
        &mut self,
        recording: &Recording,
        ids: &[u64],
    ) -> Result<FxHashMap<u64, Profile>> {
        let (mut accountant, mut profiles) = (Accountant::new(recording), FxHashMap::default());
        recording.replay(ids, |window, steps| {
            let ledger = accountant.ledger(&window, &steps);
            let call = Call::new(window, &steps, recording.options.included);
            let mut profile = Profile::default();
            let runs = self.add_instructions(&mut profile, &call);
            self.add_ledger(&mut profile, &ledger, &runs);
            profiles.insert(call.window.id, profile);
            Ok(())
        })?;
        Ok(profiles)
    }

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
            let id = self.code.id_of(&subtree.function);
            let runs = self.runs_of(subtree, id, &callers[subtree.subtree_id()]);
            subtree.children().for_each(|child| callers[child.subtree_id()].add(&runs, 1.0));
            if subtree.is_covered() {
                runs_by_function.entry(id).or_default().add(&runs, 1.0);
            }
            if self.scope.has(subtree.class) {
                let instructions = self.instructions_of(subtree);
                let not_incidental = runs.sum(Part::COUNTED) + runs[Part::PageTables];
                profile.instructions.add(&runs, instructions);
                *profile.functions.entry(id).or_default() += instructions * not_incidental;
                if self.code.families[id].nature == Nature::Exchange {
                    profile.exchange = Some(Exchange::of(&call.window.name));
                }
            }
        }
        runs_by_function
    }

    fn runs_of(&self, subtree: Invocation<'_>, id: FamilyId, callers: &ByPart) -> ByPart {
        let mut runs = ByPart::default();
        for caller in Part::ALL {
            let part = if self.scope.has(subtree.class) {
                caller.of_callee(&self.code.families[id])
            } else {
                Part::Outside
            };
            runs[part] += callers[caller];
        }
        runs
    }

    fn instructions_of(&self, subtree: Invocation<'_>) -> f64 {
        let of_item = |item| match item {
            TreeItem::Block(block, _)
                if self.code.both_place_thunks && is_placed_by_address(block) =>
            {
                0
            }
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
        self.doubts.extend(ledger.doubts().map(String::from));
        for (charge, amount) in ledger.entries() {
            let Some(runs) = runs.get(&self.code.id_of(&charge.function)) else { continue };
            let mut shares = *runs;
            // One run is enough to touch a line or a page.
            if is_footprint(charge.item) && runs.sum(Part::COUNTED) > 0.0 {
                shares = ByPart::default();
                shares[if runs[Part::Patched] > 0.0 { Part::Patched } else { Part::Steady }] = 1.0;
            }
            let each = amount.count as f64 / shares.sum(&Part::ALL);
            profile.items[charge.item as usize].add(&shares, each);
            let id = *self.account_ids.entry(charge.account()).or_insert_with_key(|account| {
                self.accounts.push(account.clone());
                self.accounts.len() - 1
            });
            *profile.accounts.entry(id).or_default() += each * shares.sum(Part::COUNTED);
        }
    }
}

/// Whether it counts distinct lines or pages, which change when code or data merely shifts.
pub(super) fn is_footprint(item: Item) -> bool {
    matches!(item, Item::CodeLines | Item::CodePages | Item::DataLinesRead | Item::DataLinesWritten)
}
