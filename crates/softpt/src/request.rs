//! The CPUID leaves with which the guest reads the code log, and asks about values. The crate's front page describes them.

/// ECX has the low half of the address of Linux's variable `modules`.
pub const MODULE_LIST: u32 = 0x4f50_5460;
/// ECX has the low half of the lowest address to log. EBX returns the log's length.
pub const START: u32 = MODULE_LIST + 1;
/// Adds a line which says that the log is whole until now. EBX returns its length.
pub const FLUSH: u32 = MODULE_LIST + 2;
/// ECX has an offset. EAX, EBX, ECX and EDX return the 16 bytes there.
pub const READ: u32 = MODULE_LIST + 3;
/// EBX returns 1 if values are logged.
pub const HAS_VALUES: u32 = MODULE_LIST + 4;
/// What EAX returns, except from [`READ`].
pub const DONE: u32 = u32::from_le_bytes(*b"code");
