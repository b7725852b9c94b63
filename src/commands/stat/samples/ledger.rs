//! Charges what the counters counted between two samples to the call that was running.
//!
//! Each copy of a group counts on one CPU only. A sample at every switch ends a thread's turn there,
//! so the difference from a copy's previous sample always belongs to the thread that took this one.

use super::group::{Hit, Record, Sample, Task, comm_of};
use crate::commands::stat::plan::Plan;
use crate::commands::stat::tally::{CallTally, Comm, ON_CPU, Row, RowKey, Sums, Tally, WALL};
use ptslice_decoder::syscall::errno_of;
use ptslice_live::linux::target::Tasks;
use rustc_hash::{FxHashMap, FxHashSet};

pub struct Ledger {
    plan: Plan,
    /// Set when the groups watch whole CPUs, and so see tasks that are not wanted.
    filter: Option<Filter>,
    threads: FxHashMap<u32, Thread>,
    /// The last readings of groups that watch a whole CPU.
    cpus: Copies,
    pub tally: Tally,
    /// Every sample of an entry, wanted or not.
    pub entries: u64,
}

#[derive(Default)]
struct Thread {
    comm: Option<Comm>,
    copies: Copies,
    window: Option<Window>,
    /// Reused from call to call.
    values: Vec<u64>,
}

/// By CPU: the count of hits, the time running, and the counters.
type Copies = FxHashMap<u32, Vec<u64>>;

struct Window {
    slot: usize,
    row: Option<RowKey>,
    entered_at: u64,
    /// `None` while the thread is off its CPU.
    cpu: Option<u32>,
}

impl Ledger {
    /// `filtered` names the tasks to pick out of samples from whole CPUs.
    pub fn new(plan: Plan, filtered: Option<&Tasks>) -> Self {
        let (threads, cpus, tally) = Default::default();
        Self { plan, filter: filtered.map(Filter::new), threads, cpus, tally, entries: 0 }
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
            }
            Record::End(task) => _ = self.threads.remove(&task.tid),
            Record::Name { task, comm, .. } => {
                self.threads.entry(task.tid).or_default().comm = Some(comm)
            }
        }
    }

    /// After a loss, any open call may have ended unseen.
    pub fn abandon_open_calls(&mut self) {
        self.threads.values_mut().for_each(|thread| thread.window = None);
    }

    pub fn is_in_call(&self, tid: u32) -> bool {
        self.threads.get(&tid).is_some_and(|thread| thread.window.is_some())
    }

    fn add_sample(&mut self, cpu: u32, sample: &Sample<'_>) {
        let Task { pid, tid } = sample.task;
        let is_wanted = self.filter.as_ref().is_none_or(|filter| filter.wants(sample.task));
        self.entries += u64::from(matches!(sample.hit, Hit::Entry { .. }));
        let mut unwanted = Thread::default();
        // A task's last switch comes after the record of its end.
        let is_gone = matches!(sample.hit, Hit::Switch)
            && self.filter.is_some()
            && !self.threads.contains_key(&tid);
        let thread = if is_wanted && !is_gone {
            self.threads.entry(tid).or_default()
        } else {
            &mut unwanted
        };
        let copies = if self.filter.is_some() { &mut self.cpus } else { &mut thread.copies };
        let last = copies.entry(cpu).or_insert_with(|| vec![0; 2 + sample.counters.len()]);

        let follows_last = std::mem::replace(&mut last[0], sample.hits) + 1 == sample.hits;
        thread.window.take_if(|window| !follows_last || window.cpu.is_some_and(|own| own != cpu));
        let readings = std::iter::once(&sample.running).chain(sample.counters);
        for ((last, &reading), metric) in last[1..].iter_mut().zip(readings).zip(ON_CPU..) {
            let change = reading.saturating_sub(std::mem::replace(last, reading));
            if thread.window.is_some() {
                thread.values[metric] += change;
            }
        }

        let metrics = self.plan.metrics();
        match sample.hit {
            Hit::Switch => thread.window.iter_mut().for_each(|window| window.cpu = None),
            Hit::Entry { number, abi } => {
                thread.window = None;
                let begins_here =
                    self.plan.entry_cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu));
                let Some(slot) =
                    self.plan.calls.slot(number, abi).filter(|_| is_wanted && begins_here)
                else {
                    return;
                };
                let call = self.tally.calls.entry(slot).or_insert_with(|| CallTally::new(metrics));
                call.sums.0[Sums::CALLS] += 1;
                let (rows, split) = (&mut self.tally.rows, self.plan.split);
                let has_room = |key: &RowKey| {
                    rows.len() < self.plan.max_rows as usize || rows.contains_key(key)
                };
                let row = split.is_any().then(|| split.key(slot, cpu, pid, tid)).filter(has_room);
                if let Some(key) = row {
                    let comm = *thread.comm.get_or_insert_with(|| comm_now(tid));
                    let row =
                        rows.entry(key).or_insert_with(|| Row { comm, sums: Sums::new(metrics) });
                    row.sums.0[Sums::CALLS] += 1;
                    if split.thread || pid == tid {
                        row.comm = comm;
                    }
                }
                thread.values.clear();
                thread.values.resize(metrics, 0);
                let window = Window { slot, row, entered_at: sample.time, cpu: Some(cpu) };
                thread.window = self.plan.calls.returns(slot).then_some(window);
            }
            Hit::Exit { number, result } => {
                let Some(window) = thread.window.take() else { return };
                thread.values[WALL] = sample.time.saturating_sub(window.entered_at);
                let failed = number != -1 && errno_of(result).is_some();
                close(&mut self.tally, &window, &thread.values, failed);
            }
        }
    }
}

