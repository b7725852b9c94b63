//! Which thread ran when, on each stream.

use super::Capture;
use super::epochs::Epoch;
use super::timed::{Sample, Switch, SwitchRecord};
use ptslice_perf::pairing::ThreadKey;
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

/// A sample or a switch, with what the schedule makes of it.
pub(crate) struct Scheduled<'a> {
    pub record: ThreadRecord,
    pub key: ThreadKey,
    /// The stream on which it shows the running thread, if it does.
    pub stream: Option<usize>,
    pub source: Source<'a>,
}

#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    Sample(&'a Sample),
    Exit,
    Switch,
}

/// Follows the threads through epochs, which it must be given in order.
#[derive(Clone)]
pub(crate) struct Schedule<'a> {
    capture: &'a Capture,
    stream_of_cpu: FxHashMap<u32, usize>,
    stream_of_thread: FxHashMap<u32, usize>,
    threads: FxHashMap<ThreadKey, LastSeen>,
}

#[derive(Clone, Default)]
struct LastSeen {
    timeslice: u32,
    cpu: Option<u32>,
    stream: Option<usize>,
}

impl<'a> Schedule<'a> {
    pub fn new(capture: &'a Capture) -> Self {
        let streams = || capture.streams.iter().zip(0..);
        Self {
            capture,
            stream_of_cpu: streams()
                .filter_map(|(stream, index)| Some((stream.cpu?, index)))
                .collect(),
            stream_of_thread: streams()
                .filter_map(|(stream, index)| Some((stream.tid?, index)))
                .collect(),
            threads: FxHashMap::default(),
        }
    }

    /// The records of each stream that tell of its thread, for those who need any time at any moment.
    pub fn whole(capture: &'a Capture) -> Vec<Vec<ThreadRecord>> {
        let (mut schedule, mut epoch) = (Self::new(capture), Epoch::default());
        let mut by_stream = vec![Vec::new(); capture.streams.len()];
        for number in 0..capture.epochs.len() {
            capture.epochs.read(&capture.data, number, &mut epoch);
            schedule.pass(&epoch, |scheduled| {
                if let Some(stream) = scheduled.stream {
                    keep_if_news(&mut by_stream[stream], scheduled.record);
                }
            });
        }
        by_stream
    }

    /// Gives `each` the records in time order; of one time, the samples first.
    #[inline]
    pub fn pass(&mut self, epoch: &Epoch, mut each: impl FnMut(&Scheduled<'_>)) {
        let mut switches = epoch.switches.iter().peekable();
        let mut from_tracepoint = None;
        for sample in epoch.samples.iter().map(Some).chain([None]) {
            let is_earlier = |switch: &&SwitchRecord| {
                sample.is_none_or(|next| switch.stamp.time < next.stamp.time)
            };
            while let Some(switch) =
                from_tracepoint.take().or_else(|| switches.next_if(is_earlier).copied())
            {
                self.place_switch(&switch).iter().for_each(&mut each);
            }
            if let Some(sample) = sample {
                each(&self.place(&sample.stamp, RecordKind::Sample, Source::Sample(sample)));
                from_tracepoint = self.switch_in(sample);
            }
        }
    }

    fn place_switch(
        &mut self,
        SwitchRecord { stamp, kind }: &SwitchRecord,
    ) -> Option<Scheduled<'static>> {
        let is_cpu_wide = self.capture.sideband.switching.is_cpu_wide;
        let (kind, source) = match *kind {
            Switch::In { cpu_wide } if cpu_wide == is_cpu_wide => {
                (RecordKind::SwitchIn, Source::Switch)
            }
            Switch::Out { cpu_wide } if cpu_wide == is_cpu_wide => {
                (RecordKind::SwitchOut, Source::Switch)
            }
            Switch::In { .. } | Switch::Out { .. } => return None,
            Switch::ItraceStart => (RecordKind::ItraceStart, Source::Switch),
            Switch::Exit => (RecordKind::SwitchOut, Source::Exit),
        };
        let mut scheduled = self.place(stamp, kind, source);
        // A task's own events are gone before its last switch, but those of a CPU are not.
        if is_cpu_wide && matches!(source, Source::Exit) {
            scheduled.stream = None;
        }
        Some(scheduled)
    }

