//! Why a trace can't be decoded at all. Trouble inside a trace is a [`Gap`](crate::Gap) instead.

use std::path::PathBuf;

/// Input that can't be used. Each message is one line that names the cause and the cure.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be opened or mapped.
    #[error("can't read {}", path.display())]
    Read {
        /// The file.
        path: PathBuf,
        /// What the system said.
        source: std::io::Error,
    },
    /// The input is not a recording of a kind that is understood.
    #[error("{0}")]
    Foreign(String),
    /// The input is a recording, but too little of it is intact.
    #[error("{0}; record again")]
    Damaged(String),
    /// The input is larger than a documented limit.
    #[error("{0}")]
    TooLarge(String),
    /// The recording holds no Intel PT trace.
    #[error("the recording holds no Intel PT trace; make one with `ptslice record`")]
    NoTrace,
    /// The code that was traced is missing, or is not the code that was given.
    #[error("{0}")]
    Code(String),
    /// The windows that were asked for can't be cut from this recording.
    #[error("{0}")]
    Cut(String),
}

impl From<ptslice_perf::Error> for Error {
    fn from(error: ptslice_perf::Error) -> Self {
        match error {
            ptslice_perf::Error::Read { path, source } => Self::Read { path, source },
            ptslice_perf::Error::Foreign(message) => Self::Foreign(message),
            ptslice_perf::Error::Damaged(message) => Self::Damaged(message),
            ptslice_perf::Error::TooLarge(message) => Self::TooLarge(message),
        }
    }
}
