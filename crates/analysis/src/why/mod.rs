//! Where a failed call's errno was made, and which branch decided on it.
//!
//! A trace holds no data values. The answer is inferred by running the call's own instructions
//! again on values that are known only in part.

mod answer;
mod decision;
mod flags;
mod infer;
mod machine;
mod operands;
mod replay;
mod values;

pub use answer::{Answer, Caller, Decision, Origin, Site, explain};