    #[inline(always)]
    fn place<'s>(&mut self, stamp: &Stamp, kind: RecordKind, source: Source<'s>) -> Scheduled<'s> {
        let thread = Thread::of(stamp);
        let key = thread.key(stamp.cpu);
        let seen = match self.threads.get_mut(&key) {
            Some(seen) => seen,
            None => self.threads.entry(key).or_default(),
        };
        seen.timeslice += u32::from(kind == RecordKind::SwitchIn);
        // perf leaves the CPU out of the samples of some events.
        if let Some(cpu) = stamp.cpu.filter(|_| stamp.cpu != seen.cpu) {
            (seen.cpu, seen.stream) = (Some(cpu), self.stream_of_cpu.get(&cpu).copied());
        }
        let stream = seen.stream.or_else(|| self.stream_of_thread.get(&stamp.identity).copied());
        let record = ThreadRecord { time: stamp.time, thread, kind, timeslice: seen.timeslice };
        Scheduled { record, key, stream, source }
    }

    /// Kernels before 4.3 have no switch records, and perf samples `sched_switch` instead.
    #[inline]
    fn switch_in(&self, sample: &Sample) -> Option<SwitchRecord> {
        let Capture { data, sideband, .. } = self.capture;
        let pids = sideband.switching.pids_for_tracepoint.as_ref()?;
        let format = data.events[usize::from(sample.event)].format.as_ref()?;
        let tid = format.field("next_pid")?.integer(sample.raw(data))? as u32;
        let stamp = Stamp {
            pid: pids.get(&tid).copied().unwrap_or(tid),
            tid,
            identity: tid,
            ..sample.stamp
        };
        Some(SwitchRecord { stamp, kind: Switch::In { cpu_wide: false } })
    }
}

/// Most records are samples of the thread that is known to run, and keeping those would take memory for each call.
fn keep_if_news(records: &mut Vec<ThreadRecord>, record: ThreadRecord) {
    let is_known = |last: &ThreadRecord| {
        matches!(last.kind, RecordKind::SwitchIn | RecordKind::Sample)
            && last.thread == record.thread
    };
    if record.kind != RecordKind::Sample || !records.last().is_some_and(is_known) {
        records.push(record);
    }
}

/// The record that names the running thread, of the last one and the next. PT starts before the
/// record of a switch in, so the time after a switch out belongs to the next thread.
#[inline]
pub(crate) fn running_between(
    last: Option<ThreadRecord>,
    next: impl FnOnce() -> Option<ThreadRecord>,
) -> Option<ThreadRecord> {
    let Some(last) = last else { return next() };
    let coming = match last.kind {
        RecordKind::SwitchOut => next(),
        // ITRACE_START is written before the switch's record too.
        RecordKind::ItraceStart => {
            next().filter(|next| next.kind == RecordKind::SwitchIn && next.thread == last.thread)
        }
        RecordKind::SwitchIn | RecordKind::Sample => None,
    };
    coming.or(Some(last))
}

/// The same at a time, among all the records of a stream. With it comes the next record.
pub(crate) fn running_at(
    records: &[ThreadRecord],
    time: u64,
) -> (Option<ThreadRecord>, Option<ThreadRecord>) {
    let (passed, coming) = records.split_at(records.partition_point(|record| record.time <= time));
    let next = coming.first().copied();
    (running_between(passed.last().copied(), || next), next)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trace_that_starts_before_the_switch_record_is_in_the_coming_timeslice() {
        let record = |time, tid, kind, timeslice| ThreadRecord {
            time,
            thread: Thread { pid: 1, tid, identity: tid },
            kind,
            timeslice,
        };
        let records = [
            record(10, 1, RecordKind::SwitchOut, 1),
            record(20, 2, RecordKind::ItraceStart, 4),
            record(30, 2, RecordKind::SwitchIn, 5),
        ];
        assert_eq!(running_at(&records, 15).0.unwrap().thread.tid, 2);
        assert_eq!(running_at(&records, 25).0.unwrap().timeslice, 5);
    }

    #[test]
    fn the_records_that_are_kept_name_the_same_threads_as_all() {
        use RecordKind::*;
        let mut random = fastrand::Rng::with_seed(1);
        let (mut all, mut kept) = (Vec::new(), Vec::new());
        for time in 0..2000 {
            let kind = random.choice([Sample, Sample, Sample, SwitchIn, SwitchOut, ItraceStart]);
            let tid = random.choice([1, 1, 1, 2]).unwrap();
            let thread = Thread { pid: 1, tid, identity: tid };
            all.push(ThreadRecord { time, thread, kind: kind.unwrap(), timeslice: 0 });
            keep_if_news(&mut kept, all[time as usize]);
        }
        let threads = |records: &[ThreadRecord]| {
            (0..2000).map(|time| running_at(records, time).0.unwrap().thread).collect::<Vec<_>>()
        };
        assert!(threads(&kept) == threads(&all) && kept.len() < 1800);
    }
}
