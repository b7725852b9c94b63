//! The records before the first of the kernel's: how to read the trace, and what was already running.

use super::records::{Mapping, Records};
use crate::linux::pmu::Pmu;
use crate::linux::target::{Target, Tasks, threads_of};
use crate::record::code::user::{self, UserFiles};
use crate::record::plan::Plan;
use crate::record::session::Session;
use bytemuck::{bytes_of, cast_slice};
use ptslice_clock::tsc::TscConversion;
use ptslice_perf::layout::{IdIndexEntry, IntelPtInfo, TimeConv, record};

/// As many as fit in a record.
const IDS_PER_RECORD: usize = 2000;

pub fn id_index(records: &mut Records, session: &Session) {
    let entries: Vec<_> = (session.events.iter())
        .map(|opened| IdIndexEntry {
            id: opened.event.id(),
            index: opened.ring as u64,
            cpu: opened.scope.cpu.map_or(u64::MAX, u64::from),
            tid: opened.scope.task.map_or(u64::MAX, |tid| tid as u64),
        })
        .collect();
    for chunk in entries.chunks(IDS_PER_RECORD) {
        records.push(record::ID_INDEX, &[bytes_of(&(chunk.len() as u64)), cast_slice(chunk)]);
    }
}

pub struct TraceInfo<'a> {
    pub pmu: &'a Pmu,
    pub plan: &'a Plan,
    pub time: Option<TscConversion>,
    pub cpu_wide: bool,
    pub snapshot: bool,
}

pub fn trace_info(records: &mut Records, info: &TraceInfo<'_>) {
    const SWITCH: u64 = 2;
    const SWITCH_CPU_WIDE: u64 = 3;
    let (pmu, time) = (info.pmu, info.time.unwrap_or_default());
    if info.time.is_some() {
        records.push(record::TIME_CONV, &[bytes_of(&TimeConv::from(time))]);
    }
    let mask = |term| pmu.field(term).map_or(0, |field| field.mask);
    let number = |text: &str| text.parse().unwrap_or(0);
    let ratio = pmu.read("tsc_art_ratio").unwrap_or_default();
    let (numerator, denominator) = ratio.split_once(':').unwrap_or_default();
    let mut filter = info.plan.leader().filter.clone().unwrap_or_default().into_bytes();
    let body = IntelPtInfo {
        kind: IntelPtInfo::KIND,
        padding: 0,
        pmu_type: pmu.kind.into(),
        time_shift: time.shift,
        time_mult: time.mult,
        time_zero: time.zero,
        has_time_zero: info.time.is_some().into(),
        tsc_mask: mask("tsc"),
        noretcomp_mask: mask("noretcomp"),
        switch_records: if info.cpu_wide { SWITCH_CPU_WIDE } else { SWITCH },
        snapshot: info.snapshot.into(),
        per_cpu: 1,
        mtc_mask: mask("mtc"),
        mtc_period_mask: mask("mtc_period"),
        tsc_ctc_numerator: number(numerator),
        tsc_ctc_denominator: number(denominator),
        cyc_mask: mask("cyc"),
        max_non_turbo_ratio: number(&pmu.read("max_nonturbo_ratio").unwrap_or_default()),
        filter_length: filter.len() as u64,
    };
    if !filter.is_empty() {
        filter.resize((filter.len() + 1).next_multiple_of(8), 0);
    }
    records.push(
        record::AUXTRACE_INFO,
        &[bytes_of(&body), &filter, bytes_of(&pmu.cap("event_trace"))],
    );
}

/// Names the threads that exist, and with `files` describes their code too.
pub fn running_tasks(records: &mut Records, target: &Target, mut files: Option<&mut UserFiles>) {
    if let Tasks::Command(pid) = target.tasks {
        records.thread(pid as u32, pid as u32, b"ptslice");
    }
    for pid in target.running_processes() {
        let mut threads = threads_of(pid);
        threads.sort_by_key(|&tid| tid != pid);
        for tid in threads {
            let name = std::fs::read(format!("/proc/{pid}/task/{tid}/comm")).unwrap_or_default();
            records.thread(pid as u32, tid as u32, name.strip_suffix(b"\n").unwrap_or(&name));
        }
        let Some(files) = &mut files else { continue };
        let maps = std::fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
        for mapping in user::executable_mappings(pid as u32, &maps) {
            let build_id = files.note(&mapping);
            records.mapping(&Mapping { build_id, ..mapping });
        }
    }
}
