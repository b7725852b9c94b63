//! What the records say beside the trace, gathered in one pass and put in time order. Of samples and
//! switches it keeps only where they lie.

use super::epochs::{Epochs, Grouper};
use super::loss_finder::{FoundLosses, LossFinder, proves_room, sample_proves_room};
use super::losses::Loss;
use super::timed::{Sample, Switch, SwitchRecord};
use crate::error::Error;
use ptslice_clock::tsc::TscConversion;
use ptslice_perf::bytes::{Bytes, MAX_PATH, Reader, at_most};
use ptslice_perf::layout::{self, Aux, AuxTrace, IntelPtInfo, misc, record};
use ptslice_perf::perf_data::PerfData;
use ptslice_perf::record::{EventInfo, Record};
use ptslice_perf::sample::Stamp;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

#[derive(Default)]
pub(crate) struct Sideband {
    pub pt_info: Option<IntelPtInfo>,
    /// The text of the address filter.
    pub filter: String,
    pub clock: Option<TscConversion>,
    pub aux_buffers: BTreeMap<RingId, Vec<AuxBuffer>>,
    pub full_rings: Vec<FullRing>,
    /// The times at which the kernel told of a loss.
    pub loss_times: Vec<u64>,
    pub losses: Vec<Loss>,
    pub lost_records: u64,
    pub unreadable_records: u64,
    /// Whether the CPU hid part of the trace, as some do while they host a guest.
    pub is_partial: bool,
    /// By event.
    pub sample_counts: Vec<u64>,
    /// Whether a sample doesn't tell its CPU.
    pub lacks_cpus: bool,
    pub switching: Switching,
    /// The times of the first and the last sample or switch that has one.
    pub span: Option<(u64, u64)>,
    /// When the first thread of a process first exited, by its id.
    pub leader_exits: FxHashMap<u32, u64>,
    /// By thread.
    names: FxHashMap<u32, Vec<Timed<Name>>>,
    pub user_changes: Vec<Timed<UserChange>>,
    pub kernel_maps: Vec<Mapping>,
    pub pokes: Vec<TextPoke>,
    pub kernel_symbols: Vec<KernelSymbol>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RingId {
    /// `u32::MAX` for a ring that follows a thread.
    pub cpu: u32,
    pub index: u32,
}

/// One AUXTRACE record: what the recorder took out of a ring at one time.
pub(crate) struct AuxBuffer {
    pub header: AuxTrace,
    pub bytes: Bytes,
}

/// An AUX record with the TRUNCATED flag.
pub(crate) struct FullRing {
    pub stamp: Stamp,
    /// Where in the ring the trace stopped.
    pub position: u64,
}

pub(crate) struct Timed<T> {
    pub time: u64,
    pub value: T,
}

/// How the recording tells which thread runs.
#[derive(Default)]
pub(crate) struct Switching {
    /// Whether it has switch records.
    pub is_recorded: bool,
    pub is_cpu_wide: bool,
    /// The process of each thread, if it has samples of `sched_switch` instead.
    pub pids_for_tracepoint: Option<FxHashMap<u32, u32>>,
}

/// What is needed only while the file is read.
struct Gathering {
    finder: LossFinder,
    grouper: Grouper,
    /// By event.
    is_entry: Vec<bool>,
}

enum Name {
    Given(String),
    Inherited { parent: u32 },
}

pub(crate) enum UserChange {
    Map { pid: u32, mapping: Mapping },
    Fork { pid: u32, parent: u32 },
    Exec { pid: u32 },
}

pub(crate) struct Mapping {
    pub address: u64,
    pub length: u64,
    pub file_offset: u64,
    pub name: Vec<u8>,
    pub build_id: Option<Vec<u8>>,
}

pub(crate) struct TextPoke {
    pub time: u64,
    pub address: u64,
    pub old: Vec<u8>,
    pub new: Vec<u8>,
}

/// Code that the kernel made while it ran: a BPF program, a trampoline, a page of probe slots.
pub(crate) struct KernelSymbol {
    pub time: u64,
    pub address: u64,
    pub length: u64,
    pub name: String,
    pub is_bpf: bool,
    /// The record tells of its end.
    pub is_unregistered: bool,
}

impl Sideband {
    pub fn gather(data: &mut PerfData) -> Result<(Self, Epochs), Error> {
        let mut sideband = Self { sample_counts: vec![0; data.events.len()], ..Self::default() };
        let mut gathering = Gathering {
            finder: LossFinder::default(),
            grouper: Grouper::new(data.file.len()),
            is_entry: data.events.iter().map(EventInfo::is_syscall_entry).collect(),
        };
        data.read_records(
            #[inline(always)]
            |data, found| {
                let added = match found.kind {
                    record::SAMPLE => sideband.add_sample(data, &found, &mut gathering),
                    _ => sideband.add(data, found, &mut gathering),
                };
                sideband.unreadable_records += u64::from(added.is_none());
            },
        )?;
        let Gathering { finder, grouper, is_entry } = gathering;
        sideband.find_switch_tracepoint(data);
        sideband.user_changes.sort_by_key(|change| change.time);
        sideband.pokes.sort_by_key(|poke| poke.time);
        sideband.kernel_symbols.sort_by_key(|symbol| symbol.time);
        sideband.loss_times.sort_unstable();
        let FoundLosses { losses, records } = finder.finish();
        (sideband.losses, sideband.lost_records) = (losses, records);
        sideband.names.values_mut().for_each(|names| names.sort_by_key(|name| name.time));
        Ok((sideband, grouper.finish(is_entry)))
    }

