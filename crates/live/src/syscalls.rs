//! The system calls to record or count, and how the `raw_syscalls` tracepoints number them.

use ptslice_kernel::syscall::Syscall;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ops::RangeInclusive;

pub const RAW_ENTER: &str = "raw_syscalls:sys_enter";
pub const RAW_EXIT: &str = "raw_syscalls:sys_exit";

/// A new program returns from the `execve` of its own kind: x86-64, i386 or x32.
pub const EXECVE_NUMBERS: [i64; 3] = [59, 11, 0x4000_0208];
/// Restoring a signal frame overwrites the call's number with this.
pub const NO_NUMBER: i64 = -1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Numbers", from = "Numbers")]
pub enum Syscalls {
    All,
    /// Each call once.
    Named(Vec<Syscall>),
}

/// None stands for all calls.
type Numbers = Option<Vec<u32>>;

impl From<Syscalls> for Numbers {
    fn from(chosen: Syscalls) -> Self {
        let Syscalls::Named(calls) = chosen else { return None };
        Some(calls.iter().map(|call| call.number).collect())
    }
}

impl From<Numbers> for Syscalls {
    fn from(numbers: Numbers) -> Self {
        let Some(numbers) = numbers else { return Self::All };
        Self::Named(numbers.into_iter().filter_map(Syscall::from_number).collect())
    }
}

/// The filter for a `raw_syscalls` tracepoint that passes only these numbers.
pub fn number_filter(numbers: impl IntoIterator<Item = i64>) -> String {
    let mut runs: Vec<RangeInclusive<i64>> = Vec::new();
    for number in numbers.into_iter().collect::<BTreeSet<_>>() {
        match runs.last_mut() {
            Some(run) if run.end() + 1 == number => *run = *run.start()..=number,
            _ => runs.push(number..=number),
        }
    }
    // A filter must fit in a page, and is tested at every call.
    let term = |run: RangeInclusive<i64>| match run.into_inner() {
        (first, last) if first == last => format!("id=={first}"),
        (first, last) => format!("(id>={first}&&id<={last})"),
    };
    runs.into_iter().map(term).collect::<Vec<_>>().join("||")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbouring_numbers_become_one_range() {
        assert_eq!(number_filter([9, 1, -1, 0, 1, 59]), "(id>=-1&&id<=1)||id==9||id==59");
    }
}
