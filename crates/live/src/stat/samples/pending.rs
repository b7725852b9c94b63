//! Charges what the counters counted between two samples to the call that was running.
//!
//! Each copy of a group counts on one CPU only. A sample at every switch ends a thread's turn there,
//! so the difference from a copy's previous sample always belongs to the thread that took this one.

use super::group::{Hit, Record, Sample, Task, comm_of};
use super::task_filter::TaskFilter;
use crate::linux::target::Tasks;
use crate::lone_exits::LoneExits;
use crate::stat::calls::Abi;
use crate::stat::plan::{MAX_COUNTERS, Plan};
use crate::stat::tally::{CallTally, Comm, FIRST_COUNTER, ON_CPU, Row, RowKey, Sums, Tally, WALL};
use crate::syscalls::NO_NUMBER;
use ptslice_kernel::syscall::errno_of;
use ptslice_perf::pairing::{OpenCalls, ThreadKey};
use rustc_hash::FxHashMap;

/// A value for each metric.
type Values = [u64; FIRST_COUNTER + MAX_COUNTERS];

pub struct PendingCalls {
    plan: Plan,
    /// Set when the groups watch whole CPUs, and so see tasks that are not wanted.
    filter: Option<TaskFilter>,
    threads: FxHashMap<u32, Thread>,
    open: OpenCalls<OpenCall>,
    /// By CPU, the last readings of the groups that watch a whole CPU.
    cpu_readings: FxHashMap<u32, Reading>,
    pub tally: Tally,
    /// Every sample of an entry, wanted or not.
    pub entries: u64,
    pub lone_exits: LoneExits,
    /// With `-a`, the calls of tasks that have no id in our pid namespace.
    pub outside_namespace: u64,
    /// How many LOST records there have been.
    losses: u64,
}

#[derive(Default)]
struct Thread {
    comm: Option<Comm>,
    /// By CPU, the last readings of the thread's own groups.
    readings: FxHashMap<u32, Reading>,
}

/// What the last sample of one copy of the group held.
#[derive(Default)]
struct Reading {
    hits: u64,
    values: Values,
}

struct OpenCall {
    slot: usize,
    row: Option<RowKey>,
    entered_at: u64,
    /// `None` while the thread is off its CPU.
    cpu: Option<u32>,
    has_left_cpu: bool,
    /// [`PendingCalls::losses`] at its entry.
    earlier_losses: u64,
    values: Values,
}

impl PendingCalls {
    /// `filtered` names the tasks to pick out of samples from whole CPUs.
    pub fn new(plan: Plan, filtered: Option<&Tasks>) -> Self {
        Self {
            plan,
            filter: filtered.map(TaskFilter::new),
            threads: FxHashMap::default(),
            open: OpenCalls::default(),
            cpu_readings: FxHashMap::default(),
            tally: Tally::default(),
            entries: 0,
            lone_exits: LoneExits::default(),
            outside_namespace: 0,
            losses: 0,
        }
    }

    /// Takes each thread's records in the order in which they were written.
    pub fn add(&mut self, cpu: u32, record: Record<'_>) {
        if let Some(filter) = &mut self.filter {
            filter.follow(&record);
        }
        match record {
            Record::Sample(sample) => self.add_sample(cpu, &sample),
            Record::Fork { task, parent } => {
                let comm = self.threads.get(&parent.tid).and_then(|parent| parent.comm);
                self.threads.insert(task.tid, Thread { comm, ..Thread::default() });
                self.lone_exits.new_thread(task.tid);
                self.open.abandon(ThreadKey::new(task.tid, Some(cpu)));
            }
            Record::End(task) => {
                self.threads.remove(&task.tid);
                self.lone_exits.forget(task.tid);
                self.open.abandon(ThreadKey::new(task.tid, Some(cpu)));
            }
            Record::Name { task, comm, is_exec } => {
                if is_exec {
                    self.lone_exits.new_thread(task.tid);
                }
                self.threads.entry(task.tid).or_default().comm = Some(comm)
            }
        }
    }

    /// A call that leaves its CPU may have ended unseen on the one that lost samples. One that stays
    /// is safe, since the count of hits shows any sample that is missing there.
    pub fn note_loss(&mut self) {
        self.losses += 1;
    }

    pub fn is_in_call(&self, tid: u32, cpu: u32) -> bool {
        self.open.get(ThreadKey::new(tid, Some(cpu))).is_some()
    }

    fn wants(&self, task: Task) -> bool {
        self.filter.as_ref().is_none_or(|filter| filter.wants(task))
    }

