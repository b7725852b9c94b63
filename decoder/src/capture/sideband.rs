//! Everything that the records say beside the trace, gathered in one pass and put in time order.

use ptslice_clock::tsc::TscConversion;
use ptslice_perf::bytes::{Bytes, MAX_PATH, Reader, at_most};
use ptslice_perf::layout::{self, Aux, AuxTrace, IntelPtInfo, misc, record};
use ptslice_perf::perf_data::PerfData;
use ptslice_perf::record::Record;
use ptslice_perf::sample::{Sample, Stamp};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

#[derive(Default)]
pub(crate) struct Sideband {
    /// With the address filter's text.
    pub pt_info: Option<(IntelPtInfo, String)>,
    pub clock: Option<TscConversion>,
    /// The pieces of trace, by CPU and ring.
    pub drains: BTreeMap<(u32, u32), Vec<(AuxTrace, Bytes)>>,
    /// Where a ring was full, as a position in it.
    pub full_rings: Vec<(Stamp, u64)>,
    /// When samples went missing.
    pub losses: Vec<u64>,
    pub lost_records: u64,
    pub unreadable_records: u64,
    /// Whether the CPU hid part of the trace, as some do while they host a guest.
    pub is_partial: bool,
    pub samples: Vec<Sample>,
    pub switches: Vec<(Stamp, Switch)>,
    /// By thread.
    names: FxHashMap<u32, Vec<(u64, Name)>>,
    pub user_changes: Vec<(u64, UserChange)>,
    pub kernel_maps: Vec<Mapping>,
    pub pokes: Vec<Poke>,
    pub kernel_symbols: Vec<KernelSymbol>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Switch {
    In { cpu_wide: bool },
    Out { cpu_wide: bool },
    TraceStart,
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

pub(crate) struct Poke {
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
}

impl Sideband {
    pub fn gather(data: &PerfData) -> Self {
        let mut sideband = Self::default();
        // Growing copies them all, and room that stays unused costs nothing.
        sideband.samples.reserve((data.file.len() / size_of::<Sample>()).min(1 << 20));
        for found in data.records() {
            if sideband.add(data, &found).is_none() {
                sideband.unreadable_records += 1;
            }
        }
        sideband.samples.sort_by_key(|sample| sample.stamp.time);
        sideband.switches.sort_by_key(|switch| switch.0.time);
        sideband.user_changes.sort_by_key(|change| change.0);
        sideband.pokes.sort_by_key(|poke| poke.time);
        sideband.kernel_symbols.sort_by_key(|symbol| symbol.time);
        sideband.losses.sort_unstable();
        sideband.names.values_mut().for_each(|names| names.sort_by_key(|name| name.0));
        sideband
    }

    /// A thread's name at a time; before its first, that first one.
    pub fn name_of(&self, mut tid: u32, mut time: u64) -> Option<&str> {
        // A damaged file can make a thread its own ancestor.
        for _ in 0..1024 {
            let names = self.names.get(&tid)?;
            match &names[names.partition_point(|name| name.0 <= time).saturating_sub(1)] {
                (_, Name::Given(name)) => return Some(name),
                (forked, Name::Inherited { parent }) => (tid, time) = (*parent, *forked),
            }
        }
        None
    }

    fn add(&mut self, data: &PerfData, found: &Record<'_>) -> Option<()> {
        if found.kind == record::SAMPLE {
            self.samples.push(data.sample(found)?);
            return Some(());
        }
        let mut body = Reader(found.body);
        let stamp = data.stamp(found).unwrap_or_default();
        match found.kind {
            record::AUXTRACE_INFO => self.add_info(body),
            record::TIME_CONV => {
                let mut conversion: layout::TimeConv = body.read_padded();
                // The first version of this record was written only if it held.
                conversion.has_zero |= u8::from(found.body.len() <= 24);
                self.clock = conversion.conversion();
            }
            record::AUXTRACE => {
                let header: AuxTrace = body.read()?;
                let bytes = data.file.part(found.payload_offset(), found.payload.len() as u64)?;
                self.drains.entry((header.cpu, header.index)).or_default().push((header, bytes));
            }
            record::AUX => {
                let aux: Aux = body.read()?;
                self.is_partial |= aux.flags & Aux::PARTIAL != 0;
                if aux.flags & Aux::TRUNCATED != 0 {
                    self.full_rings.push((stamp, aux.offset.wrapping_add(aux.size)));
                    self.losses.push(stamp.time);
                }
            }
            record::LOST => {
                self.lost_records = self.lost_records.saturating_add(body.read::<[u64; 2]>()?[1]);
                self.losses.push(stamp.time);
            }
            record::SWITCH | record::SWITCH_CPU_WIDE => {
                let cpu_wide = found.kind == record::SWITCH_CPU_WIDE;
                let is_out = found.misc & misc::SWITCH_OUT != 0;
                let switch =
                    if is_out { Switch::Out { cpu_wide } } else { Switch::In { cpu_wide } };
                self.switches.push((stamp, switch));
            }
            record::ITRACE_START => {
                let [pid, tid] = body.read()?;
                self.switches
                    .push((Stamp { pid, tid, identity: tid, ..stamp }, Switch::TraceStart));
            }
            record::EXIT | record::FORK => self.add_task(found, body.read()?, stamp),
            record::COMM => {
                let [pid, tid] = body.read()?;
                self.names.entry(tid).or_default().push((stamp.time, Name::Given(body.text())));
                if found.misc & misc::COMM_EXEC != 0 {
                    self.user_changes.push((stamp.time, UserChange::Exec { pid }));
                }
            }
            record::MMAP | record::MMAP2 => self.add_mapping(data, found, stamp.time)?,
            record::TEXT_POKE => {
                let poke: layout::TextPoke = body.read()?;
                let old = body.take(poke.old_length.into())?.into();
                let new = body.take(poke.new_length.into())?.into();
                self.pokes.push(Poke { time: stamp.time, address: poke.address, old, new });
            }
            record::KSYMBOL => {
                let symbol: layout::Ksymbol = body.read()?;
                if symbol.flags & layout::Ksymbol::UNREGISTER == 0 {
                    self.kernel_symbols.push(KernelSymbol {
                        time: stamp.time,
                        address: symbol.address,
                        length: symbol.length.into(),
                        name: body.text(),
                        is_bpf: symbol.kind == layout::Ksymbol::BPF,
                    });
                }
            }
            _ => {}
        }
        Some(())
    }

    fn add_info(&mut self, mut body: Reader<'_>) {
        let info: IntelPtInfo = body.read_padded();
        let filter = Reader(body.take(info.filter_length).unwrap_or_default()).text();
        if info.kind == IntelPtInfo::KIND {
            self.pt_info = Some((info, filter));
        }
    }

    fn add_task(&mut self, found: &Record<'_>, task: layout::Task, stamp: Stamp) {
        let layout::Task { pid, tid, parent_pid: parent, parent_tid, .. } = task;
        if found.kind == record::EXIT {
            self.switches.push((Stamp { pid, tid, identity: tid, ..stamp }, Switch::Exit));
        } else if found.misc & misc::FORK_EXEC == 0 {
            self.names
                .entry(tid)
                .or_default()
                .push((stamp.time, Name::Inherited { parent: parent_tid }));
            if pid != parent {
                self.user_changes.push((stamp.time, UserChange::Fork { pid, parent }));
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
            misc::USER => self.user_changes.push((time, UserChange::Map { pid, mapping })),
            _ => {}
        }
        Some(())
    }
}
