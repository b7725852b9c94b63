//! Looks at each of the kernel's records on its way to the file.

use super::calls::Edge;
use super::code::late::LateCode;
use super::code::user::{UserFiles, VDSO};
use super::file::records::Mapping;
use super::plan::{MODULE_LOAD, Plan};
use super::round::Round;
use super::sample::{Record, SampleHead, Trailer, split, until_nul};
use super::session::Session;
use ptslice_decoder::format::layout::{Aux, Mmap, Mmap2, misc, record};
use ptslice_decoder::format::notes::Role;
use ptslice_decoder::format::tracepoint::{Field, Format};
use rustc_hash::FxHashMap;

pub struct Intake {
    /// What the samples of each event id mean.
    meanings: FxHashMap<u64, Meaning>,
    /// Whether anything will ask which records open and close windows.
    marks: bool,
    pub round: Round,
    /// In a flight recording, what must outlive the samples: tasks, mappings and changes to code.
    pub lasting: Option<Vec<u8>>,
    pub late_code: LateCode,
    pub user_files: Option<UserFiles>,
    pub tally: Tally,
}

#[derive(Clone)]
enum Meaning {
    Start { witnessed: bool, only_32_bit: Option<bool> },
    Stop { result: Option<Field> },
    ModuleLoad { name: Field },
}

#[derive(Default)]
pub struct Tally {
    /// The start samples that the kernel wrote, of the events that have a witness.
    pub witnessed_starts: u64,
    pub windows: u64,
    pub full_buffers: u64,
    /// A buffer was more than half full. Not every loss leaves a record.
    pub crowded: bool,
    /// Some of the trace is missing because a hypervisor had the unit.
    pub partial: bool,
    pub lost_records: u64,
    pub lost_code_changes: u64,
    pub processes_32_bit: u64,
}

impl Intake {
    pub fn new(
        plan: &Plan,
        session: &Session,
        late_code: LateCode,
        user_files: Option<UserFiles>,
    ) -> Self {
        let meanings: Vec<_> = (plan.events.iter())
            .map(|event| {
                let format = event.format.as_deref().and_then(Format::parse);
                let field = |name| format.as_ref()?.field(name).cloned();
                match event.role {
                    Role::Start => Some(Meaning::Start {
                        witnessed: format.is_some(),
                        only_32_bit: event.only_32_bit,
                    }),
                    Role::Stop => Some(Meaning::Stop { result: field("ret") }),
                    _ if event.name == MODULE_LOAD => {
                        field("name").map(|name| Meaning::ModuleLoad { name })
                    }
                    _ => None,
                }
            })
            .collect();
        let meanings = (session.opened.iter())
            .filter_map(|opened| Some((opened.event.id(), meanings[opened.planned].clone()?)))
            .collect();
        let (round, tally) = Default::default();
        Self { meanings, marks: false, round, lasting: None, late_code, user_files, tally }
    }

    pub fn mark_edges(&mut self) {
        self.marks = true;
    }

    /// `traces` tells a lane of the target from one that watches the kernel's code.
    pub fn take(&mut self, bytes: &[u8], lane: usize, traces: bool) {
        let record = Record::new(bytes);
        match record.header.kind {
            record::SAMPLE => return self.take_sample(record, lane),
            record::SWITCH | record::SWITCH_CPU_WIDE => return self.round.push(bytes),
            record::AUX => {
                let flags = record.body::<Aux>().0.flags;
                self.tally.full_buffers += flags & Aux::TRUNCATED;
                self.tally.partial |= flags & Aux::PARTIAL != 0;
                return self.round.push(bytes);
            }
            record::LOST => {
                let [_id, count] = record.body::<[u64; 2]>().0;
                *if traces {
                    &mut self.tally.lost_records
                } else {
                    &mut self.tally.lost_code_changes
                } += count;
            }
            record::EXIT if self.marks => {
                self.round.push_marked(&[], Edge::ThreadExit, record.trailer().origin, lane);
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

    fn take_sample(&mut self, record: Record<'_>, lane: usize) {
        let (SampleHead { id, origin, .. }, _) = record.body();
        let edge = match self.meanings.get(&id) {
            Some(&Meaning::Start { witnessed, only_32_bit }) => {
                self.tally.witnessed_starts += u64::from(witnessed);
                if only_32_bit.is_some_and(|wanted| wanted != record.is_from_32_bit_task()) {
                    return;
                }
                self.tally.windows += 1;
                Some(Edge::Start)
            }
            Some(Meaning::Stop { result }) if self.marks => {
                let result = result.as_ref().and_then(|field| field.integer(record.raw().0));
                Some(Edge::Stop(result.map(|result| result as i64)))
            }
            Some(Meaning::ModuleLoad { name }) => {
                let name = name.text(record.raw().0).unwrap_or_default();
                self.late_code.on_module(Trailer { origin, id }, name);
                None
            }
            _ => None,
        };
        match edge.filter(|_| self.marks) {
            Some(edge) => self.round.push_marked(record.bytes, edge, origin, lane),
            None => self.round.push(record.bytes),
        }
    }

    fn on_mapping(&mut self, record: Record<'_>) {
        let (head, rest) = record.body::<Mmap>();
        let (Mmap2 { identity, .. }, name) = split(rest);
        let name = until_nul(name);
        self.tally.processes_32_bit += u64::from(name == VDSO && head.address >> 32 == 0);
        if let Some(files) = &mut self.user_files {
            let has_id = record.header.misc & misc::MMAP_BUILD_ID != 0;
            files.note(&Mapping {
                pid: Some(head.pid),
                range: head.address..head.address + head.length,
                file_offset: head.file_offset,
                name,
                build_id: identity[4..]
                    .get(..identity[0].into())
                    .filter(|_| has_id)
                    .map(Into::into),
            });
        }
    }
}

impl Tally {
    /// What was lost, given how often the start triggers really fired.
    pub fn warnings(&self, starts_witnessed: u64, plan: &Plan) -> Vec<String> {
        // A few tracepoints count more than they fire, so the witness alone proves nothing.
        let may_have_lost = self.crowded || self.full_buffers + self.lost_records > 0;
        let missed =
            starts_witnessed.saturating_sub(self.witnessed_starts) * u64::from(may_have_lost);
        let counted = [
            (
                self.full_buffers,
                "times the trace buffer was full; a larger --buffer or a --where helps",
            ),
            (
                self.lost_records,
                "samples and task events were lost; a larger --sample-buffer helps",
            ),
            (missed, "calls began while a buffer was full, and have no window"),
            (
                self.lost_code_changes,
                "changes to the kernel's code were lost, so the trace may not decode",
            ),
            (
                plan.missed_32_bit.map_or(0, |running| running + self.processes_32_bit),
                "32-bit programs ran, and their calls were not recorded; add --compat",
            ),
        ];
        let lost = counted.into_iter().filter(|&(count, _)| count > 0);
        let partial =
            "this CPU can't trace while a hypervisor runs on it: stop all virtual machines";
        let warnings =
            lost.map(|(count, what)| format!("{} {what}", crate::terminal::grouped(count)));
        warnings.chain(self.partial.then(|| partial.into())).collect()
    }
}