    fn add_sample(&mut self, cpu: u32, sample: &Sample<'_>) {
        let thread = ThreadKey::new(sample.task.tid, Some(cpu));
        self.charge(thread, cpu, sample);
        match sample.hit {
            Hit::Switch => {
                if let Some(call) = self.open.get_mut(thread) {
                    call.cpu = None;
                    call.has_left_cpu = true;
                }
            }
            Hit::Entry { number, abi } => {
                self.entries += 1;
                if self.wants(sample.task) {
                    self.lone_exits.entry(sample.task.tid);
                } else if sample.task.tid == 0
                    && matches!(self.filter, Some(TaskFilter::AllBut(_)))
                    && self.plan.calls.slot(number, abi).is_some()
                {
                    self.outside_namespace += 1;
                }
                self.open.abandon(thread);
                if let Some(call) = self.count_entry(number, abi, cpu, sample) {
                    self.open.enter(thread, call);
                }
            }
            Hit::Exit { number, abi, result } => {
                if self.wants(sample.task) {
                    let calls = &self.plan.calls;
                    let name =
                        || Some(calls.names()[calls.slot(number.try_into().ok()?, abi)?].as_str());
                    self.lone_exits.exit(sample.task.tid, result, name);
                }
                let Some(mut call) = self.open.exit(thread) else { return };
                if call.has_left_cpu && call.earlier_losses != self.losses {
                    return;
                }
                call.values[WALL] = sample.time.saturating_sub(call.entered_at);
                // The "result" of rt_sigreturn is a register of the interrupted code.
                let errno = if number == NO_NUMBER { None } else { errno_of(result) };
                self.count_exit(&call, errno);
            }
        }
    }

    /// Adds what was counted since the group's last sample to the thread's open call. If a sample
    /// between the two is missing, the call is given up.
    fn charge(&mut self, thread: ThreadKey, cpu: u32, sample: &Sample<'_>) {
        let readings = match self.filter {
            Some(_) => &mut self.cpu_readings,
            None => &mut self.threads.entry(sample.task.tid).or_default().readings,
        };
        let mut now = Reading { hits: sample.hits, values: Values::default() };
        now.values[ON_CPU] = sample.running;
        now.values[FIRST_COUNTER..][..sample.counters.len()].copy_from_slice(sample.counters);
        let last = readings.entry(cpu).or_default();
        if let Some(call) = self.open.get_mut(thread) {
            if last.hits + 1 == now.hits && call.cpu.is_none_or(|own| own == cpu) {
                for metric in ON_CPU..self.plan.metrics() {
                    call.values[metric] += now.values[metric].saturating_sub(last.values[metric]);
                }
            } else {
                self.open.abandon(thread);
            }
        }
        *last = now;
    }

    /// Counts a call if it is wanted, and returns it if it will have an exit.
    fn count_entry(
        &mut self,
        number: u64,
        abi: Abi,
        cpu: u32,
        sample: &Sample<'_>,
    ) -> Option<OpenCall> {
        let is_wanted = self.wants(sample.task)
            && self.plan.entry_cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu));
        if !is_wanted {
            return None;
        }
        let (slot, metrics) = (self.plan.calls.slot(number, abi)?, self.plan.metrics());
        let call = self.tally.calls.entry(slot).or_insert_with(|| CallTally::new(metrics));
        call.sums.0[Sums::CALLS] += 1;
        let row = self.count_in_row(slot, cpu, sample);
        if !self.plan.calls.returns(slot) {
            return None;
        }
        Some(OpenCall {
            slot,
            row,
            entered_at: sample.time,
            cpu: Some(cpu),
            has_left_cpu: false,
            earlier_losses: self.losses,
            values: Values::default(),
        })
    }

    /// `None` if the calls are not split, or the rows have run out.
    fn count_in_row(&mut self, slot: usize, cpu: u32, sample: &Sample<'_>) -> Option<RowKey> {
        let (pid, tid, rows) = (sample.task.pid, sample.task.tid, &mut self.tally.rows);
        let key = self.plan.row_key(slot, cpu, pid, tid);
        let has_room = rows.len() < self.plan.max_rows as usize || rows.contains_key(&key);
        if !self.plan.split.is_any() || !has_room {
            return None;
        }
        let comm = *self.threads.entry(tid).or_default().comm.get_or_insert_with(|| comm_now(tid));
        let row =
            rows.entry(key).or_insert_with(|| Row { comm, sums: Sums::new(self.plan.metrics()) });
        row.sums.0[Sums::CALLS] += 1;
        // A process goes by the name of its first thread.
        if self.plan.split.thread || pid == tid {
            row.comm = comm;
        }
        Some(key)
    }

    fn count_exit(&mut self, call: &OpenCall, errno: Option<u32>) {
        let values = &call.values[..self.plan.metrics()];
        let Some(tally) = self.tally.calls.get_mut(&call.slot) else { return };
        for (distribution, &value) in tally.distributions.iter_mut().zip(values) {
            distribution.add_value(value);
        }
        let row = call.row.and_then(|key| self.tally.rows.get_mut(&key));
        for sums in row.map(|row| &mut row.sums).into_iter().chain([&mut tally.sums]) {
            sums.add_call(values);
            sums.0[Sums::ERRORS] += u64::from(errno.is_some());
        }
    }
}

