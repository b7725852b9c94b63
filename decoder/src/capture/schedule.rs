//! Which thread ran when, on each stream.

use super::samples::{Sample, Samples};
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
    /// By stream, in time order. The samples have the first numbers, and the switches follow.
    record_numbers: Vec<Vec<u32>>,
    switches: Vec<ThreadRecord>,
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
        let mut coming = switches(data, sideband, is_cpu_wide).into_iter().peekable();
        let index_by = |id: fn(&Stream) -> Option<u32>| -> FxHashMap<_, _> {
            streams.iter().enumerate().filter_map(|(index, s)| Some((id(s)?, index))).collect()
        };
        let (by_cpu, by_tid) = (index_by(|stream| stream.cpu), index_by(|stream| stream.tid));
        let expected =
            (sideband.samples.len() as usize + sideband.switches.len()) / streams.len().max(1);
        let mut record_numbers: Vec<_> =
            streams.iter().map(|_| Vec::with_capacity(expected)).collect();
        let mut threads = FxHashMap::<ThreadKey, LastSeen>::default();
        let mut place = |stamp: Stamp, kind, number| {
            let LastSeen { timeslice, stream } =
                threads.entry(Thread::of(&stamp).key(stamp.cpu)).or_default();
            *timeslice += u32::from(kind == RecordKind::SwitchIn);
            // perf leaves the CPU out of the samples of some events.
            let on_cpu = stamp.cpu.map_or(*stream, |cpu| by_cpu.get(&cpu).copied());
            *stream = on_cpu.or_else(|| by_tid.get(&stamp.identity).copied());
            if let Some(stream) = *stream {
                record_numbers[stream].push(number);
            }
            ThreadRecord {
                time: stamp.time,
                thread: Thread::of(&stamp),
                kind,
                timeslice: *timeslice,
            }
        };
        let sample_count = sideband.samples.len();
        let mut sample_timeslices = Vec::with_capacity(sample_count as usize);
        let mut switches = Vec::with_capacity(coming.len());
        for (sample, number) in sideband.samples.iter().zip(0..) {
            while let Some((stamp, kind)) =
                coming.next_if(|(stamp, _)| stamp.time < sample.stamp.time)
            {
                switches.push(place(stamp, kind, sample_count + switches.len() as u32));
            }
            sample_timeslices.push(place(sample.stamp, RecordKind::Sample, number).timeslice);
        }
        for (stamp, kind) in coming {
            switches.push(place(stamp, kind, sample_count + switches.len() as u32));
        }
        Self { record_numbers, switches, sample_timeslices, is_cpu_wide }
    }

    pub fn records_of<'a>(&'a self, stream: usize, samples: &'a Samples) -> StreamRecords<'a> {
        let numbers = self.record_numbers.get(stream).map_or(&[][..], Vec::as_slice);
        StreamRecords { numbers, schedule: self, samples }
    }
}

/// The records of one stream, in time order.
#[derive(Clone, Copy)]
pub(crate) struct StreamRecords<'a> {
    numbers: &'a [u32],
    schedule: &'a Schedule,
    samples: &'a Samples,
}

impl StreamRecords<'_> {
    /// For a trace without time, among whose instructions no record can be placed.
    pub fn emptied(self) -> Self {
        Self { numbers: &[], ..self }
    }

    pub fn len(&self) -> usize {
        self.numbers.len()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<ThreadRecord> {
        Some(self.record(*self.numbers.get(index)?))
    }

    pub fn starting_at(&self, index: usize) -> impl Iterator<Item = ThreadRecord> {
        self.numbers[index..].iter().map(|&number| self.record(number))
    }

    /// How many records lie at or before a time.
    pub fn count_until(&self, time: u64) -> usize {
        self.numbers.partition_point(|&number| self.record(number).time <= time)
    }

    /// The record that names the running thread, after the first `passed` records. PT starts before
    /// the record of a switch in, so the time after a switch out belongs to the next thread.
    pub fn running_after(&self, passed: usize) -> Option<ThreadRecord> {
        let last = passed.checked_sub(1).and_then(|last| self.get(last));
        let next = self.get(passed);
        let is_switching = |last: &ThreadRecord| match last.kind {
            // ITRACE_START is written before the switch's record too.
            RecordKind::ItraceStart => next.is_some_and(|next| {
                next.kind == RecordKind::SwitchIn && next.thread == last.thread
            }),
            kind => kind == RecordKind::SwitchOut,
        };
        last.filter(|last| !is_switching(last)).or(next).or(last)
    }

    #[inline]
    fn record(&self, number: u32) -> ThreadRecord {
        if let Some(switch) = number.checked_sub(self.samples.len()) {
            return self.schedule.switches[switch as usize];
        }
        let stamp = self.samples.at(number).stamp;
        let timeslice = self.schedule.sample_timeslices[number as usize];
        ThreadRecord {
            time: stamp.time,
            thread: Thread::of(&stamp),
            kind: RecordKind::Sample,
            timeslice,
        }
    }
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
    let next_of = |sample: Sample| {
        let format = data.events[usize::from(sample.event)].format.as_ref()?;
        let tid = format.field("next_pid")?.integer(sample.raw(data))? as u32;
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
        let switches = vec![
            record(1, RecordKind::SwitchOut, 1),
            record(2, RecordKind::ItraceStart, 4),
            record(2, RecordKind::SwitchIn, 5),
        ];
        let schedule =
            Schedule { record_numbers: vec![vec![0, 1, 2]], switches, ..Schedule::default() };
        let samples = Samples::default();
        let records = schedule.records_of(0, &samples);
        assert_eq!(records.running_after(1).unwrap().thread.tid, 2);
        assert_eq!(records.running_after(2).unwrap().timeslice, 5);
    }
}
