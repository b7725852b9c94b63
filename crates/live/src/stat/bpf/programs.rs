//! The programs that measure a call: at its entry, at each context switch, and at its exit.
//!
//! The counters run all the time, on every CPU. A call is charged what they count while its thread
//! is on a CPU, so nothing that another task does is ever in it. R6 points to this CPU's window.

use super::asm::Register::{self, R0, R1, R2, R3, R4, R6, R7, R8, R9, Stack};
use super::asm::Test::{Above, AtLeast, Below, Eq, Ne};
use super::asm::{Assembler, DONE, Helper, Label, Op, Place, Width};
use super::maps::{Access, Maps, control, row, window};
use super::sys::Map;
use super::tasks::{PID, TID, Watch};
use crate::stat::calls::NUMBER_LIMIT;
use crate::stat::plan::Plan;
use crate::stat::tally::{BUCKETS, Distribution, FIRST_COUNTER, ON_CPU, RowKey, STEPS, Sums, WALL};
use crate::syscalls::NO_NUMBER;
use std::mem::offset_of;

/// A key for a lookup, or a value for an update.
const KEY: Place = Place(Stack, -24);
const ROW_KEY: Place = Place(Stack, -40);
/// A counter's value, its time enabled and its time running.
const READING: [Place; 3] = [Place(Stack, -64), Place(Stack, -56), Place(Stack, -48)];

/// At a raw tracepoint, where the exit's number is fetched to.
const NUMBER: Place = Place(Stack, -72);

/// How the programs are given a call's number and its result.
#[derive(Clone, Copy)]
pub enum Context {
    /// The record of a `raw_syscalls` tracepoint, with the two at these offsets.
    Record { number: i16, result: i16 },
    /// A raw tracepoint's arguments: the registers, and then the number or the result.
    Arguments,
}

pub struct Programs<'a> {
    pub plan: &'a Plan,
    pub maps: &'a Maps,
    pub watch: Watch<'a>,
    pub context: Context,
}

