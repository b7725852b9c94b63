//! Comparisons, as text and as JSON.

pub mod calls;
mod changes;
mod findings;
mod ledger;
pub mod recordings;
mod usual;
mod verdict;
