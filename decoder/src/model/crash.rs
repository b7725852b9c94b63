//! What the recorder saw of a kernel that crashed or hung.

use ptslice_perf::bytes::{MAX_NAME, at_most};
use ptslice_perf::file::CRASH_SURVIVED;

/// An oops, a panic or a hang during a recording.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Crash {
    /// One line, such as "the guest's kernel panicked".
    pub reason: String,
    /// What the kernel wrote to its console.
    pub console: String,
    /// False after an oops that killed only its thread.
    pub ends_recording: bool,
}

impl Crash {
    pub(crate) fn parse(file: &[u8]) -> Self {
        let mut parts = file.splitn(2, |&byte| byte == b'\n');
        let reason = String::from_utf8_lossy(at_most(parts.next().unwrap_or_default(), MAX_NAME));
        let reason = match reason.trim() {
            "" => "the kernel crashed",
            reason => reason,
        };
        Self {
            reason: reason.into(),
            console: String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned(),
            ends_recording: !reason.ends_with(CRASH_SURVIVED),
        }
    }

    pub(crate) fn warning(&self) -> String {
        if self.ends_recording {
            format!("the recording ends in a crash or hang: {}", self.reason)
        } else {
            format!("there was a crash during the recording: {}", self.reason)
        }
    }
}
