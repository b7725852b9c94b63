//! Finds the exits that have no entry, among the samples of all CPUs.

use super::plan::Plan;
use super::plan::event::TaskWidth;
use crate::lone_exits::LoneExits;
use crate::syscalls::{NO_NUMBER, Syscalls};
use ptslice_kernel::syscall::{Syscall, i386_name};
use std::ops::Range;

#[derive(Clone, Copy)]
pub enum Step {
    NewThread,
    Entry,
    Exit {
        number: i64,
        width: TaskWidth,
        result: i64,
    },
    /// The thread has ended, or may go on where its entries are not seen.
    OutOfSight,
}

struct Queued {
    time: u64,
    tid: u32,
    step: Step,
}

pub struct ExitMatcher {
    syscalls: Syscalls,
    records_32_bit: bool,
    /// When all events were on. They start and stop one after the other.
    pub watched: Range<u64>,
    queue: Vec<Queued>,
    /// The latest time in the passes before this one. All that a thread did earlier has been read.
    settled: u64,
    pub lone: LoneExits,
    /// The entries within `watched`.
    pub entries: u64,
}

impl ExitMatcher {
    /// `None` unless the windows are system calls.
    pub fn new(plan: &Plan) -> Option<Self> {
        let syscalls = plan.windows.syscalls.clone()?;
        Some(Self {
            records_32_bit: plan.windows.compat || syscalls == Syscalls::All,
            syscalls,
            watched: 0..u64::MAX,
            queue: Vec::new(),
            settled: 0,
            lone: LoneExits::default(),
            entries: 0,
        })
    }

    pub fn push(&mut self, time: u64, tid: u32, step: Step) {
        self.queue.push(Queued { time, tid, step });
    }

    /// Call it after each pass over all rings, and once more at the end.
    pub fn end_pass(&mut self) {
        self.queue.sort_by_key(|queued| queued.time);
        let latest = self.queue.last().map_or(self.settled, |queued| queued.time);
        let due = self.queue.partition_point(|queued| queued.time <= self.settled);
        self.settled = self.settled.max(latest);
        for Queued { time, tid, step } in self.queue.drain(..due) {
            match step {
                _ if !self.watched.contains(&time) => {}
                Step::NewThread => self.lone.new_thread(tid),
                Step::OutOfSight => self.lone.forget(tid),
                Step::Entry => {
                    self.entries += 1;
                    self.lone.entry(tid);
                }
                Step::Exit { number, width, result } => self.lone.exit(tid, result, || {
                    if width == TaskWidth::Bits32 && !self.records_32_bit {
                        return None;
                    }
                    chosen_name(&self.syscalls, number, width)
                }),
            }
        }
    }
}

/// `None` if the call is not among the chosen ones.
fn chosen_name(chosen: &Syscalls, number: i64, width: TaskWidth) -> Option<&'static str> {
    let name = u32::try_from(number).ok().and_then(|number| match width {
        TaskWidth::Bits32 => i386_name(number),
        TaskWidth::Bits64 => Some(Syscall::from_number(number)?.name),
    });
    match chosen {
        _ if number == NO_NUMBER => None,
        Syscalls::All => name.or(Some("an unknown number")),
        Syscalls::Named(calls) => name.filter(|&name| calls.iter().any(|call| call.name == name)),
    }
}