    fn find_switch_tracepoint(&mut self, data: &PerfData) {
        const FROM_TRACEPOINT: u64 = 1;
        let is_sampled = self.pt_info.is_some_and(|info| info.switch_records == FROM_TRACEPOINT);
        if is_sampled && !self.switching.is_recorded {
            let pids = Sample::all(data).map(|sample| (sample.stamp.tid, sample.stamp.pid));
            self.switching.pids_for_tracepoint = Some(pids.collect());
        }
    }

    /// A thread's name at a time; before its first, that first one.
    pub fn name_of(&self, mut tid: u32, mut time: u64) -> Option<&str> {
        // A damaged file can make a thread its own ancestor.
        for _ in 0..1024 {
            let names = self.names.get(&tid)?;
            let name = &names[names.partition_point(|name| name.time <= time).saturating_sub(1)];
            match &name.value {
                Name::Given(name) => return Some(name),
                Name::Inherited { parent } => (tid, time) = (*parent, name.time),
            }
        }
        None
    }

    #[inline(always)]
    fn add_sample(
        &mut self,
        data: &PerfData,
        found: &Record<'_>,
        gathering: &mut Gathering,
    ) -> Option<()> {
        let Sample { stamp, event, .. } = Sample::read(data, found)?;
        let event = usize::from(event);
        if sample_proves_room(&data.events[event]) {
            gathering.finder.pass(&stamp);
        }
        self.sample_counts[event] += 1;
        self.lacks_cpus |= stamp.cpu.is_none();
        self.widen_span(stamp.time);
        gathering.grouper.add(found, stamp.time, gathering.is_entry[event]);
        Some(())
    }

    fn add_switch(
        &mut self,
        data: &PerfData,
        found: &Record<'_>,
        grouper: &mut Grouper,
    ) -> Option<()> {
        let SwitchRecord { stamp, kind } = SwitchRecord::read(data, found)?;
        if let Switch::In { cpu_wide } = kind {
            self.switching.is_recorded = true;
            self.switching.is_cpu_wide |= cpu_wide;
        } else if kind == Switch::Exit && stamp.tid == stamp.pid {
            let first = self.leader_exits.entry(stamp.pid).or_insert(stamp.time);
            *first = stamp.time.min(*first);
        }
        self.widen_span(stamp.time);
        grouper.add(found, stamp.time, false);
        Some(())
    }

    #[inline]
    fn widen_span(&mut self, time: u64) {
        if time != 0 {
            let (first, last) = self.span.unwrap_or((time, time));
            self.span = Some((first.min(time), last.max(time)));
        }
    }

