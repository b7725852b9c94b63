//! Which event each id stands for. Every record is looked up here.

use rustc_hash::FxHashMap;

/// The kernel counts ids up, so those of one recording seldom share a slot.
const SLOTS: usize = 1024;

pub struct EventIds {
    all: FxHashMap<u64, u16>,
    /// The last id with each remainder, and its event.
    by_remainder: Box<[Option<(u64, u16)>; SLOTS]>,
}

impl Default for EventIds {
    fn default() -> Self {
        Self { all: FxHashMap::default(), by_remainder: Box::new([None; _]) }
    }
}

impl EventIds {
    pub(crate) fn insert(&mut self, id: u64, event: u16) {
        self.all.insert(id, event);
        self.by_remainder[id as usize % SLOTS] = Some((id, event));
    }

    #[inline(always)]
    pub fn get(&self, id: u64) -> Option<u16> {
        match self.by_remainder[id as usize % SLOTS] {
            Some((last, event)) if last == id => Some(event),
            _ => self.search(id),
        }
    }

    #[cold]
    fn search(&self, id: u64) -> Option<u16> {
        self.all.get(&id).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_that_share_a_slot_keep_their_events() {
        let (mut ids, step) = (EventIds::default(), SLOTS as u64);
        ids.insert(7, 0);
        ids.insert(7 + step, 1);
        let found = [7, 7 + step, 7 + 2 * step, 0].map(|id| ids.get(id));
        assert_eq!(found, [Some(0), Some(1), None, None]);
    }
}