fn close(tally: &mut Tally, window: &Window, values: &[u64], failed: bool) {
    let Some(call) = tally.calls.get_mut(&window.slot) else { return };
    call.spreads.iter_mut().zip(values).for_each(|(spread, &value)| spread.add_value(value));
    let row = window.row.and_then(|key| tally.rows.get_mut(&key));
    for sums in row.map(|row| &mut row.sums).into_iter().chain([&mut call.sums]) {
        sums.add_call(values);
        sums.0[Sums::ERRORS] += u64::from(failed);
    }
}

/// The name of a thread that was there before us.
fn comm_now(tid: u32) -> Comm {
    comm_of(std::fs::read(format!("/proc/{tid}/comm")).unwrap_or_default().trim_ascii_end())
}

enum Filter {
    AllBut(u32),
    Threads(Vec<i32>),
    Processes { watched: FxHashSet<u32>, awaiting_exec: Option<u32> },
}

impl Filter {
    fn new(tasks: &Tasks) -> Self {
        match tasks {
            Tasks::All => Self::AllBut(std::process::id()),
            Tasks::Threads(tids) => Self::Threads(tids.clone()),
            Tasks::Processes(pids) => Self::Processes {
                watched: pids.iter().map(|&pid| pid as u32).collect(),
                awaiting_exec: None,
            },
            Tasks::Command(pid) => {
                Self::Processes { watched: FxHashSet::default(), awaiting_exec: Some(*pid as u32) }
            }
        }
    }

    fn wants(&self, task: Task) -> bool {
        match self {
            // The idle tasks, and those outside our pid namespace, all go by 0.
            Self::AllBut(us) => task.pid != *us && task.tid != 0,
            Self::Threads(tids) => tids.contains(&(task.tid as i32)),
            Self::Processes { watched, .. } => watched.contains(&task.pid),
        }
    }

    fn follow(&mut self, record: &Record<'_>) {
        let Self::Processes { watched, awaiting_exec } = self else { return };
        match *record {
            Record::Fork { task, parent } if watched.contains(&parent.pid) => {
                _ = watched.insert(task.pid)
            }
            Record::Fork { task, .. } => _ = watched.remove(&task.pid),
            Record::Name { task, is_exec: true, .. } => {
                watched.extend(awaiting_exec.take_if(|pid| *pid == task.pid))
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::stat::calls::{Abi, Calls};
    use crate::commands::stat::events::parse_list;
    use crate::commands::stat::plan::Split;
    use crate::commands::stat::tally::FIRST_COUNTER;
    use ptslice_decoder::syscall::Syscall;

    const READ: Hit = Hit::Entry { number: 0, abi: Abi::X64 };
    const DONE: Hit = Hit::Exit { number: 0, result: 1 };

    fn ledger(filtered: Option<&Tasks>) -> Ledger {
        let plan = Plan {
            calls: Calls::new(Some(&[Syscall::parse("read").unwrap()])),
            counters: parse_list("faults", &[]).unwrap(),
            sampled: Vec::new(),
            split: Split::default(),
            max_rows: 1,
            cpus: vec![0, 1],
            entry_cpus: None,
        };
        Ledger::new(plan, filtered)
    }

    /// Feeds samples of CPU, thread, kind, hits and faults, and returns calls, measured and faults.
    fn feed(ledger: &mut Ledger, samples: &[(u32, u32, Hit, u64, u64)]) -> [u64; 3] {
        for &(cpu, tid, hit, hits, faults) in samples {
            let task = Task { pid: tid, tid };
            let sample = Sample { hit, task, time: 0, hits, running: 0, counters: &[faults] };
            ledger.add(cpu, Record::Sample(sample));
        }
        let words = [Sums::CALLS, Sums::MEASURED, Sums::total(FIRST_COUNTER)];
        words.map(|word| ledger.tally.calls.get(&0).map_or(0, |call| call.sums.0[word]))
    }

    #[test]
    fn a_call_with_a_missing_sample_is_counted_but_not_measured() {
        let lost_exit_and_entry = [(0, 7, READ, 1, 0), (0, 7, DONE, 4, 50)];
        assert_eq!(feed(&mut ledger(None), &lost_exit_and_entry), [1, 0, 0]);
        let lost_switch = [(0, 7, READ, 1, 0), (1, 7, DONE, 1, 50)];
        assert_eq!(feed(&mut ledger(None), &lost_switch), [1, 0, 0]);
    }

    #[test]
    fn samples_of_whole_cpus_are_cut_down_to_the_command_and_its_children() {
        let mut ledger = ledger(Some(&Tasks::Command(7)));
        let [command, child] = [7, 8].map(|pid| Task { pid, tid: pid });
        assert_eq!(feed(&mut ledger, &[(0, 7, READ, 1, 0), (0, 7, DONE, 2, 100)]), [0, 0, 0]);
        ledger.add(0, Record::Name { task: command, comm: comm_of(b"sh"), is_exec: true });
        ledger.add(0, Record::Fork { task: child, parent: command });
        let child_migrates_past_a_stranger = [
            (0, 8, READ, 3, 110),
            (0, 8, Hit::Switch, 4, 111),
            (1, 9, READ, 1, 500),
            (1, 9, Hit::Switch, 2, 700),
            (1, 8, DONE, 3, 702),
        ];
        assert_eq!(feed(&mut ledger, &child_migrates_past_a_stranger), [1, 1, 3]);
    }
}
