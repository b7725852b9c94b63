//! Looks at each of the kernel's records on its way to the file.

use super::calls::Edge;
use super::code::late::LateCode;
use super::code::user::{UserFiles, VDSO};
use super::exits::{ExitMatcher, Step};
use super::file::records::Mapping;
use super::losses::Losses;
use super::plan::event::{PlannedEvent, TaskWidth};
use super::plan::{MODULE_FREE, MODULE_LOAD, Plan};
use super::round::Round;
use super::sample::{Origin, Record, SampleHead, Trailer, split, until_nul};
use super::session::{RingKind, Session};
use super::settings::KeepSettings;
use crate::linux::cpus;
use crate::linux::foreign_bpf::OWN_PREFIX;
use crate::linux::ring::{Parts, split_records};
use crate::linux::target::{Target, Tasks, own_nested_pid_namespace};
use ptslice_perf::layout::{Aux, Ksymbol, Mmap, Mmap2, Task, misc, record};
use ptslice_perf::notes::Role;
use ptslice_perf::tracepoint::Field;
use std::time::Instant;

pub struct Inspector {
    meanings: Meanings,
    /// Whether anything will ask which records open and close windows.
    marks_edges: bool,
    /// Whether every record goes to the file as it is. [`Self::look_at`] will then do.
    pub keeps_all: bool,
    pub round: Round,
    /// In a flight recording, what must outlive the samples: tasks, mappings and changes to code.
    pub lasting: Option<Vec<u8>>,
    pub late_code: LateCode,
    pub user_files: Option<UserFiles>,
    pub windows: u64,
    pub losses: Losses,
    pub exits: Option<ExitMatcher>,
    /// For each ring, the sum of its LOST records.
    pub lost_by_ring: Vec<u64>,
    /// When another tool last loaded a BPF program.
    pub bpf_loaded_at: Option<Instant>,
    /// With `-C`, a thread can make calls on CPUs that we don't watch.
    watches_every_cpu: bool,
    in_pid_namespace: bool,
    own_pid: u32,
}

/// What becomes of a record.
enum Fate {
    Dropped,
    Kept,
    /// It is kept even after a flight recording has let go of the samples around it.
    Lasting,
    Marked(Edge, Origin),
}

/// What the samples of each event id mean. The kernel gives out ids in order, so they index a table.
struct Meanings {
    /// For each of the plan's events.
    planned: Vec<Option<Meaning>>,
    first_id: u64,
    indexes: Vec<Option<u32>>,
}

impl Meanings {
    fn new(plan: &Plan, session: &Session) -> Self {
        let first_id = session.events.iter().map(|opened| opened.event.id()).min().unwrap_or(0);
        let mut indexes = Vec::new();
        for opened in &session.events {
            let place = (opened.event.id() - first_id) as usize;
            indexes.resize(indexes.len().max(place + 1), None);
            indexes[place] = Some(opened.planned as u32);
        }
        Self { planned: plan.events.iter().map(Meaning::of).collect(), first_id, indexes }
    }

    fn get(&self, id: u64) -> Option<&Meaning> {
        let index = (*self.indexes.get(id.wrapping_sub(self.first_id) as usize)?)?;
        self.planned[index as usize].as_ref()
    }
}

enum Meaning {
    Start { has_counter: bool, only_from: Option<TaskWidth> },
    Stop { number: Option<Field>, result: Option<Field> },
    ModuleLoad { name: Field },
    ModuleFree { name: Field },
}

impl Meaning {
    fn of(event: &PlannedEvent) -> Option<Self> {
        let field = |name| event.fields()?.field(name).cloned();
        match event.role {
            Role::Start => Some(Self::Start {
                has_counter: event.is_start_tracepoint(),
                only_from: event.only_from,
            }),
            Role::Stop => Some(Self::Stop {
                number: field("id").or(field("__syscall_nr")),
                result: field("ret"),
            }),
            _ if event.name == MODULE_LOAD => Some(Self::ModuleLoad { name: field("name")? }),
            _ if event.name == MODULE_FREE => Some(Self::ModuleFree { name: field("name")? }),
            _ => None,
        }
    }
}

