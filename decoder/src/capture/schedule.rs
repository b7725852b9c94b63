//! Which thread ran when, on each stream.

use super::sideband::{Sideband, Switch};
use super::stream::Stream;
use ptslice_perf::pairing::ThreadKey;
use ptslice_perf::perf_data::PerfData;
use ptslice_perf::sample::Stamp;
use rustc_hash::FxHashMap;

/// A record that shows which thread ran on a stream at a time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ThreadRecord {
    pub time: u64,
    pub thread: Thread,
    pub kind: RecordKind,
    /// How often the thread had been switched in. A jump in it reveals a timeslice that wasn't traced.
    pub timeslice: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RecordKind {
    SwitchIn,
    SwitchOut,
    Sample,
    ItraceStart,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Thread {
    pub pid: u32,
    pub tid: u32,
    /// See [`Stamp::identity`].
    pub identity: u32,
}

impl Thread {
    pub fn of(stamp: &Stamp) -> Self {
        Self { pid: stamp.pid, tid: stamp.tid, identity: stamp.identity }
    }

    pub fn key(self, cpu: Option<u32>) -> ThreadKey {
        ThreadKey::new(self.identity, cpu)
    }
}

#[derive(Default)]
pub(crate) struct Schedule {
    /// By stream, in time order.
    pub records: Vec<Vec<ThreadRecord>>,
    /// The timeslice of each sample's thread.
    pub sample_timeslices: Vec<u32>,
    pub is_cpu_wide: bool,
}

#[derive(Default)]
struct LastSeen {
    timeslice: u32,
    stream: Option<usize>,
}

impl Schedule {
    pub fn new(data: &PerfData, sideband: &Sideband, streams: &[Stream]) -> Self {
        let is_cpu_wide = sideband.switches.iter().any(|s| s.kind == Switch::In { cpu_wide: true });
        let mut switches = switches(data, sideband, is_cpu_wide).into_iter().peekable();
        let index_by = |id: fn(&Stream) -> Option<u32>| -> FxHashMap<_, _> {
            streams.iter().enumerate().filter_map(|(index, s)| Some((id(s)?, index))).collect()
        };
        let (by_cpu, by_tid) = (index_by(|stream| stream.cpu), index_by(|stream| stream.tid));
        let expected = (sideband.samples.len() + sideband.switches.len()) / streams.len().max(1);
        let mut records: Vec<_> = streams.iter().map(|_| Vec::with_capacity(expected)).collect();
        let mut threads = FxHashMap::<ThreadKey, LastSeen>::default();
        let mut place = |stamp: Stamp, kind| {
            let LastSeen { timeslice, stream } =
                threads.entry(Thread::of(&stamp).key(stamp.cpu)).or_default();
            *timeslice += u32::from(kind == RecordKind::SwitchIn);
            // perf leaves the CPU out of the samples of some events.
            let on_cpu = stamp.cpu.map_or(*stream, |cpu| by_cpu.get(&cpu).copied());
            *stream = on_cpu.or_else(|| by_tid.get(&stamp.identity).copied());
            if let Some(stream) = *stream {
                records[stream].push(ThreadRecord {
                    time: stamp.time,
                    thread: Thread::of(&stamp),
                    kind,
                    timeslice: *timeslice,
                });
            }
            *timeslice
        };
        let mut sample_timeslices = Vec::with_capacity(sideband.samples.len());
        for sample in &sideband.samples {
            while let Some((stamp, kind)) =
                switches.next_if(|(stamp, _)| stamp.time < sample.stamp.time)
            {
                place(stamp, kind);
            }
            sample_timeslices.push(place(sample.stamp, RecordKind::Sample));
        }
        switches.for_each(|(stamp, kind)| _ = place(stamp, kind));
        Self { records, sample_timeslices, is_cpu_wide }
    }
}

/// The record that names the running thread, after the first `passed` records. PT starts before the
/// record of a switch in, so the time after a switch out belongs to the next thread.
pub(crate) fn running_thread(records: &[ThreadRecord], passed: usize) -> Option<&ThreadRecord> {
    let last = passed.checked_sub(1).and_then(|last| records.get(last));
    let next = records.get(passed);
    let is_switching = |last: &ThreadRecord| match last.kind {
        // ITRACE_START is written before the switch's record too.
        RecordKind::ItraceStart => {
            next.is_some_and(|n| n.kind == RecordKind::SwitchIn && n.thread == last.thread)
        }
        kind => kind == RecordKind::SwitchOut,
    };
    last.filter(|last| !is_switching(last)).or(next).or(last)
}

fn switches(data: &PerfData, sideband: &Sideband, is_cpu_wide: bool) -> Vec<(Stamp, RecordKind)> {
    let kind_of = |switch| match switch {
        Switch::In { cpu_wide } if cpu_wide == is_cpu_wide => Some(RecordKind::SwitchIn),
        Switch::Out { cpu_wide } if cpu_wide == is_cpu_wide => Some(RecordKind::SwitchOut),
        // A task's own events are gone before its last switch.
        Switch::Exit if !is_cpu_wide => Some(RecordKind::SwitchOut),
        Switch::ItraceStart => Some(RecordKind::ItraceStart),
        _ => None,
    };
    let mut found: Vec<_> =
        sideband.switches.iter().filter_map(|s| Some((s.stamp, kind_of(s.kind)?))).collect();
    if !found.iter().any(|&(_, kind)| kind == RecordKind::SwitchIn) {
        found.extend(switches_from_tracepoint(data, sideband));
        found.sort_by_key(|(stamp, _)| stamp.time);
    }
    found
}

/// Kernels before 4.3 have no switch records, and perf samples `sched_switch` instead.
fn switches_from_tracepoint(data: &PerfData, sideband: &Sideband) -> Vec<(Stamp, RecordKind)> {
    const FROM_TRACEPOINT: u64 = 1;
    if sideband.pt_info.as_ref().is_none_or(|info| info.switch_records != FROM_TRACEPOINT) {
        return Vec::new();
    }
    let pids: FxHashMap<_, _> =
        sideband.samples.iter().map(|s| (s.stamp.tid, s.stamp.pid)).collect();
    let next_of = |sample: &ptslice_perf::sample::Sample| {
        let format = data.events[usize::from(sample.event)].format.as_ref()?;
        let tid = format.field("next_pid")?.integer(data.raw_of(sample))? as u32;
        let pid = pids.get(&tid).copied().unwrap_or(tid);
        Some((Stamp { pid, tid, identity: tid, ..sample.stamp }, RecordKind::SwitchIn))
    };
    sideband.samples.iter().filter_map(next_of).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trace_that_starts_before_the_switch_record_is_in_the_coming_timeslice() {
        let record = |tid, kind, timeslice| ThreadRecord {
            time: 0,
            thread: Thread { pid: 1, tid, identity: tid },
            kind,
            timeslice,
        };
        let records = [
            record(1, RecordKind::SwitchOut, 1),
            record(2, RecordKind::ItraceStart, 4),
            record(2, RecordKind::SwitchIn, 5),
        ];
        assert_eq!(running_thread(&records, 1).unwrap().thread.tid, 2);
        assert_eq!(running_thread(&records, 2).unwrap().timeslice, 5);
    }
}
