//! The kernel's types, and what they say about an address or a number.
//!
//! What isn't certain is left out: each look-up gives `None` rather than a guess.

mod arguments;
mod btf;
mod dwarf;
mod flags;
mod kernel;
mod labels;
mod layout;
mod load;
mod meaning;
mod member;
mod number;
mod signature;
mod symbols;
pub(crate) mod table;
#[cfg(test)]
mod tests;
mod word;

pub use arguments::{arguments, arguments_with_strings, read_strings, spell_arguments};
pub use kernel::Types;
pub use labels::{Field, Labels, Object, Origin};
pub use layout::Placed;
pub use meaning::Meaning;
pub use number::quote;
pub use signature::{Parameter, Passed, Signature};
pub use symbols::SymbolAt;
pub use table::{Kind, TypeId};
