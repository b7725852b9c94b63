//! Looks at each of the kernel's records on its way to the file.

use super::calls::Edge;
use super::code::late::LateCode;
use super::code::user::{UserFiles, VDSO};
use super::file::records::Mapping;
use super::losses::Losses;
use super::plan::event::{PlannedEvent, TaskWidth};
use super::plan::{MODULE_FREE, MODULE_LOAD, Plan};
use super::round::Round;
use super::sample::{Record, SampleHead, Trailer, split, until_nul};
use super::session::{RingKind, Session};
use super::settings::KeepSettings;
use ptslice_perf::layout::{Aux, Mmap, Mmap2, misc, record};
use ptslice_perf::notes::Role;
use ptslice_perf::tracepoint::Field;
use rustc_hash::FxHashMap;

pub struct Inspector {
    /// What the samples of each event id mean.
    meanings: FxHashMap<u64, Meaning>,
    /// Whether anything will ask which records open and close windows.
    marks_edges: bool,
    pub round: Round,
    /// In a flight recording, what must outlive the samples: tasks, mappings and changes to code.
    pub lasting: Option<Vec<u8>>,
    pub late_code: LateCode,
    pub user_files: Option<UserFiles>,
    pub windows: u64,
    pub losses: Losses,
}

#[derive(Clone)]
enum Meaning {
    Start { has_counter: bool, only_from: Option<TaskWidth> },
    Stop { result: Option<Field> },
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
            Role::Stop => Some(Self::Stop { result: field("ret") }),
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
        keep: &KeepSettings,
        late_code: LateCode,
        user_files: Option<UserFiles>,
    ) -> Self {
        let by_plan: Vec<_> = plan.events.iter().map(Meaning::of).collect();
        let meanings = (session.events.iter())
            .filter_map(|opened| Some((opened.event.id(), by_plan[opened.planned].clone()?)))
            .collect();
        Self {
            meanings,
            marks_edges: keep.is_snapshot() || keep.count.is_some(),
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
        let record = Record::new(bytes);
        match record.header.kind {
            record::SAMPLE => return self.take_sample(record, ring),
            record::SWITCH | record::SWITCH_CPU_WIDE => return self.round.push(bytes),
            record::AUX => {
                let flags = record.body::<Aux>().0.flags;
                self.losses.full_buffers += u64::from(flags & Aux::TRUNCATED != 0);
                self.losses.partial |= flags & Aux::PARTIAL != 0;
                return self.round.push(bytes);
            }
            record::LOST => {
                let [_id, count] = record.body::<[u64; 2]>().0;
                match kind {
                    RingKind::Trace => self.losses.lost_records += count,
                    RingKind::CodeChanges => self.losses.lost_code_changes += count,
                }
            }
            record::EXIT if self.marks_edges => {
                self.round.push_marked(&[], Edge::ThreadExit, record.trailer().origin, ring);
            }
            record::KSYMBOL => self.late_code.on_symbol(record),
            record::MMAP2 => self.on_mapping(record),
            _ => {}
        }
        match &mut self.lasting {
            Some(lasting) => lasting.extend(bytes),
            None => self.round.push(bytes),
        }
    }

    fn take_sample(&mut self, record: Record<'_>, ring: usize) {
        let (SampleHead { id, origin, .. }, _) = record.body();
        let edge = match self.meanings.get(&id) {
            Some(&Meaning::Start { has_counter, only_from }) => {
                self.losses.starts_sampled += u64::from(has_counter);
                let is_wanted = match only_from {
                    Some(TaskWidth::Bits32) => record.is_from_32_bit_task(),
                    Some(TaskWidth::Bits64) => !record.is_from_32_bit_task(),
                    None => true,
                };
                if !is_wanted {
                    return;
                }
                self.windows += 1;
                Some(Edge::Start)
            }
            Some(Meaning::Stop { result }) => {
                let result = result.as_ref().and_then(|field| field.integer(record.raw().0));
                Some(Edge::Stop(result.map(|result| result as i64)))
            }
            Some(Meaning::ModuleLoad { name }) => {
                let name = name.text(record.raw().0).unwrap_or_default();
                self.late_code.on_module_load(Trailer { origin, id }, name);
                None
            }
            Some(Meaning::ModuleFree { name }) => {
                let name = name.text(record.raw().0).unwrap_or_default();
                self.late_code.on_module_free(Trailer { origin, id }, name);
                None
            }
            None => None,
        };
        match edge {
            Some(edge) if self.marks_edges => {
                self.round.push_marked(record.bytes, edge, origin, ring)
            }
            _ => self.round.push(record.bytes),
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
