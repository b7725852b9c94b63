//! The ledger: what a call costs beside its instructions.

mod accountant;
mod compare;
mod data;
mod flow;
mod footprint;
mod instructions;
mod interrupts;
mod item;
mod ledger;
mod prepared;
mod services;
mod statement;
mod tally;

pub use accountant::{Accountant, each};
pub use compare::{Change, compare, rounded};
pub use data::{SharedLines, Use};
pub use item::{Item, Totals};
pub use ledger::{Account, Amount, Charge, Ledger, Owner, Site};
pub use statement::{CallCost, Costs, Statement};

pub(crate) use tally::step_ids;
