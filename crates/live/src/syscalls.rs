//! The system calls to record or count, and how the `raw_syscalls` tracepoints number them.

use ptslice_kernel::syscall::Syscall;

pub const RAW_ENTER: &str = "raw_syscalls:sys_enter";
pub const RAW_EXIT: &str = "raw_syscalls:sys_exit";

/// A new program returns from the `execve` of its own kind: x86-64, i386 or x32.
pub const EXECVE_NUMBERS: [i64; 3] = [59, 11, 0x4000_0208];
/// Restoring a signal frame overwrites the call's number with this.
pub const NO_NUMBER: i64 = -1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Syscalls {
    All,
    /// Each call once.
    Named(Vec<Syscall>),
}

/// The filter for a `raw_syscalls` tracepoint that passes only these numbers.
pub fn number_filter(numbers: impl IntoIterator<Item = i64>) -> String {
    let terms: Vec<_> = numbers.into_iter().map(|number| format!("id=={number}")).collect();
    terms.join("||")
}
