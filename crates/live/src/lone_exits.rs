//! Calls whose exit was seen without an entry.
//!
//! The kernel asks ptrace and seccomp before the entry's tracepoint, and skips it for a call that
//! they refuse. The exit's tracepoint fires all the same.

use ptslice_kernel::syscall::{errno_name, errno_of};
use ptslice_text::counted;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// How many kinds of refusal a warning lists.
const MAX_LISTED: usize = 5;

/// Takes each thread's entries and exits in order.
#[derive(Default)]
pub struct LoneExits {
    /// A thread that is missing here may be in a call that began before we watched.
    threads: FxHashMap<u32, Position>,
    /// The thread that was heard of last is kept out of `threads`, since it is likely to be next.
    latest: Option<(u32, Position)>,
    /// By the call's name and its error.
    counts: BTreeMap<(String, Option<u32>), u64>,
    /// The calls that ended while we watched, and may have begun before.
    pub under_way: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    InCall,
    BetweenCalls,
}

impl LoneExits {
    /// All calls of this thread will be seen from their start.
    pub fn new_thread(&mut self, tid: u32) {
        self.move_to(tid, Position::BetweenCalls);
    }

    /// The thread has ended, or has gone where we don't see its entries.
    pub fn forget(&mut self, tid: u32) {
        self.latest.take_if(|(latest, _)| *latest == tid);
        self.threads.remove(&tid);
    }

    /// Returns where the thread was.
    #[inline]
    fn move_to(&mut self, tid: u32, position: Position) -> Option<Position> {
        match self.latest.replace((tid, position)) {
            Some((latest, was)) if latest == tid => Some(was),
            other => {
                self.threads.extend(other);
                self.threads.remove(&tid)
            }
        }
    }

    pub fn entry(&mut self, tid: u32) {
        self.move_to(tid, Position::InCall);
    }

    /// `name` returns `None` for a call that was not asked for, and so has no entry anyway.
    #[inline]
    pub fn exit<'a>(&mut self, tid: u32, result: i64, name: impl FnOnce() -> Option<&'a str>) {
        let position = self.move_to(tid, Position::BetweenCalls);
        if position == Some(Position::InCall) {
            return;
        }
        let Some(name) = name() else { return };
        match (name, result) {
            // A child returns from its parent's call.
            ("clone" | "clone3" | "fork" | "vfork", 0) => {}
            // A command is watched from the middle of its exec, and an exec can change the thread's id.
            ("execve" | "execveat", 0) => self.under_way += 1,
            _ if position.is_none() => self.under_way += 1,
            _ => *self.counts.entry((name.into(), errno_of(result))).or_default() += 1,
        }
    }

    pub fn count(&self) -> u64 {
        self.counts.values().sum()
    }

    /// `2 calls of mount with EPERM, 1 call of bpf with ENOSYS`, the most frequent first.
    pub fn list(&self) -> String {
        let mut kinds: Vec<_> = self.counts.iter().collect();
        kinds.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        let mut parts = Vec::new();
        for ((name, errno), &count) in kinds.iter().copied().take(MAX_LISTED) {
            let error = errno.and_then(errno_name).map(|errno| format!(" with {errno}"));
            parts.push(format!(
                "{} of {name}{}",
                counted(count, "call"),
                error.unwrap_or_default()
            ));
        }
        if kinds.len() > MAX_LISTED {
            parts.push("and others".into());
        }
        parts.join(", ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_exit_whose_entry_would_have_been_seen_counts() {
        let mut exits = LoneExits::default();
        exits.exit(1, -1, || Some("read"));
        exits.new_thread(2);
        exits.exit(2, 0, || Some("clone"));
        exits.entry(2);
        exits.exit(2, -1, || Some("read"));
        exits.exit(2, -1, || None);
        exits.forget(2);
        exits.exit(2, 5, || Some("read"));
        assert_eq!((exits.count(), exits.under_way), (0, 2));

        exits.exit(1, -1, || Some("read"));
        exits.exit(2, -1, || Some("read"));
        exits.exit(2, -38, || Some("clone3"));
        assert_eq!(exits.list(), "2 calls of read with EPERM, 1 call of clone3 with ENOSYS");
    }
}
