//! The files of a scenario's recording.

use super::Mode;
use super::text::Text;
use bytemuck::bytes_of;
use ptslice_perf::layout::{
    self, Attr, AuxTrace, FileHeader, IntelPtInfo, RecordHeader, Section, attr_flag, aux_action,
    pmu, record, sample,
};
use serde_json::json;
use std::fs;
use tempfile::TempDir;

const PT_PMU: u32 = 8;
const PT_TSC: u64 = 1 << 10;
const PT_NORETCOMP: u64 = 1 << 11;
const PT_EVENT_ID: u64 = 1;

/// The events beside PT. Their values are their ids.
#[derive(Clone, Copy)]
pub enum Event {
    Start = 2,
    Stop = 3,
    Migration = 4,
}

/// What the start and the stop event are.
#[derive(Clone, Copy)]
pub enum Triggers {
    Syscalls,
    Probes,
    Softirqs,
}

/// When, where and in which thread a record is written.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub time: u64,
    pub cpu: u32,
    pub tid: u32,
}

impl Stamp {
    /// Each thread is a process of its own.
    fn words(self) -> [u64; 3] {
        [u64::from(self.tid) << 32 | u64::from(self.tid), self.time, self.cpu.into()]
    }
}

/// The data section of perf.data.
#[derive(Default)]
pub struct Records(pub Vec<u8>);

impl Records {
    /// `fields` are the tracepoint's own, after the common ones.
    pub fn sample(&mut self, event: Event, stamp: Stamp, fields: &[u64]) {
        let raw = [&[0; 8], bytemuck::cast_slice(fields), &[0; 4]].concat();
        let (id, length) = (event as u64, raw.len() as u32);
        let body = [bytes_of(&id), bytes_of(&stamp.words()), bytes_of(&length), &raw].concat();
        self.push(record::SAMPLE, layout::misc::KERNEL, &body);
    }

    /// Any other record of the kernel's.
    pub fn side_band(&mut self, kind: u32, misc: u16, stamp: Stamp, body: &[u8]) {
        self.push(kind, misc, &[body, bytes_of(&stamp.words()), bytes_of(&PT_EVENT_ID)].concat());
    }

    fn push(&mut self, kind: u32, misc: u16, body: &[u8]) {
        let size = (size_of::<RecordHeader>() + body.len()) as u16;
        self.0.extend([bytes_of(&RecordHeader { kind, misc, size }), body].concat());
    }

    /// The TSC counts perf's nanoseconds.
    fn describe_pt(&mut self, mode: Mode) {
        let info = IntelPtInfo {
            kind: IntelPtInfo::KIND,
            pmu_type: PT_PMU.into(),
            time_mult: 1,
            has_time_zero: 1,
            tsc_mask: PT_TSC,
            noretcomp_mask: PT_NORETCOMP,
            switch_records: if mode == Mode::CpuWide { 3 } else { 2 },
            per_cpu: 1,
            ..IntelPtInfo::default()
        };
        self.push(record::AUXTRACE_INFO, 0, bytes_of(&info));
    }

    fn drain(&mut self, cpu: u32, packets: &[u8]) {
        let size = packets.len().next_multiple_of(8);
        let header =
            AuxTrace { size: size as u64, index: cpu, cpu, tid: u32::MAX, ..AuxTrace::default() };
        self.push(record::AUXTRACE, 0, bytes_of(&header));
        self.0.extend(packets);
        self.0.extend(vec![0; size - packets.len()]);
    }
}

/// Writes a recording's directory. `packets` are by CPU.
pub fn write(
    mode: Mode,
    triggers: Triggers,
    text: &Text,
    records: &Records,
    packets: &[&[u8]],
) -> TempDir {
    let mut data = Records::default();
    data.describe_pt(mode);
    data.0.extend(&records.0);
    for (cpu, packets) in packets.iter().enumerate() {
        if !packets.is_empty() {
            data.drain(cpu as u32, packets);
        }
    }
    let directory = TempDir::new().unwrap();
    let path = |name| directory.path().join(name);
    fs::write(path("data"), perf_data(&attrs(mode), &data.0)).unwrap();
    fs::write(path("ptslice.jsonl"), notes(mode, triggers)).unwrap();
    fs::create_dir(path("kcore_dir")).unwrap();
    fs::write(path("kcore_dir/kcore"), text.kcore()).unwrap();
    fs::write(path("kcore_dir/kallsyms"), text.kallsyms()).unwrap();
    directory
}

