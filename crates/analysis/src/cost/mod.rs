//! The ledger: what a call costs beside its instructions.
