//! Finding a place of the trace in the log of values, and reading on from there.

use super::chunks::{Chunk, Chunks};
use super::missing::Missing;
use super::records::{Record, State};
use crate::model::Position;
use crate::trace::Trace;
use ptslice_clock::tsc::TscConversion;
use ptslice_perf::bytes::Reader;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

/// Windows are read in order of time, so this many inflated chunks serve several CPUs.
const CACHED_CHUNKS: usize = 8;

pub struct Log {
    chunks: Chunks,
    clock: TscConversion,
    /// The last one is the newest.
    cache: Mutex<VecDeque<Arc<Inflated>>>,
}

struct Inflated {
    cpu: u32,
    /// Among the chunks of that CPU.
    index: usize,
    records: Vec<u8>,
    anchors: Vec<Anchor>,
}

struct Anchor {
    ns: u64,
    offset: usize,
}

/// A place between two records of one CPU.
#[derive(Clone)]
pub struct Cursor<'a> {
    log: &'a Log,
    chunk: Arc<Inflated>,
    offset: usize,
    state: State,
}

impl Log {
    /// `None` if the trace was recorded without values.
    pub fn of(trace: &Trace) -> Result<Option<Self>, Missing> {
        let Some(file) = &trace.files.values.log else { return Ok(None) };
        let chunks = Chunks::read(file)?;
        let clock = trace.capture.config.as_ref().and_then(|config| config.clock);
        let clock = clock.ok_or_else(|| {
            let cause = "the trace has no times, so its values can't be joined to it";
            Missing::Cut(format!("{cause}; let the guest's kernel trust its TSC"))
        })?;
        Ok(Some(Self { chunks, clock, cache: Mutex::default() }))
    }

    /// Why the log ends before the recording does, if it does.
    pub fn early_end(&self) -> Option<&Missing> {
        self.chunks.early_end.as_ref()
    }

    /// The place just after the last instruction before `position`.
    pub fn seek(&self, position: Position) -> Result<Cursor<'_>, Missing> {
        let Position { cpu, anchor_ns, instructions } = position;
        let starts_earlier =
            |chunk: &Chunk| chunk.since == 0 || self.clock.perf_time(chunk.since) < anchor_ns;
        let index = self.chunks_of(cpu).partition_point(starts_earlier).saturating_sub(1);
        let chunk = self.inflate(cpu, index)?;
        let found = chunk.anchors.binary_search_by_key(&anchor_ns, |anchor| anchor.ns);
        let offset = match found {
            Ok(found) => chunk.anchors[found].offset,
            Err(_) if index + 1 == self.chunks_of(cpu).len() => return Err(self.past_the_end()),
            Err(_) => return Err(not_found()),
        };
        let mut cursor = Cursor { log: self, chunk, offset, state: State::default() };
        while cursor.read()? != Record::Between {}
        for _ in 0..instructions {
            while !matches!(cursor.read()?, Record::Instruction { is_retired: true, .. }) {}
        }
        Ok(cursor)
    }

    fn chunks_of(&self, cpu: u32) -> &[Chunk] {
        self.chunks.by_cpu.get(&cpu).map_or(&[], Vec::as_slice)
    }

    fn past_the_end(&self) -> Missing {
        self.early_end().cloned().unwrap_or_else(not_found)
    }

    fn inflate(&self, cpu: u32, index: usize) -> Result<Arc<Inflated>, Missing> {
        let mut cache = self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = cache.iter().find(|known| (known.cpu, known.index) == (cpu, index)) {
            return Ok(known.clone());
        }
        let chunk = self.chunks_of(cpu).get(index).ok_or_else(|| self.past_the_end())?;
        let records = chunk.inflate()?;
        let anchors = self.anchors_in(&records).ok_or_else(broken_record)?;
        let inflated = Arc::new(Inflated { cpu, index, records, anchors });
        if cache.len() == CACHED_CHUNKS {
            cache.pop_front();
        }
        cache.push_back(inflated.clone());
        Ok(inflated)
    }

    fn anchors_in(&self, records: &[u8]) -> Option<Vec<Anchor>> {
        let (mut rest, mut state, mut anchors) = (Reader(records), State::default(), Vec::new());
        while !rest.0.is_empty() {
            let offset = records.len() - rest.0.len();
            if let Record::Anchor { tsc } = state.read(&mut rest)? {
                anchors.push(Anchor { ns: self.clock.perf_time(tsc), offset });
            }
        }
        Some(anchors)
    }
}

impl Cursor<'_> {
    pub fn cpu(&self) -> u32 {
        self.chunk.cpu
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    #[inline]
    pub fn read(&mut self) -> Result<Record<'_>, Missing> {
        while self.offset == self.chunk.records.len() {
            (self.chunk, self.offset) = (self.log.inflate(self.cpu(), self.chunk.index + 1)?, 0);
        }
        let mut rest = Reader(&self.chunk.records[self.offset..]);
        let record = self.state.read(&mut rest).ok_or_else(broken_record)?;
        self.offset = self.chunk.records.len() - rest.0.len();
        Ok(record)
    }
}

fn broken_record() -> Missing {
    Missing::damaged("has a broken record")
}

fn not_found() -> Missing {
    Missing::damaged("lacks a part of this trace")
}
