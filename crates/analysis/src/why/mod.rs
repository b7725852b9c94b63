//! Where a failed call's errno was made, and which branch decided on it.
//!
//! A trace holds no data values, so [`explain`] infers its answer by running the call's own
//! instructions again on values that are known only in part. An [`Explainer`] follows the data
//! itself if the recording has values.

mod answer;
mod data;
mod decision;
mod endings;
mod explainer;
mod failures;
mod flags;
mod infer;
mod lead_up;
mod machine;
mod operands;
mod reason;
mod replay;
mod routine;
mod site;
mod taken_way;
mod values;
mod walk;

pub use answer::{Answer, Decision, Origin, Subject, explain};
pub use explainer::Explainer;
#[doc(hidden)]
pub use explainer::{has_crashed, may_carry_error};
#[doc(hidden)]
pub use failures::{Failure, Failures, failures};
pub use reason::{Operand, Provenance, Reason};
pub use site::{Caller, Site};
