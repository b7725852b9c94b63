//! Follows the interrupt flag through the instructions that change it.

use super::ledger::Amount;
use super::tally::{Key, Tally};

const PAIRED: &str = "this kernel turns interrupts back on with popf, whose effect no trace shows; \
    each is taken to undo the latest cli";

#[derive(Default)]
pub struct InterruptFlag {
    /// How many CLIs are in force. Since Linux 5.12 only the outermost is undone, by STI.
    depth: u32,
    /// The running section, if it began in an included class.
    section: Option<Section>,
}

struct Section {
    key: Key,
    start: u64,
}

/// The flag as a handler found it, and as its return leaves it.
#[derive(Clone, Copy)]
pub struct SavedFlag(u32);

/// `now` counts the instructions of the included classes.
impl InterruptFlag {
    /// `key` is what a new section counts as.
    pub fn disable(&mut self, key: Option<Key>, now: u64) {
        if self.depth == 0 {
            self.section = key.map(|key| Section { key, start: now });
        }
        self.depth = self.depth.saturating_add(1);
    }

    pub fn enable(&mut self, now: u64, tally: &mut Tally) {
        self.depth = 0;
        if let Some(Section { key, start }) = self.section.take() {
            let length = now - start;
            tally.add(key, Amount { count: 1, instructions: length, longest: length });
        }
    }

    pub fn pop_flags(&mut self, now: u64, tally: &mut Tally) {
        if self.is_in_section() {
            tally.doubts.insert(PAIRED);
        }
        self.restore(SavedFlag(self.depth.saturating_sub(1)), now, tally);
    }

    pub fn save(&self) -> SavedFlag {
        SavedFlag(self.depth)
    }

    pub fn restore(&mut self, SavedFlag(depth): SavedFlag, now: u64, tally: &mut Tally) {
        if depth == 0 {
            self.enable(now, tally);
        }
        self.depth = depth;
    }

    pub fn is_in_section(&self) -> bool {
        self.section.is_some()
    }
}
