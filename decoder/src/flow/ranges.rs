//! Cuts a stream into the ranges of bytes that jobs decode.

use super::errata::Errata;
use super::psb::{MAX_PSB_HEADER, PsbHeader};
use super::time::TimeTracker;
use crate::capture::pt_config::PtConfig;
use crate::capture::stream::Stream;
use std::ops::{Range, RangeInclusive};

/// One thread may run both stages, whose tables evict each other from the CPU's cache. Jobs are large
/// so that this is rare.
const JOB_SIZE: u64 = 128 << 10;

/// All of a stream. Even an empty one gets a range, since it may have a gap.
pub(super) fn whole(stream: &Stream) -> Vec<Range<u64>> {
    split(0..stream.length.max(1)).collect()
}

/// The periods between PSBs that hold any of these times, which are in order of start. A part
/// ends just after the start of its last period.
pub(super) fn during(
    stream: &Stream,
    config: &PtConfig,
    times: &[RangeInclusive<u64>],
) -> Vec<Range<u64>> {
    let (mut parts, mut start) = (Vec::<Range<u64>>::new(), 0);
    for time in times {
        // A PSB without a time makes the part longer, never shorter.
        start = last_psb(stream, config, start, |at| at.is_some_and(|at| at <= *time.start()));
        let end = last_psb(stream, config, start, |at| at.is_none_or(|at| at <= *time.end())) + 1;
        match parts.last_mut() {
            Some(last) if start <= last.end => last.end = last.end.max(end),
            _ => parts.push(start..end),
        }
    }
    parts
}

/// The end of a part that goes on at `start`, and reaches to the period that holds a time.
pub(crate) fn until(stream: &Stream, config: &PtConfig, start: u64, time: u64) -> u64 {
    let is_early = |at: Option<u64>| at.is_none_or(|at| at <= time);
    last_psb(stream, config, start.saturating_sub(1), is_early) + 1
}

/// Where the decoding of a part begins, and the time from which it then misses nothing.
pub(crate) struct LeadIn {
    pub offset: u64,
    pub time: u64,
}

/// A part that follows one from [`until`] begins with that one's last period, unless the period
/// began before `earliest`, as on an idle CPU.
pub(crate) fn lead_in(
    stream: &Stream,
    config: &PtConfig,
    part: &Range<u64>,
    earliest: u64,
) -> LeadIn {
    let Some(offset) = part.start.checked_sub(1) else { return LeadIn { offset: 0, time: 0 } };
    if let Some(time) = time_at(stream, config, offset).filter(|&time| time >= earliest) {
        return LeadIn { offset, time };
    }
    let next = stream.find_psb(part.start..stream.length);
    let time = next.and_then(|psb| time_at(stream, config, psb));
    LeadIn { offset: part.start, time: time.unwrap_or(u64::MAX) }
}

/// The times that a part's periods may span.
pub(super) fn times_of(
    stream: &Stream,
    config: &PtConfig,
    part: &Range<u64>,
) -> RangeInclusive<u64> {
    let next = stream.find_psb(part.end..stream.length);
    let end = next.and_then(|psb| time_at(stream, config, psb));
    time_at(stream, config, part.start).unwrap_or(0)..=end.unwrap_or(u64::MAX)
}

/// The time in the PSB at an offset, if one lies there.
fn time_at(stream: &Stream, config: &PtConfig, psb: u64) -> Option<u64> {
    let (bytes, errata) = (psb..psb + MAX_PSB_HEADER as u64, Errata::of(config.cpu));
    let header = PsbHeader::read(stream.bytes(bytes, &mut Vec::new()), errata);
    config.perf_time(header.tsc(TimeTracker::new(config, stream.reference_tsc))?)
}

pub(super) fn split(part: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    part.clone().step_by(JOB_SIZE as usize).map(move |start| start..part.end.min(start + JOB_SIZE))
}

/// The last PSB whose time is early enough, or else `from`, where the search starts.
fn last_psb(
    stream: &Stream,
    config: &PtConfig,
    from: u64,
    is_early: impl Fn(Option<u64>) -> bool,
) -> u64 {
    let is_early = |&psb: &u64| is_early(time_at(stream, config, psb));
    // A call mostly ends in the period in which it began.
    let next = stream.find_psb(from + 1..stream.length).filter(is_early);
    let (mut last, mut end) = next.map_or((from, from), |psb| (psb, stream.length));
    while last + 1 < end {
        let middle = (last + 1).midpoint(end);
        match stream.find_psb(middle..end).filter(is_early) {
            Some(psb) => last = psb,
            None => end = middle,
        }
    }
    last
}
