//! The ledger, as text and as JSON.

mod json;
mod text;

pub use json::write_json;
pub use text::{By, Layout, write_text, write_totals_alone};
