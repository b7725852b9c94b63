//! Cuts streams into jobs at PSBs. The cuts don't depend on the number of threads, so neither does
//! any result.

use super::chunk::ChunkDecoder;
use super::event::{Batch, Event};
use super::input::Input;
use super::psb::MAX_PSB_HEADER;
use super::ranges;
use super::tnt_path::TntPathCache;
use crate::model::Engine;
use std::ops::{Range, RangeInclusive};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Job {
    pub stream: usize,
    /// Counts within the stream.
    pub number: usize,
}

pub(crate) struct Jobs<'a> {
    pub input: &'a Input<'a>,
    engine: Engine,
    /// By stream and job.
    ranges: Vec<Vec<Range<u64>>>,
    /// By stream, in a slice: where the jobs start that are not borrowed.
    own: Option<Vec<Range<u64>>>,
}

impl<'a> Jobs<'a> {
    pub fn new(input: &'a Input<'a>, engine: Engine) -> Self {
        let ranges = input.capture.streams.iter().map(ranges::whole).collect();
        Self { input, engine, ranges, own: None }
    }

    /// For one range of each stream, which holds the slice's own.
    pub fn of_slice(
        input: &'a Input<'a>,
        engine: Engine,
        reached: Vec<Range<u64>>,
        own: Vec<Range<u64>>,
    ) -> Self {
        let split = |(all, own): (Range<u64>, &Range<u64>)| {
            let parts = [all.start..own.start, own.clone(), own.end..all.end];
            parts.into_iter().flat_map(ranges::split).collect()
        };
        let ranges = reached.into_iter().zip(&own).map(split).collect();
        Self { input, engine, ranges, own: Some(own) }
    }

    /// Leaves out what lies far from each stream's times, which are in order of start. Returns the
    /// times of what is left.
    pub fn narrow_to(
        &mut self,
        times_on: impl Fn(usize) -> Vec<RangeInclusive<u64>>,
    ) -> Vec<RangeInclusive<u64>> {
        let Input { capture, config, .. } = self.input;
        let mut spanned = Vec::new();
        for ((index, stream), jobs) in capture.streams.iter().enumerate().zip(&mut self.ranges) {
            let parts = ranges::during(stream, config, &times_on(index));
            spanned.extend(parts.iter().map(|part| ranges::times_of(stream, config, part)));
            *jobs = parts.into_iter().flat_map(ranges::split).collect();
        }
        spanned
    }

    pub(super) fn count_in(&self, stream: usize) -> usize {
        self.ranges[stream].len()
    }

    /// How many bytes of its stream lie before a job. Past the last job, that is all of them.
    pub(super) fn bytes_before(&self, Job { stream, number }: Job) -> u64 {
        let length = self.input.capture.streams[stream].length;
        self.ranges[stream].get(number).map_or(length, |range| range.start)
    }

    /// A job reaches from the first PSB in its range to the next job's first.
    pub(super) fn run(&self, job: Job, paths: &mut TntPathCache, mut batch: Batch) -> Batch {
        let Job { stream, number } = job;
        let packets = &self.input.capture.streams[stream];
        let range = &self.ranges[stream][number];
        batch.events.clear();
        (batch.gaps, batch.instructions) = (Vec::new(), 0);
        batch.is_borrowed =
            self.own.as_ref().is_some_and(|own| !own[stream].contains(&range.start));
        if number > 0 && self.ranges[stream][number - 1].end != range.start {
            batch.events.push(Event::Skip);
        }
        let first = if range.start == 0 { Some(0) } else { packets.find_psb(range.clone()) };
        let Some(start) = first else { return batch };
        let end = packets.find_psb(range.end..packets.length).unwrap_or(packets.length);
        self.decode(stream, start..end, paths, batch)
    }

    /// Decodes from the stream's start or a PSB to a PSB or the stream's end.
    pub fn decode(
        &self,
        stream: usize,
        range: Range<u64>,
        paths: &mut TntPathCache,
        mut batch: Batch,
    ) -> Batch {
        let Range { start, end } = range;
        let packets = &self.input.capture.streams[stream];
        let after = |offset| packets.breaks.partition_point(|found| found.offset <= offset);
        let breaks = &packets.breaks[if start == 0 { 0 } else { after(start) }..after(end)];
        let mut joined = std::mem::take(&mut batch.joined);
        let bytes = packets.bytes(start..end + MAX_PSB_HEADER as u64, &mut joined);
        let length = (end - start) as usize;
        let batch = match self.engine {
            Engine::Own => ChunkDecoder::new(self.input, stream, paths, batch)
                .decode(bytes, start, length, breaks),
            #[cfg(feature = "libipt")]
            Engine::Libipt => super::libipt::LibiptDecoder::new(self.input, stream, paths, batch)
                .decode(bytes, start, length, breaks),
        };
        Batch { joined, ..batch }
    }
}
