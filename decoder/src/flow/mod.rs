//! The first stage: packets and code become runs of instructions. It knows no thread and no class,
//! and decodes any stretch between two PSBs alone, so it is the part that uses several threads.

pub mod block;
mod chunk;
pub mod contents;
pub mod errata;
pub mod event;
pub mod input;
pub mod jobs;
#[cfg(feature = "libipt")]
mod libipt;
mod loop_detector;
pub mod psb;
pub mod ranges;
mod return_stack;
pub mod run;
mod stretch;
pub mod time;
pub mod tnt_path;
mod walker;
pub mod workers;
