//! Where in the file the samples and switches of each span of time lie.
//!
//! They are most of a recording's records, so they are not kept. An epoch of a few hundred is read
//! when its time has come. That keeps memory flat, and one call is found without reading the others.

use super::de_thread::Takeovers;
use super::timed::{Sample, SwitchRecord};
use ptslice_perf::layout::record;
use ptslice_perf::perf_data::PerfData;
use ptslice_perf::record::Record;
use std::ops::{Range, RangeInclusive};

/// The most records in a group, and the usual number of groups in an epoch.
const GROUP: usize = 128;
const GROUPS_IN_EPOCH: usize = 4;
/// A small file has smaller ones, so that finding one call saves as much there.
const BYTES_FOR_EACH_OF_GROUP: usize = 8192;
const MIN_EPOCHS: usize = 16;
/// How many epochs a group may reach into, on average. Each of them reads it.
const MAX_OVERLAP: usize = 2;

/// Records that follow each other in the file. perf drains one ring after another, so the times of
/// several groups overlap.
struct Group {
    offsets: Range<u64>,
    first_time: u64,
    last_time: u64,
    /// How many are samples at the entries of system calls.
    entries: u32,
}

/// Takes the samples and switches in the order of the file.
#[derive(Default)]
pub(super) struct Grouper {
    groups: Vec<Group>,
    size: usize,
    /// How many more records the last group takes.
    room: usize,
}

impl Grouper {
    pub fn new(file_size: usize) -> Self {
        Self { size: (file_size / BYTES_FOR_EACH_OF_GROUP).clamp(1, GROUP), ..Self::default() }
    }

    #[inline(always)]
    pub fn add(&mut self, found: &Record<'_>, time: u64, is_entry: bool) {
        if self.room == 0 {
            let offsets = found.offset..found.offset;
            self.groups.push(Group { offsets, first_time: time, last_time: time, entries: 0 });
            self.room = self.size;
        }
        self.room -= 1;
        if let Some(group) = self.groups.last_mut() {
            group.offsets.end = found.payload_offset();
            (group.first_time, group.last_time) =
                (group.first_time.min(time), group.last_time.max(time));
            group.entries += u32::from(is_entry);
        }
    }

    /// `is_entry` tells, by event, which samples were counted as entries.
    pub fn finish(self, is_entry: Vec<bool>) -> Epochs {
        let mut first_times: Vec<_> = self.groups.iter().map(|group| group.first_time).collect();
        first_times.sort_unstable();
        let mut epochs = Epochs { is_entry, groups: self.groups, ..Epochs::default() };
        let mut step = (first_times.len() / MIN_EPOCHS).clamp(1, GROUPS_IN_EPOCH);
        loop {
            let later = first_times.iter().step_by(step).skip(1).copied();
            epochs.starts = [0].into_iter().chain(later).collect();
            epochs.starts.dedup();
            let readings = epochs.groups.iter().map(|group| epochs.reached_by(group).count());
            if readings.sum::<usize>() <= MAX_OVERLAP * epochs.groups.len() {
                break;
            }
            step *= 2;
        }
        epochs.list_members();
        epochs
    }
}

/// It has none unless it was made from a file.
#[derive(Default)]
pub(crate) struct Epochs {
    groups: Vec<Group>,
    /// By epoch: its first time, which is 0 for the first.
    starts: Vec<u64>,
    members: Vec<Members>,
    /// By event.
    pub is_entry: Vec<bool>,
    pub(super) takeovers: Takeovers,
}

#[derive(Clone, Default)]
struct Members {
    /// The groups that reach into the epoch, in the order of the file.
    groups: Vec<u32>,
    /// How many entries the groups hold that end before the epoch, and those that start before it.
    entries_ended: u64,
    entries_begun: u64,
}

/// The records of one epoch, in time order. Those of one time stay in the order of the file.
#[derive(Clone, Default)]
pub(crate) struct Epoch {
    pub samples: Vec<Sample>,
    pub switches: Vec<SwitchRecord>,
    /// How many entries of system calls all earlier epochs have.
    pub entries_before: u64,
    /// How many records were read into it, this time and before.
    records_read: usize,
}

impl Epochs {
    fn list_members(&mut self) {
        let mut members = vec![Members::default(); self.starts.len() + 1];
        for (group, index) in self.groups.iter().zip(0..) {
            let reached = self.reached_by(group);
            members[reached.start() + 1].entries_begun += u64::from(group.entries);
            members[reached.end() + 1].entries_ended += u64::from(group.entries);
            members[reached].iter_mut().for_each(|epoch| epoch.groups.push(index));
        }
        members.pop();
        for epoch in 1..members.len() {
            members[epoch].entries_begun += members[epoch - 1].entries_begun;
            members[epoch].entries_ended += members[epoch - 1].entries_ended;
        }
        self.members = members;
    }

    fn reached_by(&self, group: &Group) -> RangeInclusive<usize> {
        self.at(group.first_time)..=self.at(group.last_time)
    }

    pub fn len(&self) -> usize {
        self.starts.len()
    }

    pub fn start_of(&self, epoch: usize) -> Option<u64> {
        self.starts.get(epoch).copied()
    }

    /// The epoch that a time lies in.
    pub fn at(&self, time: u64) -> usize {
        self.starts.partition_point(|&start| start <= time).saturating_sub(1)
    }

    /// An epoch before which lie at most so many entries of system calls, and not far fewer.
    pub fn after_entries(&self, count: u64) -> usize {
        self.members.partition_point(|epoch| epoch.entries_begun <= count).saturating_sub(1)
    }

    pub fn read(&self, data: &PerfData, number: usize, epoch: &mut Epoch) {
        let (start, end) = (self.starts[number], self.start_of(number + 1));
        let is_inside = |time: u64| start <= time && end.is_none_or(|end| time < end);
        let Epoch { samples, switches, entries_before, records_read } = epoch;
        samples.clear();
        switches.clear();
        *entries_before = self.members[number].entries_ended;
        for &group in &self.members[number].groups {
            for found in data.records_in(self.groups[group as usize].offsets.clone()) {
                *records_read += 1;
                data.file.release_pages_at(*records_read);
                if found.kind != record::SAMPLE {
                    switches.extend(
                        SwitchRecord::read(data, &found).filter(|one| is_inside(one.stamp.time)),
                    );
                } else if let Some(sample) = Sample::read(data, &found) {
                    if is_inside(sample.stamp.time) {
                        samples.push(sample);
                    } else if sample.stamp.time < start {
                        *entries_before += u64::from(self.is_entry[usize::from(sample.event)]);
                    }
                }
            }
        }
        samples.sort_by_key(|sample| sample.stamp.time);
        switches.sort_by_key(|switch| switch.stamp.time);
        if !self.takeovers.is_empty() {
            samples.iter_mut().for_each(|sample| self.takeovers.rename(&mut sample.stamp));
            switches.iter_mut().for_each(|switch| self.takeovers.rename(&mut switch.stamp));
        }
    }

    /// All switches, in time order.
    pub fn switches(&self, data: &PerfData) -> impl Iterator<Item = SwitchRecord> {
        let mut epoch = Epoch::default();
        (0..self.len()).flat_map(move |number| {
            self.read(data, number, &mut epoch);
            std::mem::take(&mut epoch.switches)
        })
    }
}
