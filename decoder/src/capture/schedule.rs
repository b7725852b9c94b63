//! Which thread ran when, on each stream.

use super::sideband::{Sideband, Switch};
use super::stream::Stream;
use ptslice_perf::pairing::ThreadKey;
use ptslice_perf::perf_data::PerfData;
use ptslice_perf::sample::Stamp;
use rustc_hash::FxHashMap;

/// A moment at which a record shows a thread on a stream.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mark {
    pub time: u64,
    pub thread: Thread,
    pub kind: MarkKind,
    /// How often the thread had been switched in, so that a turn which no trace shows is noticed.
    pub turn: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MarkKind {
    In,
    Out,
    Sample,
    Running,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Thread {
    pub pid: u32,
    pub tid: u32,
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
    pub marks: Vec<Vec<Mark>>,
    /// The turn of each sample's thread.
    pub sample_turns: Vec<u32>,
    pub is_cpu_wide: bool,
}

impl Schedule {
    pub fn new(data: &PerfData, sideband: &Sideband, streams: &[Stream]) -> Self {
        let is_cpu_wide = sideband.switches.iter().any(|s| s.1 == Switch::In { cpu_wide: true });
        let mut switches = switches(data, sideband, is_cpu_wide).into_iter().peekable();
        let index_by = |id: fn(&Stream) -> Option<u32>| -> FxHashMap<_, _> {
            streams.iter().enumerate().filter_map(|(index, s)| Some((id(s)?, index))).collect()
        };
        let (by_cpu, by_tid) = (index_by(|stream| stream.cpu), index_by(|stream| stream.tid));
        let share = (sideband.samples.len() + sideband.switches.len()) / streams.len().max(1);
        let mut marks: Vec<_> = streams.iter().map(|_| Vec::with_capacity(share)).collect();
        // By thread: its turn, and the stream that it was last seen on.
        let mut threads = FxHashMap::<ThreadKey, (u32, Option<usize>)>::default();
        let mut place = |stamp: Stamp, kind| {
            let (turn, stream) = threads.entry(Thread::of(&stamp).key(stamp.cpu)).or_default();
            *turn += u32::from(kind == MarkKind::In);
            // perf leaves the CPU out of the samples of some events.
            let on_cpu = stamp.cpu.map_or(*stream, |cpu| by_cpu.get(&cpu).copied());
            *stream = on_cpu.or_else(|| by_tid.get(&stamp.identity).copied());
            if let Some(stream) = *stream {
                marks[stream].push(Mark {
                    time: stamp.time,
                    thread: Thread::of(&stamp),
                    kind,
                    turn: *turn,
                });
            }
            *turn
        };
        let mut sample_turns = Vec::with_capacity(sideband.samples.len());
        for sample in &sideband.samples {
            while let Some((stamp, kind)) = switches.next_if(|s| s.0.time < sample.stamp.time) {
                place(stamp, kind);
            }
            sample_turns.push(place(sample.stamp, MarkKind::Sample));
        }
        switches.for_each(|(stamp, kind)| _ = place(stamp, kind));
        Self { marks, sample_turns, is_cpu_wide }
    }
}

/// The mark that names the running thread once `passed` marks lie behind. PT starts before the
/// record of a switch in, so the time after a switch out belongs to the next thread.
pub(crate) fn running(marks: &[Mark], passed: usize) -> Option<&Mark> {
    let last = passed.checked_sub(1).and_then(|last| marks.get(last));
    let next = marks.get(passed);
    let is_switching = |last: &Mark| match last.kind {
        // The trace's own start is recorded before the switch too.
        MarkKind::Running => {
            next.is_some_and(|n| n.kind == MarkKind::In && n.thread == last.thread)
        }
        kind => kind == MarkKind::Out,
    };
    last.filter(|last| !is_switching(last)).or(next).or(last)
}

fn switches(data: &PerfData, sideband: &Sideband, is_cpu_wide: bool) -> Vec<(Stamp, MarkKind)> {
    let kind_of = |switch| match switch {
        Switch::In { cpu_wide } if cpu_wide == is_cpu_wide => Some(MarkKind::In),
        Switch::Out { cpu_wide } if cpu_wide == is_cpu_wide => Some(MarkKind::Out),
        // A task's own events are gone before its last switch.
        Switch::Exit if !is_cpu_wide => Some(MarkKind::Out),
        Switch::TraceStart => Some(MarkKind::Running),
        _ => None,
    };
    let mut found: Vec<_> =
        sideband.switches.iter().filter_map(|&(stamp, s)| Some((stamp, kind_of(s)?))).collect();
    if !found.iter().any(|switch| switch.1 == MarkKind::In) {
        found.extend(switches_from_tracepoint(data, sideband));
        found.sort_by_key(|switch| switch.0.time);
    }
    found
}

/// Kernels before 4.3 have no switch records, and perf samples `sched_switch` instead.
fn switches_from_tracepoint(data: &PerfData, sideband: &Sideband) -> Vec<(Stamp, MarkKind)> {
    const FROM_TRACEPOINT: u64 = 1;
    if sideband.pt_info.as_ref().is_none_or(|info| info.0.switch_records != FROM_TRACEPOINT) {
        return Vec::new();
    }
    let pids: FxHashMap<_, _> =
        sideband.samples.iter().map(|s| (s.stamp.tid, s.stamp.pid)).collect();
    let next_of = |sample: &ptslice_perf::sample::Sample| {
        let format = data.events[usize::from(sample.event)].format.as_ref()?;
        let tid = format.field("next_pid")?.integer(data.raw_of(sample))? as u32;
        let pid = pids.get(&tid).copied().unwrap_or(tid);
        Some((Stamp { pid, tid, identity: tid, ..sample.stamp }, MarkKind::In))
    };
    sideband.samples.iter().filter_map(next_of).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trace_that_starts_before_the_switch_record_is_in_the_coming_turn() {
        let mark = |tid, kind, turn| Mark {
            time: 0,
            thread: Thread { pid: 1, tid, identity: tid },
            kind,
            turn,
        };
        let marks =
            [mark(1, MarkKind::Out, 1), mark(2, MarkKind::Running, 4), mark(2, MarkKind::In, 5)];
        assert_eq!(running(&marks, 1).unwrap().thread.tid, 2);
        assert_eq!(running(&marks, 2).unwrap().turn, 5);
    }
}
