//! The kinds of branch that Intel PT tells apart.

/// How a block ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Branch {
    /// With no branch: the block was only cut.
    None,
    /// A conditional jump.
    Conditional,
    /// A jump to a fixed address.
    Jump,
    /// A call of a fixed address.
    Call,
    /// A jump through a register or memory.
    IndirectJump,
    /// A call through a register or memory.
    IndirectCall,
    /// A near return.
    Return,
    /// SYSCALL, INT and other far calls.
    FarCall,
    /// SYSRET and other far returns and jumps.
    FarReturn,
    /// IRET, ERETS and ERETU.
    InterruptReturn,
    /// A write to CR3, which may turn tracing off.
    PageSwitch,
}