    #[inline(never)]
    fn add(&mut self, data: &PerfData, found: Record<'_>, gathering: &mut Gathering) -> Option<()> {
        let (found, Gathering { finder, grouper, .. }) = (&found, gathering);
        let mut body = Reader(found.body);
        let stamp = data.stamp(found).unwrap_or_default();
        if proves_room(found.kind) {
            finder.pass(&stamp);
        }
        match found.kind {
            record::AUXTRACE_INFO => {
                self.add_info(body);
                finder.is_per_thread = self.pt_info.is_some_and(|info| info.per_cpu == 0);
            }
            record::ID_INDEX => finder.add_id_index(body)?,
            record::LOST_SAMPLES => finder.add_lost_samples(data, found, &stamp)?,
            record::TIME_CONV => {
                let mut conversion: layout::TimeConv = body.read_padded();
                // The record's first version has no such flag, and was written only if it was valid.
                conversion.has_zero |= u8::from(found.body.len() <= 24);
                self.clock = conversion.conversion();
            }
            record::AUXTRACE => {
                let header: AuxTrace = body.read()?;
                let bytes = data.file.part(found.payload_offset(), found.payload.len() as u64)?;
                let ring = RingId { cpu: header.cpu, index: header.index };
                self.aux_buffers.entry(ring).or_default().push(AuxBuffer { header, bytes });
            }
            record::AUX => {
                let aux: Aux = body.read()?;
                self.is_partial |= aux.flags & Aux::PARTIAL != 0;
                if aux.flags & Aux::TRUNCATED != 0 {
                    self.full_rings
                        .push(FullRing { stamp, position: aux.offset.wrapping_add(aux.size) });
                    self.loss_times.push(stamp.time);
                    finder.add_full_aux_buffer(&stamp);
                }
            }
            record::LOST => {
                let [id, count] = body.read()?;
                self.loss_times.push(stamp.time);
                finder.add_lost(data, &stamp, id, count);
            }
            record::SWITCH | record::SWITCH_CPU_WIDE | record::ITRACE_START | record::EXIT => {
                self.add_switch(data, found, grouper)?;
            }
            record::FORK => self.add_fork(found, body.read()?, stamp),
            record::COMM => {
                let [pid, tid] = body.read()?;
                self.add_name(tid, stamp.time, Name::Given(body.text()));
                if found.misc & misc::COMM_EXEC != 0 {
                    self.add_user_change(stamp.time, UserChange::Exec { pid });
                }
            }
            record::MMAP | record::MMAP2 => self.add_mapping(data, found, stamp.time)?,
            record::TEXT_POKE => {
                let poke: layout::TextPoke = body.read()?;
                let old = body.take(poke.old_length.into())?.into();
                let new = body.take(poke.new_length.into())?.into();
                self.pokes.push(TextPoke { time: stamp.time, address: poke.address, old, new });
            }
            record::KSYMBOL => {
                let symbol: layout::Ksymbol = body.read()?;
                self.kernel_symbols.push(KernelSymbol {
                    time: stamp.time,
                    address: symbol.address,
                    length: symbol.length.into(),
                    name: body.text(),
                    is_bpf: symbol.kind == layout::Ksymbol::BPF,
                    is_unregistered: symbol.flags & layout::Ksymbol::UNREGISTER != 0,
                });
            }
            _ => {}
        }
        Some(())
    }

    fn add_name(&mut self, tid: u32, time: u64, name: Name) {
        self.names.entry(tid).or_default().push(Timed { time, value: name });
    }

    fn add_user_change(&mut self, time: u64, change: UserChange) {
        self.user_changes.push(Timed { time, value: change });
    }

    fn add_info(&mut self, mut body: Reader<'_>) {
        let info: IntelPtInfo = body.read_padded();
        let filter = Reader(body.take(info.filter_length).unwrap_or_default()).text();
        if info.kind == IntelPtInfo::KIND {
            self.pt_info = Some(info);
            self.filter = filter;
        }
    }

    fn add_fork(&mut self, found: &Record<'_>, task: layout::Task, stamp: Stamp) {
        let layout::Task { pid, tid, parent_pid: parent, parent_tid, .. } = task;
        if found.misc & misc::FORK_EXEC == 0 {
            self.add_name(tid, stamp.time, Name::Inherited { parent: parent_tid });
            if pid != parent {
                self.add_user_change(stamp.time, UserChange::Fork { pid, parent });
            }
        }
    }

    fn add_mapping(&mut self, data: &PerfData, found: &Record<'_>, time: u64) -> Option<()> {
        let mut body = Reader(found.body);
        let layout::Mmap { pid, address, length, file_offset, .. } = body.read()?;
        let mut build_id = None;
        if found.kind == record::MMAP2 {
            let identity = body.read::<layout::Mmap2>()?.identity;
            if found.misc & misc::MMAP_BUILD_ID != 0 && identity[0] != 0 {
                build_id = Some(identity[4..][..identity[0].min(20).into()].to_vec());
            }
        }
        let name = at_most(body.c_string(), MAX_PATH).to_vec();
        let build_id = build_id.or_else(|| data.features.build_ids.get(&name).cloned());
        let mapping = Mapping { address, length, file_offset, name, build_id };
        match found.misc & misc::MODE_MASK {
            _ if found.misc & misc::MMAP_DATA != 0 => {}
            misc::KERNEL => self.kernel_maps.push(mapping),
            misc::USER => self.add_user_change(time, UserChange::Map { pid, mapping }),
            _ => {}
        }
        Some(())
    }
}
