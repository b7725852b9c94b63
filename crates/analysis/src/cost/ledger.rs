//! What one call cost, or several together, and where.

use super::item::{Item, Totals};
use crate::{Place, SourceLine, Sources, code};
use anyhow::Result;
use ptslice_decoder::{Function, Trace, View};
use ptslice_kernel::roles::without_suffixes;
use ptslice_kernel::sampled::UNKNOWN;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// The items of one window, or the sums over several.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    pub calls: u64,
    pub totals: Totals,
    entries: FxHashMap<Charge, Amount>,
    doubts: BTreeSet<String>,
}

/// One kind of one item, at one place.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Charge {
    pub item: Item,
    /// Such as `mutex` or `lock cmpxchg`, if the item has kinds.
    pub kind: Option<&'static str>,
    /// The function that was called, the lock, or the fields in a cache line.
    pub object: Option<Arc<str>>,
    /// For a line or a page, what it is part of, such as `struct sock`.
    pub holder: Option<Arc<str>>,
    /// The one that was running.
    pub function: Arc<Function>,
    pub site: Option<Site>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub count: u64,
    /// For sections with interrupts off, the instructions in all of them.
    pub instructions: u64,
    /// And those in the longest.
    pub longest: u64,
}

/// An instruction that ran. It stays the same site when other code is patched.
#[derive(Clone, Copy, Debug, Eq)]
pub struct Site {
    pub view: View,
    pub address: u64,
}

/// An item and whose it is, by names that hold across builds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Account {
    pub item: Item,
    pub owner: Owner,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Owner {
    /// Without the compiler's suffixes, and with its module.
    Function(String),
    /// A charge's holder.
    Data(String),
}

impl Ledger {
    /// Of one window. A charge may be listed more than once.
    pub(super) fn new(
        listed: Vec<(Charge, Amount)>,
        doubts: BTreeSet<String>,
        is_known: impl Fn(Item) -> bool,
    ) -> Self {
        let mut sums = [0u64; Item::ALL.len()];
        let mut entries = FxHashMap::<Charge, Amount>::default();
        entries.reserve(listed.len());
        for (charge, amount) in listed {
            let sum = &mut sums[charge.item as usize];
            *sum = sum.saturating_add(amount.count);
            entries.entry(charge).or_default().add(amount);
        }
        let totals = Totals::from_fn(|item| is_known(item).then_some(sums[item as usize]));
        Self { calls: 1, totals, entries, doubts }
    }

    /// An item that one of the two lacks becomes unknown.
    pub fn add(&mut self, other: &Self) {
        if self.calls == 0 {
            self.totals = other.totals;
        } else if other.calls > 0 {
            self.totals = self.totals.combine(&other.totals, u64::saturating_add);
        }
        self.calls += other.calls;
        for (charge, &amount) in &other.entries {
            match self.entries.get_mut(charge) {
                Some(sum) => sum.add(amount),
                None => drop(self.entries.insert(charge.clone(), amount)),
            }
        }
        self.doubts.extend(other.doubts.iter().cloned());
    }

    /// Those of the known items, in no order.
    pub fn entries(&self) -> impl Iterator<Item = (&Charge, &Amount)> {
        self.entries.iter().filter(|(charge, _)| self.totals.get(charge.item).is_some())
    }

    /// Those of one item, the greatest first. Of cache lines, those with names come before all others.
    pub fn entries_of(&self, item: Item) -> Vec<(&Charge, &Amount)> {
        let mut entries: Vec<_> = self.entries().filter(|entry| entry.0.item == item).collect();
        entries.sort_by_key(|&(charge, amount)| {
            let place = (&charge.function.name, charge.site.map(|site| site.address));
            let weight = std::cmp::Reverse((amount.instructions, amount.count));
            let is_nameless_line = item.is_data_lines() && charge.object.is_none();
            (is_nameless_line, weight, place, charge.kind, &charge.object, &charge.holder)
        });
        entries
    }

    /// The sum of an item's entries.
    pub fn amount_of(&self, item: Item) -> Amount {
        let mut sum = Amount::default();
        for (_, &amount) in self.entries().filter(|entry| entry.0.item == item) {
            sum.add(amount);
        }
        sum
    }

    /// How an item's total divides into kinds.
    pub fn by_kind(&self, item: Item) -> BTreeMap<&'static str, u64> {
        self.sum_by(|charge| charge.kind.filter(|_| charge.item == item))
    }

    /// How it divides among what the lines or pages are part of.
    pub fn by_holder(&self, item: Item) -> BTreeMap<Arc<str>, u64> {
        self.sum_by(|charge| if charge.item == item { charge.holder.clone() } else { None })
    }

    pub fn by_account(&self) -> BTreeMap<Account, u64> {
        self.sum_by(|charge| Some(charge.account()))
    }

    /// What each function did itself, by its name without the compiler's suffixes.
    pub fn by_function(&self) -> BTreeMap<String, Totals> {
        let sums = self.sum_by(|charge| Some((charge.function_name(), charge.item)));
        let totals_of = |name: &String| {
            let sum = |item| sums.get(&(name.clone(), item)).copied().unwrap_or(0);
            Totals::from_fn(|item| self.totals.get(item).map(|_| sum(item)))
        };
        let names: BTreeSet<_> = sums.keys().map(|(name, _)| name).collect();
        names.into_iter().map(|name| (name.clone(), totals_of(name))).collect()
    }

    /// What was inferred or left out.
    pub fn doubts(&self) -> impl Iterator<Item = &str> {
        self.doubts.iter().map(String::as_str)
    }

    fn sum_by<K: Ord>(&self, key_of: impl Fn(&Charge) -> Option<K>) -> BTreeMap<K, u64> {
        let mut sums = BTreeMap::<K, u64>::new();
        for (charge, amount) in self.entries() {
            if let Some(key) = key_of(charge) {
                let sum = sums.entry(key).or_default();
                *sum = sum.saturating_add(amount.count);
            }
        }
        sums
    }
}

impl Charge {
    pub fn account(&self) -> Account {
        let owner = match &self.holder {
            Some(holder) => Owner::Data(holder.to_string()),
            None => Owner::Function(self.function_name()),
        };
        Account { item: self.item, owner }
    }

    fn function_name(&self) -> String {
        let name = without_suffixes(&self.function.name);
        self.function.module.as_ref().map_or(name.into(), |module| format!("{name} [{module}]"))
    }
}

impl Amount {
    pub(super) fn of(count: u64) -> Self {
        Self { count, ..Self::default() }
    }

    pub(super) fn add(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.instructions += other.instructions;
        self.longest = self.longest.max(other.longest);
    }
}

impl Site {
    pub fn place(self, trace: &Trace, sources: &mut Sources<'_>) -> Result<Place> {
        let symbol = trace.symbol(self.view, self.address);
        let frames = sources.frames(self.view, self.address)?;
        let instruction = code::instruction_at(trace, self.view, self.address);
        Ok(Place {
            name: code::symbolic(trace, self.view, self.address),
            instruction: code::text_of(trace, self.view, &instruction),
            address: self.address,
            symbol: symbol.map_or(UNKNOWN, |symbol| symbol.name).into(),
            offset: symbol.map_or(0, |symbol| symbol.offset),
            source: frames.iter().map(|frame| SourceLine::new(sources, frame)).collect(),
        })
    }
}

impl PartialEq for Site {
    fn eq(&self, other: &Self) -> bool {
        self.address == other.address
    }
}

impl Hash for Site {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.address.hash(state);
    }
}
