//! The CPU's own stack for compressing returns. It forgets its oldest entries.

pub(super) const DEPTH: usize = 64;
/// The inner loop copies so many addresses for each path, whatever their count.
pub(super) const PUSHED_AT_ONCE: usize = 4;

#[derive(Clone)]
pub(super) struct ReturnStack {
    /// The first is never used, so that `slots[depth]` is the top and can always be read.
    pub slots: [u64; 1 + DEPTH + PUSHED_AT_ONCE],
    pub depth: usize,
}

impl ReturnStack {
    pub fn new() -> Self {
        Self { slots: [0; _], depth: 0 }
    }

    pub fn clear(&mut self) {
        self.depth = 0;
    }

    #[inline]
    pub fn push(&mut self, addresses: &[u64]) {
        for &address in addresses {
            if self.depth == DEPTH {
                self.slots.copy_within(2..=DEPTH, 1);
                self.depth -= 1;
            }
            self.depth += 1;
            self.slots[self.depth] = address;
        }
    }

    pub fn pop(&mut self) -> Option<u64> {
        self.depth = self.depth.checked_sub(1)?;
        Some(self.slots[self.depth + 1])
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
            let addresses: Vec<_> = (0..random.usize(..=most)).map(|_| random.u64(..)).collect();
            returns.push(&addresses);
            model.extend(addresses);
            model.drain(..model.len().saturating_sub(64));
            for _ in 0..random.usize(..most) {
                assert_eq!(returns.pop(), model.pop());
            }
        }
    }
}
