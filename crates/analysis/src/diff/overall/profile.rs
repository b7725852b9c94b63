//! What one call cost, split by how far each part says something about the kernel's code.

use super::code::{FamilyId, Traits};
use super::register::AccountId;
use crate::cost::{Item, Totals};
use ptslice_kernel::nature::Nature;
use rustc_hash::FxHashMap;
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
    pub const ALL: [Self; 5] =
        [Self::Patched, Self::Steady, Self::PageTables, Self::Incidental, Self::Outside];
    /// What is judged without an allowance.
    pub const COUNTED: &[Self] = &[Self::Patched, Self::Steady];

    /// The part of a function of a compared class, when it is called from this part.
    pub fn of_callee(self, callee: Traits) -> Self {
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

    pub fn add(&mut self, other: &Self, factor: f64) {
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
    pub fn of(call: &str) -> Self {
        if call.starts_with("send") || call.contains("write") {
            Self::Sends
        } else {
            Self::Receives
        }
    }
}

/// Whether it counts distinct lines or pages, which change when code or data merely shifts.
pub(super) fn is_footprint(item: Item) -> bool {
    matches!(item, Item::CodeLines | Item::CodePages | Item::DataLinesRead | Item::DataLinesWritten)
}
