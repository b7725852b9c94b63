//! The CPU's own stack for compressing returns. It forgets its oldest entries.

const DEPTH: usize = 64;
/// Far more than the depth, so that the entries are seldom moved down.
const SLOTS: usize = 4 * DEPTH;

pub(super) struct ReturnStack {
    slots: [u64; SLOTS],
    /// How many entries below the top are remembered.
    depth: usize,
    top: usize,
}

impl ReturnStack {
    pub fn new() -> Self {
        Self { slots: [0; SLOTS], depth: 0, top: 0 }
    }

    pub fn clear(&mut self) {
        (self.depth, self.top) = (0, 0);
    }

    /// Pushes the first `count` addresses. Up to four are copied as exactly four, which needs no loop.
    #[inline(always)]
    pub fn push(&mut self, addresses: &[u64], count: usize) {
        match addresses.first_chunk::<4>() {
            Some(first) if count <= 4 && self.top <= SLOTS - 4 => {
                self.slots[self.top..][..4].copy_from_slice(first);
                self.top += count;
            }
            _ => self.push_exactly(&addresses[count.saturating_sub(DEPTH)..count]),
        }
        self.depth = (self.depth + count).min(DEPTH);
    }

    #[inline(never)]
    fn push_exactly(&mut self, addresses: &[u64]) {
        if self.top > SLOTS - DEPTH {
            self.slots.copy_within(self.top - self.depth..self.top, 0);
            self.top = self.depth;
        }
        self.slots[self.top..][..addresses.len()].copy_from_slice(addresses);
        self.top += addresses.len();
    }

    #[inline]
    pub fn pop(&mut self) -> Option<u64> {
        self.depth = self.depth.checked_sub(1)?;
        self.top -= 1;
        Some(self.slots[self.top % SLOTS])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_64_addresses_come_back() {
        let (mut returns, mut model) = (ReturnStack::new(), Vec::new());
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let most = random.choice([4, 4, 4, 8, 100]).unwrap();
            let (count, spare) = (random.usize(..=most), random.usize(..5));
            let addresses: Vec<_> = (0..count + spare).map(|_| random.u64(..)).collect();
            returns.push(&addresses, count);
            model.extend(&addresses[..count]);
            model.drain(..model.len().saturating_sub(64));
            for _ in 0..random.usize(..most) {
                assert_eq!(returns.pop(), model.pop());
            }
        }
    }
}
