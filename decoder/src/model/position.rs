//! Where an instruction lies in its stream, so that a log that was written beside the trace can be joined to it.

/// The place of the first instruction of a window, or of the first after a pause or a gap.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub cpu: u32,
    /// The time, on perf's clock, that came with the last PSB or the last enabling of the trace.
    pub anchor_ns: u64,
    /// How many instructions of the stream lie between that and this place.
    pub instructions: u64,
}
