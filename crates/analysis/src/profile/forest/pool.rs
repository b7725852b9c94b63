//! A list in which equal values are one.

use rustc_hash::FxHashMap;
use std::hash::Hash;

pub struct Pool<T> {
    values: Vec<T>,
    indexes: FxHashMap<T, usize>,
}

impl<T: Clone + Eq + Hash> Pool<T> {
    /// Returns the index of the value, or of an earlier one that equals it.
    pub fn add(&mut self, value: T) -> usize {
        *self.indexes.entry(value).or_insert_with_key(|value| {
            self.values.push(value.clone());
            self.values.len() - 1
        })
    }

    pub fn all(&self) -> &[T] {
        &self.values
    }
}

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self { values: Vec::new(), indexes: FxHashMap::default() }
    }
}