impl Programs<'_> {
    pub fn on_entry(&self, a: &mut Assembler) {
        let number = match self.context {
            Context::Record { number, .. } => Place(R7, number),
            Context::Arguments => R7.word(1),
        };
        a.set(R7, R1);
        self.find_window(a);
        a.store(self.is_in_another_call(), 1);
        self.find_slot(a, number, DONE);
        a.store(self.is_in_another_call(), 0);
        (0..window::words(self.plan.metrics())).for_each(|word| a.store(R6.word(word), 0));
        self.find_tally(a);
        a.set(R1, 1);
        add(a, R8.word(Sums::CALLS), R1, self.maps.tally_access());
        if self.plan.split.is_any() {
            a.block(|a, end| self.count_in_row(a, end));
        }
        let calls = &self.plan.calls;
        for slot in (0..calls.names().len()).filter(|&slot| !calls.returns(slot)) {
            a.leave_if(DONE, R7, Eq, slot as i32);
        }
        a.apply(Op::Add, R7, 1);
        a.store(R6.word(window::SLOT), R7);
        self.read(a, Op::Sub, &[WALL, ON_CPU]);
    }

    /// Whatever exit comes next closes the window: `rt_sigreturn` and `execveat` end under other numbers.
    pub fn on_exit(&self, a: &mut Assembler) {
        let (number, result) = self.exit_fields(R9);
        a.set(R8, R1);
        self.find_window(a);
        a.block(|a, go_on| self.pass_over_another_call(a, go_on));
        if let Context::Arguments = self.context {
            fetch_number(a, R8);
        }
        a.load(R0, R6.word(window::SLOT));
        a.when(R0, Eq, 0, |a| a.block(|a, skip| self.count_if_refused(a, skip)));
        self.note_exit(a);
        a.set(R9, R8);
        a.load(R7, R6.word(window::SLOT));
        a.when(R7, Eq, 0, |a| {
            self.watch.notice_exec(a, number, result);
            a.leave(DONE);
        });
        self.read(a, Op::Add, &[WALL, ON_CPU]);
        a.store(R6.word(window::SLOT), 0);
        a.apply(Op::Sub, R7, 1);
        self.find_tally(a);

        // R7 becomes 1 for an error. The "result" of rt_sigreturn is the interrupted code's register.
        a.set(R7, 0);
        a.load(R0, result);
        a.load(R1, number);
        a.when(R0, AtLeast, -4095, |a| a.when(R1, Ne, -1, |a| a.set(R7, 1)));
        self.add_sums(a, 0, self.maps.tally_access());
        (0..self.plan.metrics()).for_each(|metric| self.add_to_distribution(a, metric));

        a.load(R0, R6.word(window::ROW));
        a.leave_if(DONE, R0, Eq, 0);
        a.apply(Op::Sub, R0, 1);
        find_entry(a, R8, &self.maps.rows.map, R0, DONE);
        self.add_sums(a, row::SUMS, Access::Shared);
    }

    /// Ends the program if this exit is from a call that began, and that is of no interest.
    fn pass_over_another_call(&self, a: &mut Assembler, go_on: Label) {
        a.load(R0, self.is_in_another_call());
        a.leave_if(go_on, R0, Eq, 0);
        a.store(self.is_in_another_call(), 0);
        a.set_map_value(R1, self.maps.control.map.fd());
        a.load(R0, R1.word(control::AWAITING_EXEC));
        a.load(R1, R6.word(window::SLOT));
        a.apply(Op::Or, R0, R1);
        a.leave_if(go_on, R0, Ne, 0);
        self.note_exit(a);
        a.leave(DONE);
    }

    fn note_exit(&self, a: &mut Assembler) {
        a.set_map_value(R1, self.maps.control.map.fd());
        a.load(R0, R1.word(control::RUNNING));
        a.load(R1, R1.word(control::CALIBRATING));
        a.apply(Op::Sub, R0, R1);
        a.store(self.has_left_a_call(), R0);
    }

    /// The number and the result, if this register points to the exit's context.
    fn exit_fields(&self, context: Register) -> (Place, Place) {
        match self.context {
            Context::Record { number, result } => (Place(context, number), Place(context, result)),
            Context::Arguments => (NUMBER, context.word(1)),
        }
    }

    /// Parks the window of the thread that leaves, and unparks that of the one that comes.
    pub fn on_switch(&self, a: &mut Assembler) {
        let (leaving, coming) = (R7, R8);
        a.load(leaving, R1.word(1));
        a.load(coming, R1.word(2));
        self.find_window(a);
        // If we didn't see the leaving thread arrive, its parked window is stale: it has missed
        // counts, and perhaps the call's exit.
        a.load(R0, self.known_task());
        a.when(R0, Ne, leaving, |a| self.call_on_parked(a, Helper::MapDelete, leaving));
        a.load(R0, R6.word(window::SLOT));
        a.when(R0, Ne, 0, |a| {
            self.read(a, Op::Add, &[ON_CPU]);
            a.set(R3, R6);
            a.set(R4, 0);
            self.call_on_parked(a, Helper::MapUpdate, leaving);
            a.when(R0, Ne, 0, |a| {
                a.set_map_value(R0, self.maps.control.map.fd());
                a.set(R1, 1);
                a.add_atomically(R0.word(control::UNPARKED), R1);
            });
        });
        self.unpark(a, coming);
    }

    /// Runs in the thread that has come. Some kernels trace no switch away from certain tasks.
    pub fn after_switch(&self, a: &mut Assembler) {
        self.find_window(a);
        a.call(Helper::CurrentTask);
        a.set(R8, R0);
        a.load(R0, self.known_task());
        a.leave_if(DONE, R0, Eq, R8);
        self.unpark(a, R8);
    }

    fn unpark(&self, a: &mut Assembler, task: Register) {
        a.store(self.known_task(), task);
        a.store(self.has_left_a_call(), 0);
        a.store(self.is_in_another_call(), 0);
        a.store(R6.word(window::SLOT), 0);
        self.call_on_parked(a, Helper::MapLookup, task);
        a.leave_if(DONE, R0, Eq, 0);
        for word in 0..window::words(self.plan.metrics()) {
            a.load(R1, R0.word(word));
            a.store(R6.word(word), R1);
        }
        self.call_on_parked(a, Helper::MapDelete, task);
        self.read(a, Op::Sub, &[ON_CPU]);
    }

    /// The task that was last seen to come to this CPU.
    fn known_task(&self) -> Place {
        R6.word(window::words(self.plan.metrics()))
    }

    /// Nonzero if that task has left a call since it came, while we were counting.
    fn has_left_a_call(&self) -> Place {
        R6.word(window::words(self.plan.metrics()) + 1)
    }

    /// Nonzero if that task has entered a call that is not counted since it came, and is still in it.
    fn is_in_another_call(&self) -> Place {
        R6.word(window::words(self.plan.metrics()) + 2)
    }

    fn call_on_parked(&self, a: &mut Assembler, helper: Helper, task: Register) {
        a.store(KEY, task);
        a.set_map(R1, self.maps.parked.fd());
        a.set_address(R2, KEY);
        a.call(helper);
    }

    /// Keeps a sample of the profile only if it falls into a window.
    pub fn on_sample(&self, a: &mut Assembler) {
        self.find_window(a);
        a.load(R0, R6.word(window::SLOT));
        a.leave_if(DONE, R0, Eq, 0);
        a.finish_with(1);
    }

    /// Leaves for `skip` unless the call with this number is counted. Otherwise R7 has its slot,
    /// and R9 points to the controls.
    fn find_slot(&self, a: &mut Assembler, number: Place, skip: Label) {
        a.load(R7, number);
        a.when(R7, Above, NUMBER_LIMIT as i32, |a| a.set(R7, NUMBER_LIMIT as i32));
        a.apply(Op::Mul, R7, 16);
        a.set_map_value(R9, self.maps.control.map.fd());
        a.apply(Op::Add, R7, R9);
        a.load(R0, R7.word(control::SLOTS));
        a.load(R1, R7.word(control::SLOTS + 1));
        a.apply(Op::Or, R0, R1);
        a.leave_if(skip, R0, Eq, 0);
        a.load(R0, R9.word(control::RUNNING));
        a.leave_if(skip, R0, Eq, 0);
        self.watch.require_watched(a, skip);
        self.watch.fetch_abi(a);
        a.when(R0, Ne, 0, |a| a.apply(Op::Add, R7, 8));
        a.load(R7, R7.word(control::SLOTS));
        a.leave_if(skip, R7, Eq, 0);
        a.apply(Op::Sub, R7, 1);
        if let Some(cpus) = &self.plan.entry_cpus {
            a.block(|a, chosen| {
                a.load(R0, R9.word(control::CALIBRATING));
                a.leave_if(chosen, R0, Ne, 0);
                a.call(Helper::CurrentCpu);
                cpus.iter().for_each(|&cpu| a.leave_if(chosen, R0, Eq, cpu as i32));
                a.leave(skip);
            });
        }
    }

    /// At an exit without a window: counts the call if seccomp refused it. R8 points to the
    /// exit's context, and R6 to the window.
    fn count_if_refused(&self, a: &mut Assembler, skip: Label) {
        let (number, result) = self.exit_fields(R8);
        self.find_slot(a, number, skip);
        a.load(R0, number);
        a.leave_if(skip, R0, Eq, NO_NUMBER as i32);
        self.watch.require_seccomp(a, skip);
        // A thread that has left a call since it came to this CPU has not been in one for long.
        a.load(R0, self.has_left_a_call());
        a.when(R0, Eq, 0, |a| {
            if self.watch.is_command() && self.plan.entry_cpus.is_none() {
                // All its calls began before our eyes, but a child's first exit is from its parent's.
                a.load(R0, result);
                a.leave_if(skip, R0, Eq, 0);
            } else {
                a.leave(skip);
            }
        });
        a.set(R1, 1);
        a.add_atomically(R9.word(control::REFUSED), R1);
    }

    fn find_window(&self, a: &mut Assembler) {
        a.set(R0, 0);
        find_entry(a, R6, &self.maps.running, R0, DONE);
    }

    /// Points R8 to this CPU's tally of the slot in R7.
    fn find_tally(&self, a: &mut Assembler) {
        a.call(Helper::CurrentCpu);
        a.apply(Op::Mul, R0, self.maps.slots as i32);
        a.apply(Op::Add, R0, R7);
        if let Some(pool) = &self.maps.pool {
            find_entry(a, R8, &pool.indexes.map, R0, DONE);
            a.load(R0, R8.word(0));
            a.when(R0, Eq, 0, |a| {
                a.set_map_value(R1, self.maps.control.map.fd());
                a.set(R0, 1);
                a.fetch_and_add(R1.word(control::TALLIES_TAKEN), R0);
                a.apply(Op::Add, R0, self.maps.slots as i32);
                a.when(R0, AtLeast, pool.size as i32, |a| a.set(R0, R7));
                a.apply(Op::Add, R0, 1);
                a.store(R8.word(0), R0);
            });
            a.apply(Op::Sub, R0, 1);
        }
        find_entry(a, R8, &self.maps.tallies.map, R0, DONE);
    }

    /// Counts the call in its thread's, process's or CPU's row, unless the rows have run out.
    fn count_in_row(&self, a: &mut Assembler, end: Label) {
        let (split, rows) = (self.plan.split, &self.maps.rows.map);
        let field = |offset: usize| Place(Stack, ROW_KEY.1 + offset as i16);
        let take_name = |a: &mut Assembler| {
            a.set_address(R1, R8.word(row::COMM));
            a.set(R2, 16);
            a.call(Helper::CurrentComm);
        };
        a.store(field(0), 0);
        a.store(field(8), 0);
        a.store_as(Width::U32, field(offset_of!(RowKey, slot)), R7);
        if split.cpu {
            a.call(Helper::CurrentCpu);
            a.store_as(Width::U32, field(offset_of!(RowKey, cpu)), R0);
        }
        if split.process {
            a.load_as(Width::U32, R0, PID);
            a.store_as(Width::U32, field(offset_of!(RowKey, pid)), R0);
        }
        if split.thread {
            a.load_as(Width::U32, R0, TID);
            a.store_as(Width::U32, field(offset_of!(RowKey, tid)), R0);
        }
        a.set_map(R1, self.maps.row_indexes.fd());
        a.set_address(R2, ROW_KEY);
        a.call(Helper::MapLookup);
        a.block(|a, found| {
            a.when(R0, Ne, 0, |a| {
                a.load(R9, R0.word(0));
                find_entry(a, R8, rows, R9, end);
                // A process goes by the name of its first thread.
                a.load_as(Width::U32, R0, if split.thread { PID } else { TID });
                a.load_as(Width::U32, R1, PID);
                a.when(R0, Eq, R1, take_name);
                a.leave(found);
            });
            a.set(R1, 1);
            a.fetch_and_add(R9.word(control::ROWS_TAKEN), R1);
            a.leave_if(end, R1, AtLeast, self.maps.row_limit as i32);
            a.set(R9, R1);
            find_entry(a, R8, rows, R9, end);
            for word in 0..2 {
                a.load(R0, field(8 * word));
                a.store(R8.word(row::KEY + word), R0);
            }
            take_name(a);
            a.store(KEY, R9);
            a.set_map(R1, self.maps.row_indexes.fd());
            a.set_address(R2, ROW_KEY);
            a.set_address(R3, KEY);
            a.set(R4, ONLY_IF_NEW);
            a.call(Helper::MapUpdate);
        });
        a.apply(Op::Add, R9, 1);
        a.store(R6.word(window::ROW), R9);
        a.set(R1, 1);
        a.add_atomically(R8.word(row::SUMS + Sums::CALLS), R1);
    }

    /// Adds the clock and the counters to the window, or subtracts them. The order is always the
    /// same, so that each sees the same share of the probes.
    fn read(&self, a: &mut Assembler, op: Op, times: &[usize]) {
        const THIS_CPU: u64 = u32::MAX as u64;
        a.call(Helper::MonotonicNs);
        times.iter().for_each(|&metric| a.update(op, R6.word(window::value(metric)), R0));
        let counters = self.plan.counters.iter().zip(&self.maps.counters);
        for ((counter, events), metric) in counters.zip(FIRST_COUNTER..) {
            // On a CPU that lacks the event, each reading fails alike and the difference is zero.
            a.set_map(R1, events.fd());
            a.set_wide(R2, THIS_CPU);
            if counter.is_hardware() {
                let [value, enabled, running] = READING;
                a.set_address(R3, value);
                a.set(R4, 24);
                a.call(Helper::ReadCounterAndTimes);
                a.load(R0, enabled);
                a.load(R1, running);
                a.apply(Op::Sub, R0, R1);
                a.update(op, R6.word(window::missed_ns(metric)), R0);
                a.load(R0, value);
            } else {
                a.call(Helper::ReadCounter);
            }
            a.update(op, R6.word(window::value(metric)), R0);
        }
    }

    /// Adds the window to the [`Sums`] that start at a word of R8. R7 is 1 for an error.
    fn add_sums(&self, a: &mut Assembler, start: usize, access: Access) {
        a.when(R7, Ne, 0, |a| add(a, R8.word(start + Sums::ERRORS), R7, access));
        a.set(R1, 1);
        add(a, R8.word(start + Sums::MEASURED), R1, access);
        for metric in 0..self.plan.metrics() {
            a.load(R1, R6.word(window::value(metric)));
            add(a, R8.word(start + Sums::total(metric)), R1, access);
            a.load(R1, R6.word(window::missed_ns(metric)));
            a.when(R1, Ne, 0, |a| add(a, R8.word(start + Sums::missed_ns(metric)), R1, access));
        }
    }

    /// The same as [`Distribution::add_value`]. A call that was counted only in part is left out.
    fn add_to_distribution(&self, a: &mut Assembler, metric: usize) {
        let (value, top_bits, bucket, distribution) = (R0, R1, R2, R3);
        let start = Sums::words(self.plan.metrics()) + metric * Distribution::WORDS;
        a.load(R0, R6.word(window::missed_ns(metric)));
        a.when(R0, Eq, 0, |a| {
            a.load(value, R6.word(window::value(metric)));
            a.set(distribution, R8);
            a.apply(Op::Add, distribution, 8 * start as i32);
            raise(a, distribution.word(0), self.maps.tally_access());
            a.set(top_bits, value);
            a.set(bucket, 0);
            a.when(value, AtLeast, 2 * STEPS as i32, |a| {
                for shift in [32, 16, 8, 4, 2, 1] {
                    a.set_wide(R4, STEPS << shift);
                    a.when(top_bits, AtLeast, R4, |a| {
                        a.apply(Op::ShiftRight, top_bits, shift);
                        a.apply(Op::Add, bucket, shift * STEPS as i32);
                    });
                }
            });
            a.apply(Op::Add, bucket, top_bits);
            a.when(bucket, AtLeast, BUCKETS as i32, |a| a.set(bucket, BUCKETS as i32 - 1));
            a.apply(Op::Mul, bucket, 16);
            a.apply(Op::Add, distribution, bucket);
            a.set(R1, 1);
            add(a, distribution.word(1), R1, self.maps.tally_access());
            add(a, distribution.word(2), value, self.maps.tally_access());
        });
    }
}

