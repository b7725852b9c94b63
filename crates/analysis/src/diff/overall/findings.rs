//! What all calls of one name say: whether they grew, whether that is too much, and who did it.

use super::blame::Locator;
use super::code::FamilyId;
use super::judge::{Cause, Doubt, Growth, Judge};
use super::matching::{Matching, Weighing};
use super::profile::{Part, Profile, is_footprint};
use super::register::{AccountId, Register};
use super::sample::Observed;
use crate::Place;
use crate::cost::{Account, Change, Item, Owner};
use crate::diff::gate::Gate;
use anyhow::Result;
use std::cmp::Reverse;

/// How many functions are named for a growth, and how many accounts get a place.
const CULPRITS: usize = 3;
/// An account that changed by less per call is not listed.
const LEAST_LISTED: f64 = 0.01;
/// An account that gained this much per call has one more in most calls.
const ONE_MORE: f64 = 0.75;
/// The share by which an account may grow since ASLR has moved the bounds of its loop.
const ALLOWANCE_FOR_ACCOUNTS: f64 = 0.1;

/// The numbers are means per call.
pub struct Findings {
    /// How many calls were looked at: all complete ones, or a random sample of very many.
    pub examined: [usize; 2],
    pub instructions: [f64; 2],
    /// Those of them that are not incidental.
    pub counted: [f64; 2],
    /// Whether any of the calls ran a function whose code differs between the recordings.
    pub has_edits: bool,
    pub growth: Option<Growth>,
    /// Whether that is more than the gate allows.
    pub is_over: bool,
    /// Only under a gate that the instructions passed.
    pub doubt: Option<Doubt>,
    /// Of the growth, the edited functions first.
    pub culprits: Vec<Culprit>,
    /// The items that are known.
    pub items: Vec<ItemFindings>,
    /// The accounts that surely changed, by item.
    pub changes: Vec<ItemChange>,
}

pub struct Culprit {
    pub function: String,
    /// Whether its code differs between the recordings.
    pub is_edited: bool,
    /// Its own instructions, among like calls.
    pub instructions: [f64; 2],
    /// In the second recording.
    pub place: Option<Place>,
}

pub struct ItemFindings {
    pub item: Item,
    /// Without the incidental work.
    pub counted: [f64; 2],
    /// Whether the gate has it, and it grew.
    pub is_over: bool,
}

pub struct ItemChange {
    pub change: Change,
    pub place: Option<Place>,
}

impl Findings {
    pub fn is_different(&self) -> bool {
        self.growth.is_some()
            || self.changes.iter().any(|one| !is_footprint(one.change.account.item))
    }

    pub fn fails(&self) -> bool {
        self.is_over || self.items.iter().any(|item| item.is_over)
    }
}

pub(super) struct Examiner<'a, 's> {
    pub register: &'a Register,
    pub locator: Locator<'a, 's>,
    pub gate: &'a Gate,
}

impl Examiner<'_, '_> {
    pub fn examine(&mut self, matching: &Matching<'_>, all: [&[Observed]; 2]) -> Result<Findings> {
        self.gate.require_items(|item| is_known(item, matching))?;
        let judge = Judge::new(matching);
        let instructions = all.map(|calls| {
            calls.iter().map(|call| call.instructions as f64).sum::<f64>() / calls.len() as f64
        });
        let allowed = self.gate.allows(instructions[0]);
        let growth = judge.instructions();
        let is_over = growth.zip(allowed).is_some_and(|(by, most)| by.beyond(most).is_some());
        let weighing = match growth {
            Some(Growth { cause: Cause::Mix, .. }) => Weighing::Equal,
            _ => Weighing::LikeForLike,
        };
        let changed = self.changed(matching, &judge, weighing);
        Ok(Findings {
            examined: matching.counts(),
            instructions,
            counted: matching.series(|profile| profile.instructions.sum(Part::COUNTED)).means(),
            has_edits: judge.has_edits,
            growth,
            is_over,
            doubt: if is_over { None } else { allowed.and_then(|allowed| judge.doubt(allowed)) },
            culprits: if growth.is_some() { self.culprits(matching, weighing)? } else { vec![] },
            items: self.items(matching, &judge, &changed),
            changes: self.with_places(matching, changed)?,
        })
    }

    /// The functions that gained most, and before them the edited one that is likeliest the cause.
    fn culprits(&mut self, matching: &Matching<'_>, weighing: Weighing) -> Result<Vec<Culprit>> {
        let families = &self.register.code.families;
        let gain = |&(_, [before, after]): &(FamilyId, [f64; 2])| after - before;
        let mut all = Vec::from_iter(matching.means(weighing, |profile| &profile.functions));
        all.sort_by(|a, b| {
            gain(b).total_cmp(&gain(a)).then(families[a.0].name.cmp(&families[b.0].name))
        });
        let mut grown: Vec<_> = all.iter().copied().take_while(|one| gain(one) >= 0.5).collect();
        let is_edited = |one: &&(FamilyId, _)| families[one.0].traits.is_edited;
        let leads_to_first = |one: &&(FamilyId, _)| {
            grown
                .first()
                .is_some_and(|&(id, _)| id == one.0 || families[one.0].calls(&families[id]))
        };
        let cause = all.iter().filter(is_edited).find(leads_to_first);
        if let Some(&cause) = cause.or(grown.iter().find(is_edited)) {
            grown.retain(|one| one.0 != cause.0);
            grown.insert(0, cause);
        }
        let mut culprits = Vec::new();
        for (id, instructions) in grown.into_iter().take(CULPRITS) {
            let (function, is_edited) = (families[id].name.clone(), families[id].traits.is_edited);
            let windows = matching.witnesses(|p| p.functions.get(&id).copied().unwrap_or(0.0));
            let place = self.locator.of_instructions(windows, &function)?;
            culprits.push(Culprit { function, is_edited, instructions, place });
        }
        Ok(culprits)
    }