impl Inspector {
    pub fn new(
        plan: &Plan,
        session: &Session,
        target: &Target,
        keep: &KeepSettings,
        late_code: LateCode,
        user_files: Option<UserFiles>,
    ) -> Self {
        let in_pid_namespace = own_nested_pid_namespace().is_some();
        let marks_edges = keep.is_snapshot() || keep.count.is_some();
        let drops_a_width = plan.events.iter().any(|event| event.only_from.is_some());
        let mut exits = ExitMatcher::new(plan);
        if let (Some(exits), Tasks::Command(pid)) = (&mut exits, &target.tasks) {
            exits.lone.new_thread(*pid as u32);
        }
        Self {
            meanings: Meanings::new(plan, session),
            keeps_all: !(marks_edges || in_pid_namespace || drops_a_width),
            exits,
            lost_by_ring: vec![0; session.rings.len()],
            bpf_loaded_at: None,
            watches_every_cpu: cpus::online().is_ok_and(|online| online == target.cpus),
            in_pid_namespace,
            own_pid: std::process::id(),
            marks_edges,
            round: Round::default(),
            lasting: keep.is_snapshot().then(Vec::new),
            late_code,
            user_files,
            windows: 0,
            losses: Losses::default(),
        }
    }

    /// Takes a record from the ring with this index and kind.
    pub fn take(&mut self, bytes: &[u8], ring: usize, kind: RingKind) {
        match (self.inspect(Record::new(bytes), ring, kind), &mut self.lasting) {
            (Fate::Dropped, _) => {}
            (Fate::Lasting, Some(lasting)) => lasting.extend(bytes),
            (Fate::Marked(edge, origin), _) if self.marks_edges => {
                self.round.push_marked(bytes, edge, origin, ring)
            }
            _ => self.round.push(bytes),
        }
    }

    /// As [`Self::take`] for the records of a trace ring, which the caller writes to the file itself.
    pub fn look_at(&mut self, records: Parts<'_>, ring: usize) {
        split_records(records, |bytes| _ = self.inspect(Record::new(bytes), ring, RingKind::Trace));
    }

    // Nearly all records are samples, and under emulation a call costs more than the work on one.
    #[inline(always)]
    fn inspect(&mut self, record: Record<'_>, ring: usize, kind: RingKind) -> Fate {
        match record.header.kind {
            record::SAMPLE => self.inspect_sample(record),
            _ => self.inspect_other(record, ring, kind),
        }
    }

    fn inspect_other(&mut self, record: Record<'_>, ring: usize, kind: RingKind) -> Fate {
        match record.header.kind {
            record::SWITCH | record::SWITCH_CPU_WIDE => {
                if !self.watches_every_cpu && record.header.misc & misc::SWITCH_OUT != 0 {
                    self.note_step(record.trailer().origin, Step::OutOfSight);
                }
                return Fate::Kept;
            }
            record::AUX => {
                let flags = record.body::<Aux>().0.flags;
                self.losses.full_buffers += u64::from(flags & Aux::TRUNCATED != 0);
                self.losses.partial |= flags & Aux::PARTIAL != 0;
                return Fate::Kept;
            }
            record::LOST => {
                let [_id, count] = record.body::<[u64; 2]>().0;
                self.lost_by_ring[ring] += count;
                match kind {
                    RingKind::Trace => self.losses.lost_records += count,
                    RingKind::CodeChanges => self.losses.lost_code_changes += count,
                }
            }
            record::FORK => {
                let mut origin = record.trailer().origin;
                origin.tid = record.body::<Task>().0.tid;
                self.note_step(origin, Step::NewThread);
            }
            record::EXIT => {
                let origin = record.trailer().origin;
                self.note_step(origin, Step::OutOfSight);
                if self.marks_edges {
                    self.round.push_marked(&[], Edge::ThreadExit, origin, ring);
                }
            }
            record::KSYMBOL => {
                self.note_bpf_load(record);
                self.late_code.on_symbol(record);
            }
            record::MMAP2 => self.on_mapping(record),
            _ => {}
        }
        Fate::Lasting
    }

