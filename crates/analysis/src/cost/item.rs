//! The things that the ledger counts.

use ptslice_text::suggestion;
use serde::{Serialize, Serializer};
use std::str::FromStr;

/// A key of `cost`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Item {
    Atomics,
    Fences,
    Serializing,
    IrqsOff,
    IndirectCalls,
    UserCopies,
    Locks,
    Allocations,
    Frees,
    CodeLines,
    CodePages,
    DataLinesRead,
    DataLinesWritten,
    BytesAllocated,
}

struct Names {
    key: &'static str,
    noun: &'static str,
    plural: &'static str,
}

impl Item {
    pub const ALL: [Self; 14] = [
        Self::Atomics,
        Self::Fences,
        Self::Serializing,
        Self::IrqsOff,
        Self::IndirectCalls,
        Self::UserCopies,
        Self::Locks,
        Self::Allocations,
        Self::Frees,
        Self::CodeLines,
        Self::CodePages,
        Self::DataLinesRead,
        Self::DataLinesWritten,
        Self::BytesAllocated,
    ];

    /// Its name in JSON and in flags.
    pub fn key(self) -> &'static str {
        self.names().key
    }

    pub fn noun(self) -> &'static str {
        self.names().noun
    }

    pub fn plural(self) -> &'static str {
        self.names().plural
    }

    pub fn needs_values(self) -> bool {
        self.is_data_lines() || self == Self::BytesAllocated
    }

    pub fn is_data_lines(self) -> bool {
        matches!(self, Self::DataLinesRead | Self::DataLinesWritten)
    }

    #[rustfmt::skip]
    fn names(self) -> Names {
        let (key, noun, plural) = match self {
            Self::Atomics => ("atomics", "atomic", "atomics"),
            Self::Fences => ("fences", "fence", "fences"),
            Self::Serializing => ("serializing", "serializing instruction", "serializing instructions"),
            Self::IrqsOff => ("irqs_off", "interrupts-off section", "interrupts-off sections"),
            Self::IndirectCalls => ("indirect_calls", "indirect call", "indirect calls"),
            Self::UserCopies => ("user_copies", "user copy", "user copies"),
            Self::Locks => ("locks", "lock", "locks"),
            Self::Allocations => ("allocations", "allocation", "allocations"),
            Self::Frees => ("frees", "free", "frees"),
            Self::CodeLines => ("code_lines", "code line", "code lines"),
            Self::CodePages => ("code_pages", "code page", "code pages"),
            Self::DataLinesRead => ("data_lines_read", "cache line read", "cache lines read"),
            Self::DataLinesWritten => ("data_lines_written", "cache line written", "cache lines written"),
            Self::BytesAllocated => ("bytes_allocated", "byte allocated", "bytes allocated"),
        };
        Names { key, noun, plural }
    }
}

impl FromStr for Item {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let key = text.trim().to_ascii_lowercase().replace('-', "_");
        Self::ALL.into_iter().find(|item| item.key() == key).ok_or_else(|| {
            let keys = Self::ALL.map(Self::key);
            format!("the items are {}{}", keys.join(", "), suggestion(&key, keys))
        })
    }
}

/// A number for each item that is known. By default none is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals([Option<u64>; Item::ALL.len()]);

impl Totals {
    pub fn get(&self, item: Item) -> Option<u64> {
        self.0[item as usize]
    }

    pub(super) fn from_fn(total: impl Fn(Item) -> Option<u64>) -> Self {
        Self(Item::ALL.map(total))
    }

    /// An item that either lacks is unknown.
    pub(super) fn combine(&self, other: &Self, operation: fn(u64, u64) -> u64) -> Self {
        Self::from_fn(|item| Some(operation(self.get(item)?, other.get(item)?)))
    }
}

impl Serialize for Totals {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(Item::ALL.map(|item| (item.key(), self.get(item))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_item_is_named_in_any_spelling_and_a_typo_gets_a_suggestion() {
        assert_eq!("IRQs-off".parse(), Ok(Item::IrqsOff));
        assert!("atomic".parse::<Item>().unwrap_err().ends_with("did you mean atomics?"));
    }
}
