//! Where something happened in a call.

use super::lead_up;
use crate::place::{Place, SourceLine};

/// An instruction, and the calls that led to it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Site {
    /// The function that was running.
    pub function: String,
    /// The instruction.
    pub place: Place,
    /// The outermost first.
    pub callers: Vec<Caller>,
}

impl Site {
    /// The one of its source lines that says most: the innermost outside a header.
    pub fn line(&self) -> Option<&SourceLine> {
        lead_up::telling(&self.place.source, |line| &line.frame)
    }
}

/// A function, and where it made a call.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Caller {
    /// Its name.
    pub function: String,
    /// Its call or jump.
    pub place: Place,
}