/// The name of a thread that was there before us.
fn comm_now(tid: u32) -> Comm {
    comm_of(std::fs::read(format!("/proc/{tid}/comm")).unwrap_or_default().trim_ascii_end())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stat::calls::CallTable;
    use crate::stat::events::parse_list;
    use crate::stat::settings::Split;
    use crate::syscalls::Syscalls;
    use ptslice_kernel::syscall::Syscall;

    const READ: Hit = Hit::Entry { number: 0, abi: Abi::X64 };
    const DONE: Hit = Hit::Exit { number: 0, abi: Abi::X64, result: 1 };

    fn pending(filtered: Option<&Tasks>) -> PendingCalls {
        let plan = Plan {
            calls: CallTable::new(&Syscalls::Named(vec![Syscall::parse("read").unwrap()])),
            counters: parse_list("faults", &[]).unwrap(),
            unsupported: Vec::new(),
            sampled: Vec::new(),
            split: Split::default(),
            max_rows: 1,
            cpus: vec![0, 1],
            entry_cpus: None,
        };
        PendingCalls::new(plan, filtered)
    }

    /// Feeds samples of CPU, thread, kind, hits and faults, and returns calls, measured and faults.
    fn feed(pending: &mut PendingCalls, samples: &[(u32, u32, Hit, u64, u64)]) -> [u64; 3] {
        for &(cpu, tid, hit, hits, faults) in samples {
            let task = Task { pid: tid, tid };
            let sample = Sample { hit, task, time: 0, hits, running: 0, counters: &[faults] };
            pending.add(cpu, Record::Sample(sample));
        }
        let words = [Sums::CALLS, Sums::MEASURED, Sums::total(FIRST_COUNTER)];
        words.map(|word| pending.tally.calls.get(&0).map_or(0, |call| call.sums.0[word]))
    }

    #[test]
    fn a_call_with_a_missing_sample_is_counted_but_not_measured() {
        let lost_exit_and_entry = [(0, 7, READ, 1, 0), (0, 7, DONE, 4, 50)];
        assert_eq!(feed(&mut pending(None), &lost_exit_and_entry), [1, 0, 0]);
        let lost_switch = [(0, 7, READ, 1, 0), (1, 7, DONE, 1, 50)];
        assert_eq!(feed(&mut pending(None), &lost_switch), [1, 0, 0]);
    }

    #[test]
    fn a_loss_spoils_only_the_calls_that_may_have_run_where_it_happened() {
        let mut pending = pending(None);
        feed(&mut pending, &[(0, 7, READ, 1, 0), (0, 7, Hit::Switch, 2, 0), (0, 8, READ, 1, 0)]);
        pending.note_loss();
        assert_eq!(feed(&mut pending, &[(0, 8, DONE, 2, 5), (0, 7, DONE, 3, 90)]), [2, 1, 5]);
    }

    #[test]
    fn samples_of_whole_cpus_are_cut_down_to_the_command_and_its_children() {
        let mut pending = pending(Some(&Tasks::Command(7)));
        let [command, child] = [7, 8].map(|pid| Task { pid, tid: pid });
        assert_eq!(feed(&mut pending, &[(0, 7, READ, 1, 0), (0, 7, DONE, 2, 100)]), [0, 0, 0]);
        pending.add(0, Record::Name { task: command, comm: comm_of(b"sh"), is_exec: true });
        pending.add(0, Record::Fork { task: child, parent: command });
        let child_migrates_past_a_stranger = [
            (0, 8, READ, 3, 110),
            (0, 8, Hit::Switch, 4, 111),
            (1, 9, READ, 1, 500),
            (1, 9, Hit::Switch, 2, 700),
            (1, 8, DONE, 3, 702),
        ];
        assert_eq!(feed(&mut pending, &child_migrates_past_a_stranger), [1, 1, 3]);
    }
}