    fn items(
        &self,
        matching: &Matching<'_>,
        judge: &Judge<'_>,
        changed: &[(AccountId, Change)],
    ) -> Vec<ItemFindings> {
        // A few calls that drain a batch can raise the mean by one too.
        let is_general = |(id, change): &&(AccountId, Change)| {
            change.difference() < 0.0 || matching.series(amount(*id)).gain_of_most_calls() >= 0.5
        };
        let has_grown = |item| {
            let of_item = changed.iter().filter(|(_, change)| change.account.item == item);
            let per_call: Vec<_> = of_item.filter(is_general).map(|one| one.1.per_call).collect();
            judge.item(item).is_some()
                || !judge.has_few_calls() && !is_footprint(item) && one_has_more(&per_call)
        };
        let findings = |item| ItemFindings {
            item,
            counted: matching.series(|p| p.items[item as usize].sum(Part::COUNTED)).means(),
            is_over: self.gate.items.contains(&item) && has_grown(item),
        };
        Item::ALL.into_iter().filter(|&item| is_known(item, matching)).map(findings).collect()
    }

    /// A rebuild moves every function, and with it the lines and pages that it covers.
    fn may_be_shift(&self, Account { item, owner }: &Account) -> bool {
        let is_in_patch =
            matches!(owner, Owner::Function(name) if self.register.code.differs_in(name));
        matches!(item, Item::CodeLines | Item::CodePages)
            && !is_in_patch
            && !self.gate.items.contains(item)
    }

    /// The accounts that surely changed, those that the gate has first.
    fn changed(
        &self,
        matching: &Matching<'_>,
        judge: &Judge<'_>,
        weighing: Weighing,
    ) -> Vec<(AccountId, Change)> {
        let mut changed = Vec::new();
        for (id, per_call) in matching.means(weighing, |profile| &profile.accounts) {
            let account = self.register.accounts[id].clone();
            let change = Change { account, per_call, site: None };
            if change.difference().abs() >= LEAST_LISTED
                && is_known(change.account.item, matching)
                && !self.may_be_shift(&change.account)
                && judge.has_changed(amount(id))
            {
                changed.push((id, change));
            }
        }
        changed.sort_by_cached_key(|(_, change)| {
            let (account, size) =
                (change.account.clone(), change.difference().abs() / LEAST_LISTED);
            (!self.gate.items.contains(&account.item), account.item, Reverse(size as u64), account)
        });
        changed
    }

    fn with_places(
        &mut self,
        matching: &Matching<'_>,
        changed: Vec<(AccountId, Change)>,
    ) -> Result<Vec<ItemChange>> {
        let (mut changes, mut places_left) = (Vec::new(), CULPRITS);
        for (id, change) in changed {
            let mut place = None;
            if let Owner::Function(function) = &change.account.owner
                && change.difference() > 0.0
                && places_left > 0
            {
                let windows = matching.witnesses(amount(id));
                place = self.locator.of_item(windows, &change.account, function)?;
                places_left -= 1;
            }
            changes.push(ItemChange { change, place });
        }
        Ok(changes)
    }
}

fn amount(id: AccountId) -> impl Fn(&Profile) -> f64 {
    move |profile| profile.accounts.get(&id).copied().unwrap_or(0.0)
}

fn is_known(item: Item, matching: &Matching<'_>) -> bool {
    matching.profiles().all(|profile| profile.totals.get(item).is_some())
}

/// One more atomic is lost in the noise of a fork's 150, but not among the few of one function.
/// `accounts` are those of an item that surely changed. What only moved between them is no growth.
fn one_has_more(accounts: &[[f64; 2]]) -> bool {
    let gain = |&[before, after]: &[f64; 2]| after - before;
    let has_more = |one: &[f64; 2]| gain(one) >= ONE_MORE.max(ALLOWANCE_FOR_ACCOUNTS * one[0]);
    accounts.iter().any(has_more) && accounts.iter().map(gain).sum::<f64>() >= ONE_MORE
}

#[cfg(test)]
mod tests {
    use super::one_has_more;

    #[test]
    fn one_more_counts_unless_it_has_moved_or_is_one_of_many() {
        assert!(one_has_more(&[[3.0, 4.0]]) && one_has_more(&[[0.0, 1.0]]));
        assert!(!one_has_more(&[[0.0, 1.0], [1.0, 0.0]]));
        assert!(!one_has_more(&[[40.0, 41.0]]));
        assert!(!one_has_more(&[[0.0, 0.2]]));
    }
}
