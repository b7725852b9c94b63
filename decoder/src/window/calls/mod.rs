//! The calls that the samples tell of, and the records that go with them, read as their time comes.

mod call;
mod feed;
mod pairing;
mod pending;
mod queue;
mod slice;
mod survey;
pub mod triggers;

pub(super) use call::{Call, CallStage, Doubt};
pub(crate) use feed::{Feed, StreamRecords};
pub(crate) use pending::PendingCalls;
pub(crate) use slice::SliceCalls;
pub(crate) use survey::Survey;