const ONLY_IF_NEW: i32 = 1;

/// Copies the call's number from the registers. `arguments` points to a raw tracepoint's.
fn fetch_number(a: &mut Assembler, arguments: Register) {
    const ORIG_AX: i32 = offset_of!(libc::user_regs_struct, orig_rax) as i32;
    a.load(R3, arguments.word(0));
    a.apply(Op::Add, R3, ORIG_AX);
    a.set_address(R1, NUMBER);
    a.set(R2, 8);
    a.call(Helper::ReadKernel);
    // The kernel takes it for an `int`.
    a.load(R0, NUMBER);
    a.apply(Op::ShiftLeft, R0, 32);
    a.apply(Op::SignedShiftRight, R0, 32);
    a.store(NUMBER, R0);
}

fn add(a: &mut Assembler, to: Place, value: Register, access: Access) {
    match access {
        Access::Shared => a.add_atomically(to, value),
        Access::OneCpu => a.update(Op::Add, to, value),
    }
}

/// Raises a maximum to the value in R0. Uses R1.
fn raise(a: &mut Assembler, maximum: Place, access: Access) {
    /// Each failed try means that another CPU has just set a new maximum, which is rare.
    const TRIES: usize = 4;
    if access == Access::OneCpu {
        a.load(R1, maximum);
        return a.when(R1, Below, R0, |a| a.store(maximum, R0));
    }
    a.set(R1, R0);
    a.block(|a, end| {
        for _ in 0..TRIES {
            a.load(R0, maximum);
            a.leave_if(end, R0, AtLeast, R1);
            a.compare_and_exchange(maximum, R1);
        }
    });
    a.set(R0, R1);
}

/// Points `to` at an array's entry, or leaves for `missing`.
fn find_entry(a: &mut Assembler, to: Register, array: &Map, index: Register, missing: Label) {
    a.store_as(Width::U32, KEY, index);
    a.set_map(R1, array.fd());
    a.set_address(R2, KEY);
    a.call(Helper::MapLookup);
    a.leave_if(missing, R0, Eq, 0);
    a.set(to, R0);
}
