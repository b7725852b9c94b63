//! The group of events on one CPU, and the records that it writes.

use super::tracepoints::{Filtered, Tracepoints};
use crate::linux::event::{self, Attr, Event, Scope, abi};
use crate::linux::foreign_bpf::ForeignPrograms;
use crate::linux::rights::explain_open;
use crate::stat::calls::Abi;
use crate::stat::plan::Plan;
use crate::stat::rings::{Rings, kind_of, open_event, with_clock};
use crate::stat::tally::Comm;
use anyhow::{Context, Result, bail};
use ptslice_system::Unsupported;
use rustc_hash::FxHashMap;

/// The members whose hits write a sample of the whole group. They come first after the leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    Entry,
    Exit,
    Switch,
}

/// How the events follow their task.
#[derive(Clone, Copy, Default)]
pub struct Following {
    pub inherit: bool,
    pub from_exec: bool,
}

impl Following {
    pub fn apply(self, attr: &mut Attr) {
        attr.set_inherit(self.inherit.into());
        attr.set_enable_on_exec((self.from_exec && attr.disabled() == 1).into());
    }
}

#[derive(Default)]
pub struct Groups {
    pub leaders: Vec<Event>,
    /// These count the entries from outside the group, which falls silent if it can't have its counters.
    pub entry_counters: Vec<Event>,
    members: Vec<Event>,
    triggers: FxHashMap<u64, Trigger>,
    triggers_per_group: usize,
}

/// Before Linux 6.12, an event can't both follow new threads and read counters in its samples.
pub fn can_inherit(cpu: u32) -> bool {
    let mut attr = member(event::dummy(), Following { inherit: true, from_exec: false });
    attr.sample_type |= u64::from(abi::PERF_SAMPLE_READ);
    let opened = Event::open(&attr, Scope { cpu: Some(cpu), ..Scope::THIS_THREAD }, None);
    !opened.is_err_and(|error| error.raw_os_error() == Some(libc::EINVAL))
}

fn member(mut attr: Attr, following: Following) -> Attr {
    attr.sample_type =
        (abi::PERF_SAMPLE_IDENTIFIER | abi::PERF_SAMPLE_TID | abi::PERF_SAMPLE_TIME).into();
    attr.set_sample_id_all(1);
    following.apply(&mut attr);
    with_clock(attr)
}

impl Groups {
    pub fn add(
        &mut self,
        plan: &Plan,
        tracepoints: &Tracepoints,
        scope: Scope,
        following: Following,
        rings: &Rings,
    ) -> Result<()> {
        let mut attr = event::dummy();
        attr.set_disabled(1);
        // While a group waits for its turn on the PMU, its tracepoints don't fire either.
        attr.set_pinned(1);
        attr.set_task(1);
        attr.set_comm(1);
        attr.set_comm_exec(1);
        let mut leader = open_event("a group of events", &member(attr, following), scope)?;
        rings.receive(&leader, scope.cpu)?;

        let entries = tracepoints.entries.iter().map(|entry| (Trigger::Entry, Some(entry)));
        let exits = tracepoints.exits.iter().map(|exit| (Trigger::Exit, Some(exit)));
        let triggers: Vec<_> = entries.chain(exits).chain([(Trigger::Switch, None)]).collect();
        self.triggers_per_group = triggers.len();
        for (trigger, source) in triggers {
            let (name, attr) = trigger_attr(source, following);
            let event = Event::open(&attr, scope, Some(&mut leader))
                .map_err(|error| explain_open(error, name, &attr, scope))?;
            source.map_or(Ok(()), |source| set_filter(&event, source))?;
            rings.receive(&event, scope.cpu)?;
            self.triggers.insert(event.id(), trigger);
            self.members.push(event);
        }
        for counter in &plan.counters {
            let attr = scope.cpu.and_then(|cpu| counter.attr_on(cpu)).copied();
            let attr = member(attr.unwrap_or_else(event::dummy), following);
            match Event::open(&attr, scope, Some(&mut leader)) {
                Ok(event) => self.members.push(event),
                Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                    bail!(Unsupported(format!(
                        "the CPU can't count {} beside the events before it\n  \
                     name fewer, or use --method bpf, under which they take turns",
                        counter.name
                    )))
                }
                Err(error) => return Err(explain_open(error, &counter.name, &attr, scope)),
            }
        }
        self.leaders.push(leader);

