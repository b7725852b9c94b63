//! Which differences are too much.

use crate::cost::Item;

/// With neither a bound nor an item, any difference fails.
#[derive(Clone, Default)]
pub struct Gate {
    /// How much the instructions may grow.
    pub percent: Option<f64>,
    /// The items of the ledger that may not grow at all.
    pub items: Vec<Item>,
}

/// In the order in which one overrides another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Pass,
    CantCompare,
    Fail,
}

impl Gate {
    pub fn is_set(&self) -> bool {
        self.percent.is_some() || !self.items.is_empty()
    }

    /// How many instructions may be added to so many.
    pub(super) fn allows(&self, before: f64) -> Option<f64> {
        Some(before * self.percent? / 100.0)
    }

    /// Fails if it has an item that isn't known.
    pub(super) fn require_items(&self, is_known: impl Fn(Item) -> bool) -> anyhow::Result<()> {
        match self.items.iter().find(|&&item| !is_known(item)) {
            Some(item) => anyhow::bail!(
                "{} is known only from values: record all that is compared with --vm --values",
                item.key()
            ),
            None => Ok(()),
        }
    }
}

impl Outcome {
    pub(super) fn failing_if(fails: bool) -> Self {
        if fails { Self::Fail } else { Self::Pass }
    }
}