    #[inline(always)]
    fn inspect_sample(&mut self, record: Record<'_>) -> Fate {
        let (SampleHead { id, origin, .. }, _) = record.body();
        match self.meanings.get(id) {
            Some(&Meaning::Start { has_counter, only_from }) => {
                self.losses.starts_sampled += u64::from(has_counter);
                if only_from.is_some_and(|wanted| wanted != task_width(record)) {
                    return Fate::Dropped;
                }
                if self.is_outside_namespace(origin, record) {
                    self.losses.outside_namespace += 1;
                    return Fate::Dropped;
                }
                self.windows += 1;
                self.note_step(origin, Step::Entry);
                Fate::Marked(Edge::Start, origin)
            }
            Some(Meaning::Stop { .. }) if self.is_outside_namespace(origin, record) => {
                Fate::Dropped
            }
            Some(Meaning::Stop { number, result }) => {
                let value =
                    |field: &Option<Field>| Some(field.as_ref()?.integer(record.raw().0)? as i64);
                let (number, result) = (value(number), value(result));
                if let (Some(number), Some(result)) = (number, result) {
                    self.note_step(
                        origin,
                        Step::Exit { number, width: task_width(record), result },
                    );
                }
                Fate::Marked(Edge::Stop(result), origin)
            }
            Some(Meaning::ModuleLoad { name }) => {
                let name = name.text(record.raw().0).unwrap_or_default();
                self.late_code.on_module_load(Trailer { origin, id }, name);
                Fate::Kept
            }
            Some(Meaning::ModuleFree { name }) => {
                let name = name.text(record.raw().0).unwrap_or_default();
                self.late_code.on_module_free(Trailer { origin, id }, name);
                Fate::Kept
            }
            None => Fate::Kept,
        }
    }

    #[inline(always)]
    fn note_step(&mut self, origin: Origin, step: Step) {
        // Our own entries are filtered out in the kernel, unless we are in a pid namespace.
        let is_ours = origin.tid == self.own_pid && !self.in_pid_namespace;
        if let Some(exits) = &mut self.exits
            && !is_ours
        {
            exits.push(origin.time, origin.tid, step);
        }
    }

    /// Such tasks all have the id 0, so that their calls could not be told apart. The idle task has
    /// it too, and a tracepoint's own `common_pid` tells which is meant.
    fn is_outside_namespace(&self, origin: Origin, sample: Record<'_>) -> bool {
        if !self.in_pid_namespace || origin.tid != 0 {
            return false;
        }
        let ([_type_and_flags, common_pid], _) = split::<[u32; 2]>(sample.raw().0);
        common_pid != 0
    }

    fn note_bpf_load(&mut self, record: Record<'_>) {
        let (symbol, name) = record.body::<Ksymbol>();
        let name = String::from_utf8_lossy(until_nul(name));
        let is_new = symbol.flags & Ksymbol::UNREGISTER == 0;
        if is_new && name.starts_with("bpf_prog_") && !name.contains(OWN_PREFIX) {
            self.losses.bpf_was_loaded = true;
            self.bpf_loaded_at = Some(Instant::now());
        }
    }

    fn on_mapping(&mut self, record: Record<'_>) {
        let (head, rest) = record.body::<Mmap>();
        let (Mmap2 { identity, .. }, name) = split(rest);
        let name = until_nul(name);
        self.losses.processes_32_bit += u64::from(name == VDSO && head.address >> 32 == 0);
        let Some(files) = &mut self.user_files else { return };
        let mut build_id = None;
        if record.header.misc & misc::MMAP_BUILD_ID != 0 {
            build_id = identity[4..].get(..identity[0].into()).map(Vec::from);
        }
        files.note(&Mapping {
            pid: Some(head.pid),
            range: head.address..head.address + head.length,
            file_offset: head.file_offset,
            name,
            build_id,
        });
    }
}

/// A sample without registers is from a call's own tracepoint, which only 64-bit calls hit.
fn task_width(sample: Record<'_>) -> TaskWidth {
    if sample.is_from_32_bit_task() { TaskWidth::Bits32 } else { TaskWidth::Bits64 }
}