/// In order of id.
fn attrs(mode: Mode) -> [Attr; 4] {
    const CPU_MIGRATIONS: u64 = 4;
    let attr = |kind, config, action| Attr {
        kind,
        size: size_of::<Attr>() as u32,
        config,
        sample_period: 1,
        sample_type: sample::IDENTIFIER | sample::TID | sample::TIME | sample::CPU | sample::RAW,
        flags: attr_flag::SAMPLE_ID_ALL | attr_flag::EXCLUDE_USER,
        aux_action: if mode.pauses() { action } else { 0 },
        ..Attr::default()
    };
    [
        attr(PT_PMU, PT_TSC | PT_NORETCOMP, aux_action::START_PAUSED),
        attr(pmu::TRACEPOINT, Event::Start as u64, aux_action::RESUME),
        attr(pmu::TRACEPOINT, Event::Stop as u64, aux_action::PAUSE),
        attr(pmu::SOFTWARE, CPU_MIGRATIONS, aux_action::RESUME),
    ]
}

/// The header, the attrs, their ids, and the records.
fn perf_data(attrs: &[Attr], records: &[u8]) -> Vec<u8> {
    let (count, size) = (attrs.len() as u64, size_of::<FileHeader>() as u64);
    let attr_size = (size_of::<Attr>() + size_of::<Section>()) as u64;
    let ids_offset = size + count * attr_size;
    let header = FileHeader {
        magic: layout::MAGIC,
        size,
        attr_size,
        attrs: Section { offset: size, size: count * attr_size },
        data: Section { offset: ids_offset + 8 * count, size: records.len() as u64 },
        ..FileHeader::default()
    };
    let mut file = bytes_of(&header).to_vec();
    for (index, attr) in (0..).zip(attrs) {
        file.extend(bytes_of(attr));
        file.extend(bytes_of(&Section { offset: ids_offset + 8 * index, size: 8 }));
    }
    file.extend((1..=count).flat_map(u64::to_le_bytes));
    file.extend(records);
    file
}

fn notes(mode: Mode, triggers: Triggers) -> String {
    let tracepoint = |name: &str, event: Event, role, fields: &[&str]| {
        let mut format = format!("name: {name}\nID: {}\nformat:\n", event as u64);
        for (offset, field) in (8..).step_by(8).zip(fields) {
            format += &format!("\tfield:long {field};\toffset:{offset};\tsize:8;\tsigned:1;\n");
        }
        json!({ "name": name, "role": role, "format": format })
    };
    let [start, stop] = match triggers {
        Triggers::Syscalls => [
            tracepoint("raw_syscalls:sys_enter", Event::Start, "start", &["id"]),
            tracepoint("raw_syscalls:sys_exit", Event::Stop, "stop", &["id", "ret"]),
        ],
        Triggers::Softirqs => [
            tracepoint("irq:softirq_entry", Event::Start, "start", &["vec"]),
            tracepoint("irq:softirq_exit", Event::Stop, "stop", &["vec", "ret"]),
        ],
        Triggers::Probes => [
            tracepoint("probe:entry", Event::Start, "start", &["__probe_ip"]),
            tracepoint("probe:return", Event::Stop, "stop", &["__probe_func", "ret"]),
        ],
    };
    let events = json!([{ "name": "intel_pt//k" }, start, stop, { "name": "cpu-migrations" }]);
    let covers_entry = mode == Mode::WithEntry;
    let setup =
        json!({ "type": "setup", "version": 1, "covers_entry": covers_entry, "events": events });
    format!("{setup}\n")
}
