//! All samples of a recording, in 24 bytes each. They are most of what memory grows with.

use crate::memo::Memo;
use ptslice_perf::perf_data::PerfData;
use ptslice_perf::sample::{self, Stamp};

/// What windows need of a sample.
#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub stamp: Stamp,
    pub event: u16,
    raw_offset: u64,
    raw_length: u16,
}

impl Sample {
    /// The tracepoint's fields.
    #[inline]
    pub fn raw<'a>(&self, data: &'a PerfData) -> &'a [u8] {
        data.bytes(self.raw_offset, self.raw_length.into())
    }
}

#[derive(Default)]
pub(crate) struct Samples {
    stored: Vec<Stored>,
    origins: Memo<Origin>,
}

struct Stored {
    time: u64,
    raw_offset: u64,
    /// An index into the origins.
    origin: u32,
    event: u16,
    raw_length: u16,
}

/// The part of a stamp that many samples share.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Origin {
    pid: u32,
    tid: u32,
    identity: u32,
    cpu: Option<u32>,
}

impl Origin {
    fn of(Stamp { pid, tid, identity, cpu, .. }: Stamp) -> Self {
        Self { pid, tid, identity, cpu }
    }
}

impl Samples {
    /// Growing would copy the samples, while reserved pages that stay untouched cost nothing.
    pub fn reserve_for(&mut self, file_size: usize) {
        const SMALL_RECORD: usize = 64;
        self.stored.reserve((file_size / SMALL_RECORD).min(1 << 21));
    }

    pub fn push(&mut self, sample: &sample::Sample) {
        let sample::Sample { stamp, event, raw_offset, raw_length, .. } = *sample;
        let origin = self.origins.id(Origin::of(stamp));
        self.stored.push(Stored { time: stamp.time, raw_offset, origin, event, raw_length });
    }

    /// Samples of one time stay in the order of the file. A stable sort would need a copy.
    pub fn sort_by_time(&mut self) {
        self.stored.sort_unstable_by_key(|sample| (sample.time, sample.raw_offset));
    }

    /// Lets `rename` change each stamp's thread.
    pub fn rename_threads(&mut self, rename: impl Fn(&mut Stamp)) {
        for index in 0..self.len() {
            let mut stamp = self.at(index).stamp;
            rename(&mut stamp);
            self.stored[index as usize].origin = self.origins.id(Origin::of(stamp));
        }
    }

    pub fn len(&self) -> u32 {
        self.stored.len() as u32
    }

    #[inline]
    pub fn at(&self, index: u32) -> Sample {
        let Stored { time, raw_offset, origin, event, raw_length } = self.stored[index as usize];
        let Origin { pid, tid, identity, cpu } = self.origins[origin];
        Sample { stamp: Stamp { time, pid, tid, identity, cpu }, event, raw_offset, raw_length }
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Sample> {
        (0..self.len()).map(|index| self.at(index))
    }
}
