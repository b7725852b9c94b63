//! Where something happened in a call.

use crate::place::Place;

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

/// A function, and where it made a call.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Caller {
    /// Its name.
    pub function: String,
    /// Its call or jump.
    pub place: Place,
}
