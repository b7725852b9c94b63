//! `why` with values, on failures whose deciding values tests/workloads/because.c chose.

mod in_guest;
#[path = "../support/mod.rs"]
mod support;