        for entry in &tracepoints.entries {
            let mut attr = entry.tracepoint.attr();
            attr.set_disabled(1);
            following.apply(&mut attr);
            let counter = open_event(&entry.tracepoint.name, &attr, scope)?;
            set_filter(&counter, entry)?;
            self.entry_counters.push(counter);
        }
        Ok(())
    }

    pub fn look_for_programs(&self, tracepoints: &Tracepoints, programs: &mut ForeignPrograms) {
        // The first group's members begin with its entries and its exits.
        let sources = tracepoints.entries.iter().chain(&tracepoints.exits);
        for (source, event) in sources.zip(&self.members) {
            programs.look(&source.tracepoint.name, event);
        }
    }

    /// `None` for a record that none of the groups wrote, or that is of no interest.
    pub fn parse<'a>(&self, record: &'a [u64]) -> Option<Record<'a>> {
        match (kind_of(record), record) {
            (abi::PERF_RECORD_SAMPLE, &[_, id, task, time, members, running, ref rest @ ..]) => {
                let trigger = *self.triggers.get(&id)?;
                let (values, rest) = rest.split_at_checked(members as usize)?;
                let (hits, counters) =
                    values.get(1..)?.split_at_checked(self.triggers_per_group)?;
                // The raw data follows its 4-byte size, so each of its words straddles two of ours.
                let field =
                    |index: usize| Some(rest.get(index)? >> 32 | rest.get(index + 1)? << 32);
                // A call's own tracepoints have it in 32 bits, and the kernel uses no more.
                let number = || Some(i64::from(field(1)? as i32));
                let abi = || {
                    let registers = rest.get((4 + *rest.first()? as u32 as usize) / 8)?;
                    let is_32_bit = *registers == u64::from(abi::PERF_SAMPLE_REGS_ABI_32);
                    Some(if is_32_bit { Abi::I386 } else { Abi::X64 })
                };
                let hit = match trigger {
                    Trigger::Entry => Hit::Entry { number: number()? as u64, abi: abi()? },
                    Trigger::Exit => {
                        Hit::Exit { number: number()?, abi: abi()?, result: field(2)? as i64 }
                    }
                    Trigger::Switch => Hit::Switch,
                };
                let (task, hits) = (Task::from(task), hits.iter().sum());
                Some(Record::Sample(Sample { hit, task, time, hits, running, counters }))
            }
            (kind @ (abi::PERF_RECORD_FORK | abi::PERF_RECORD_EXIT), &[_, pids, tids, ..]) => {
                let task = Task { pid: pids as u32, tid: tids as u32 };
                let parent = Task { pid: (pids >> 32) as u32, tid: (tids >> 32) as u32 };
                Some(if kind == abi::PERF_RECORD_FORK {
                    Record::Fork { task, parent }
                } else {
                    Record::End(task)
                })
            }
            (abi::PERF_RECORD_COMM, &[header, task, ref name @ .., _, _, _]) => {
                let is_exec = (header >> 32) as u32 & abi::PERF_RECORD_MISC_COMM_EXEC != 0;
                Some(Record::Name {
                    task: task.into(),
                    comm: comm_of(bytemuck::cast_slice(name)),
                    is_exec,
                })
            }
            _ => None,
        }
    }
}

/// Without a tracepoint, it is the trigger for context switches.
fn trigger_attr(source: Option<&Filtered>, following: Following) -> (&str, Attr) {
    use abi::{
        PERF_SAMPLE_RAW as RAW, PERF_SAMPLE_READ as READ, PERF_SAMPLE_REGS_USER as REGISTERS,
    };
    let switches = event::attr(abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_CONTEXT_SWITCHES.into());
    let (name, attr, fields) = match source {
        // Any register will do: they come with the task's ABI.
        Some(Filtered { tracepoint, .. }) => {
            (&tracepoint.name[..], tracepoint.attr(), READ | RAW | REGISTERS)
        }
        None => ("context-switches", switches, READ),
    };
    let mut attr = member(attr, following);
    attr.sample_period = 1;
    attr.sample_type |= u64::from(fields);
    attr.sample_regs_user = source.is_some().into();
    attr.read_format = (abi::PERF_FORMAT_GROUP | abi::PERF_FORMAT_TOTAL_TIME_RUNNING).into();
    (name, attr)
}

fn set_filter(event: &Event, source: &Filtered) -> Result<()> {
    let Some(filter) = &source.filter else { return Ok(()) };
    event.set_filter(filter).context("can't filter the syscall tracepoints")
}

pub fn comm_of(text: &[u8]) -> Comm {
    let mut comm = Comm::default();
    comm.iter_mut()
        .zip(text.iter().take_while(|&&byte| byte != 0))
        .for_each(|(to, byte)| *to = *byte);
    comm
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
}

impl From<u64> for Task {
    fn from(word: u64) -> Self {
        Self { pid: word as u32, tid: (word >> 32) as u32 }
    }
}

pub enum Record<'a> {
    Sample(Sample<'a>),
    Fork { task: Task, parent: Task },
    End(Task),
    Name { task: Task, comm: Comm, is_exec: bool },
}

/// The readings are those of one copy of the group: this thread's on this CPU, or the CPU's own.
pub struct Sample<'a> {
    pub hit: Hit,
    pub task: Task,
    pub time: u64,
    /// How many samples this copy has tried to write.
    pub hits: u64,
    pub running: u64,
    pub counters: &'a [u64],
}

#[derive(Clone, Copy)]
pub enum Hit {
    Entry { number: u64, abi: Abi },
    Exit { number: i64, abi: Abi, result: i64 },
    Switch,
}
