//! A list of which only the beginning is kept. Two very long calls can differ in millions of places.

const LIMIT: usize = 10_000;

pub struct Listed<T> {
    pub first: Vec<T>,
    /// With those that weren't kept.
    pub count: u64,
}

impl<T> Default for Listed<T> {
    fn default() -> Self {
        Self { first: Vec::new(), count: 0 }
    }
}

impl<T> Listed<T> {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn left_out(&self) -> u64 {
        self.count - self.first.len() as u64
    }

    pub(super) fn is_full(&self) -> bool {
        self.first.len() == LIMIT
    }

    pub(super) fn push(&mut self, item: impl FnOnce() -> T) {
        self.count += 1;
        if !self.is_full() {
            self.first.push(item());
        }
    }
}
