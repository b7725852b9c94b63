//! What is missing from a trace or a window, and why.

/// Why instructions are missing, or why a window is not complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// The CPU made packets faster than it could store them.
    Overflow,
    /// A buffer filled before the recorder emptied it.
    Lost,
    /// A snapshot's ring had been written over.
    Overwritten,
    /// The file or the stream ends early.
    Truncated,
    /// Bytes that are no packet.
    BadPacket,
    /// The packets don't fit the code.
    Mismatch,
    /// The code at an address is not at hand.
    NoCode,
    /// The thread ran while tracing was off.
    Untraced,
    /// The function that the window is about was not entered in the trace.
    NoBody,
    /// The call never returned, or its return is not in the trace.
    NoReturn,
    /// An address filter left out part of the code.
    Filtered,
    /// The kernel oopsed, panicked or hung before the call returned.
    Crash,
}

impl Cause {
    /// A stable name for programs.
    pub fn name(self) -> &'static str {
        self.wording().0
    }

    /// The cause in plain words, with the cure where there is one.
    pub fn explanation(self) -> &'static str {
        self.wording().1
    }

    fn wording(self) -> (&'static str, &'static str) {
        match self {
            Self::Overflow => {
                ("overflow", "the CPU dropped packets; ask for fewer timing packets or filter")
            }
            Self::Lost => ("lost", "a buffer filled and data was lost; record with a larger one"),
            Self::Overwritten => ("overwritten", "the snapshot's buffer no longer held this part"),
            Self::Truncated => ("truncated", "the recording ends early"),
            Self::BadPacket => ("bad_packet", "the trace holds bytes that are no packet"),
            Self::Mismatch => {
                ("mismatch", "the trace doesn't fit the code, which may have changed")
            }
            Self::NoCode => ("no_code", "the code that ran is not at hand"),
            Self::Untraced => ("untraced", "the thread ran part of the call while tracing was off"),
            Self::NoBody => ("no_body", "the trace doesn't show where its own work starts"),
            Self::NoReturn => ("no_return", "the call did not return while it was traced"),
            Self::Crash => ("crash", "the kernel crashed before the call returned"),
            Self::Filtered => ("filtered", "an address filter left out the rest of the call"),
        }
    }
}

/// A place in a stream where an unknown number of instructions is missing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gap {
    /// Why.
    pub cause: Cause,
    /// The cause in plain words, naming the missing file if there is one.
    pub message: String,
    /// The CPU, unless the stream follows a thread.
    pub cpu: Option<u32>,
    /// The offset in the stream, as `dump --packets` counts it; in the file, if no stream is cut.
    pub offset: u64,
    /// Where the flow was last known.
    pub address: Option<u64>,
    /// The window that was open.
    pub window: Option<u64>,
}

impl Gap {
    pub(crate) fn new(cause: Cause, offset: u64) -> Self {
        let message = cause.explanation().into();
        Self { cause, message, cpu: None, offset, address: None, window: None }
    }
}
