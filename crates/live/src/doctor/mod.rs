//! What works on this machine, and the parts of the self-test that need no decoder.

pub mod findings;
pub mod programs;
pub mod stock_perf;
pub mod verdicts;
pub mod workload;
