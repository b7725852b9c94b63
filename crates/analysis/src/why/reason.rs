//! One condition that led to a result, and the values in it.

use super::site::Site;

/// A condition that held, and had to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reason {
    /// The instruction that tested it.
    pub site: Site,
    /// Whether that was taken, if it is a conditional jump.
    pub taken: Option<bool>,
    /// Such as `file->f_mode & FMODE_WRITE is 0: file->f_mode = FMODE_READ`.
    pub text: String,
    /// The values that went into it.
    pub operands: Vec<Operand>,
    /// 0 for the decision and the other parts of its condition. A reason that is one deeper than the
    /// one before it explains that one.
    pub depth: usize,
    /// Whether the decisions end here.
    pub is_root: bool,
}

/// A value in a condition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Operand {
    /// As it was then.
    pub value: u64,
    /// What kind of place it came from.
    pub origin: Provenance,
    /// Of the argument, global or function; `file.f_mode` for a field. `None` if it isn't certain.
    pub name: Option<String>,
    /// An argument's position, from 1.
    pub argument: Option<usize>,
}

/// Where an operand came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Provenance {
    /// An argument of the system call.
    Argument,
    /// The caller's memory.
    User,
    /// A member of a kernel struct.
    Field,
    /// A global or per-CPU variable.
    Global,
    /// The code.
    Constant,
    /// A function's result.
    Result,
}

impl Provenance {
    /// A stable name for programs.
    pub fn name(self) -> &'static str {
        match self {
            Self::Argument => "argument",
            Self::User => "user",
            Self::Field => "field",
            Self::Global => "global",
            Self::Constant => "constant",
            Self::Result => "result",
        }
    }
}
