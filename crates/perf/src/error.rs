//! Why a file can't be read as perf.data.

use std::path::PathBuf;

/// Each message is one line that names the cause and, where there is one, the cure.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("can't read {}", path.display())]
    Read { path: PathBuf, source: std::io::Error },
    /// It is a file of another kind.
    #[error("{0}")]
    Foreign(String),
    /// Too little of it is intact.
    #[error("{0}")]
    Damaged(String),
    #[error("{0}")]
    TooLarge(String),
}
