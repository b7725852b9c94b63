//! Everything that the records say beside the trace, gathered in one pass and put in time order.

use super::loss_finder::{FoundLosses, LossFinder, proves_room, sample_proves_room};
use super::losses::Loss;
use super::samples::Samples;
use ptslice_clock::tsc::TscConversion;
use ptslice_perf::bytes::{Bytes, MAX_PATH, Reader, at_most};
use ptslice_perf::layout::{self, Aux, AuxTrace, IntelPtInfo, misc, record};
use ptslice_perf::perf_data::PerfData;
use ptslice_perf::record::Record;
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
    pub samples: Samples,
    pub switches: Vec<SwitchRecord>,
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

/// A record that tells when a thread began or ceased to run.
pub(crate) struct SwitchRecord {
    pub stamp: Stamp,
    pub kind: Switch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Switch {
    In { cpu_wide: bool },
    Out { cpu_wide: bool },
    ItraceStart,
    Exit,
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
    pub fn gather(data: &PerfData) -> Self {
        let mut sideband = Self::default();
        sideband.samples.reserve_for(data.file.len());
        let mut finder = LossFinder::default();
        for (index, found) in data.records().enumerate() {
            data.file.release_pages_at(index);
            if sideband.add(data, &found, &mut finder).is_none() {
                sideband.unreadable_records += 1;
            }
        }
        sideband.samples.sort_by_time();
        sideband.switches.sort_by_key(|switch| switch.stamp.time);
        sideband.user_changes.sort_by_key(|change| change.time);
        sideband.pokes.sort_by_key(|poke| poke.time);
        sideband.kernel_symbols.sort_by_key(|symbol| symbol.time);
        sideband.loss_times.sort_unstable();
        let FoundLosses { losses, records } = finder.finish();
        (sideband.losses, sideband.lost_records) = (losses, records);
        sideband.names.values_mut().for_each(|names| names.sort_by_key(|name| name.time));
        sideband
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

    fn add(&mut self, data: &PerfData, found: &Record<'_>, finder: &mut LossFinder) -> Option<()> {
        if found.kind == record::SAMPLE {
            let sample = data.sample(found)?;
            if sample_proves_room(&data.events[usize::from(sample.event)]) {
                finder.pass(&sample.stamp);
            }
            self.samples.push(&sample);
            return Some(());
        }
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
            record::SWITCH | record::SWITCH_CPU_WIDE => {
                let cpu_wide = found.kind == record::SWITCH_CPU_WIDE;
                let is_out = found.misc & misc::SWITCH_OUT != 0;
                let kind = if is_out { Switch::Out { cpu_wide } } else { Switch::In { cpu_wide } };
                self.switches.push(SwitchRecord { stamp, kind });
            }
            record::ITRACE_START => {
                let [pid, tid] = body.read()?;
                let stamp = Stamp { pid, tid, identity: tid, ..stamp };
                self.switches.push(SwitchRecord { stamp, kind: Switch::ItraceStart });
            }
            record::EXIT | record::FORK => self.add_task(found, body.read()?, stamp),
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

    fn add_task(&mut self, found: &Record<'_>, task: layout::Task, stamp: Stamp) {
        let layout::Task { pid, tid, parent_pid: parent, parent_tid, .. } = task;
        if found.kind == record::EXIT {
            let stamp = Stamp { pid, tid, identity: tid, ..stamp };
            self.switches.push(SwitchRecord { stamp, kind: Switch::Exit });
        } else if found.misc & misc::FORK_EXEC == 0 {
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
