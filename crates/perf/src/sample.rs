//! Samples, and the stamp that says when, where and in which thread any kernel record was made.

use crate::bytes::Reader;
use crate::layout::{attr_flag, read_format, record, sample};
use crate::perf_data::PerfData;
use crate::record::Record;

#[derive(Clone, Copy, Debug, Default)]
pub struct Stamp {
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    /// The id that the thread had before an exec gave it another.
    pub identity: u32,
    pub cpu: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub stamp: Stamp,
    pub event: u16,
    pub misc: u16,
    pub ip: u64,
    pub period: u64,
    pub raw_offset: u64,
    pub raw_length: u16,
    /// The call chain lies just before the raw data and its length.
    frames: u16,
}

impl PerfData {
    pub fn raw_of(&self, sample: &Sample) -> &[u8] {
        self.bytes(sample.raw_offset, sample.raw_length.into())
    }

    pub fn call_chain_of(&self, found: &Sample) -> &[u8] {
        let has_raw = self.events[usize::from(found.event)].attr.sample_type & sample::RAW != 0;
        let length = 8 * u64::from(found.frames);
        self.bytes(found.raw_offset - 4 * u64::from(has_raw) - length, length)
    }

    pub fn sample(&self, found: &Record<'_>) -> Option<Sample> {
        let event = self.event_of(found)?;
        let attr = &self.events[usize::from(event)].attr;
        let mut fields = Fields { reader: Reader(found.body), present: attr.sample_type };
        fields.word(sample::IDENTIFIER)?;
        let (ip, task, time) =
            (fields.word(sample::IP)?, fields.task()?, fields.word(sample::TIME)?);
        for unused in [sample::ADDR, sample::ID, sample::STREAM_ID] {
            fields.word(unused)?;
        }
        let stamp =
            Stamp { time, pid: task[0], tid: task[1], identity: task[1], cpu: fields.cpu()? };
        let period = fields.word(sample::PERIOD)?;
        let period = if fields.has(sample::PERIOD) { period } else { attr.sample_period };
        if fields.has(sample::READ) {
            skip_counters(&mut fields.reader, attr.read_format)?;
        }
        let frames = fields.word(sample::CALLCHAIN)?;
        fields.reader.take(frames.checked_mul(8)?)?;
        let raw_length = if fields.has(sample::RAW) { fields.reader.read::<u32>()? } else { 0 };
        let raw_offset = found.payload_offset() - fields.reader.0.len() as u64;
        let raw_length = fields.reader.take(raw_length.into())?.len() as u16;
        Some(Sample {
            stamp,
            event,
            misc: found.misc,
            ip,
            period,
            raw_offset,
            raw_length,
            frames: frames as u16,
        })
    }

    /// The trailer of a kernel record that is no sample.
    pub fn stamp(&self, found: &Record<'_>) -> Option<Stamp> {
        const TRAILER: u64 = sample::TID
            | sample::TIME
            | sample::ID
            | sample::STREAM_ID
            | sample::CPU
            | sample::IDENTIFIER;
        let attr = &self.events[usize::from(self.event_of(found)?)].attr;
        if attr.flags & attr_flag::SAMPLE_ID_ALL == 0 || found.kind >= record::HEADER_ATTR {
            return None;
        }
        let start = found.body.len().checked_sub(8 * words(attr.sample_type & TRAILER))?;
        let mut fields = Fields { reader: Reader(&found.body[start..]), present: attr.sample_type };
        let ([pid, tid], time) = (fields.task()?, fields.word(sample::TIME)?);
        fields.word(sample::ID)?;
        fields.word(sample::STREAM_ID)?;
        Some(Stamp { time, pid, tid, identity: tid, cpu: fields.cpu()? })
    }

    /// All events keep their id in the same place, so the first one's layout finds it.
    fn event_of(&self, found: &Record<'_>) -> Option<u16> {
        let present = self.events.first()?.attr.sample_type;
        if self.events.len() == 1 || present & (sample::IDENTIFIER | sample::ID) == 0 {
            return Some(0);
        }
        let between = if present & sample::IDENTIFIER != 0 { 0 } else { present };
        let start = if found.kind == record::SAMPLE {
            8 * words(between & (sample::IP | sample::TID | sample::TIME | sample::ADDR))
        } else {
            found
                .body
                .len()
                .checked_sub(8 + 8 * words(between & (sample::STREAM_ID | sample::CPU)))?
        };
        match Reader(found.body.get(start..)?).read::<u64>()? {
            // The recorder made this record up.
            0 => Some(0),
            id => self.event_of_id.get(&id).copied(),
        }
    }
}

fn words(bits: u64) -> usize {
    bits.count_ones() as usize
}

fn skip_counters(reader: &mut Reader<'_>, format: u64) -> Option<()> {
    let count = if format & read_format::GROUP != 0 { reader.read::<u64>()? } else { 1 };
    let times = words(format & (read_format::TIME_ENABLED | read_format::TIME_RUNNING)) as u64;
    let each = 1 + words(format & (read_format::ID | read_format::LOST)) as u64;
    reader.take(count.checked_mul(8 * each)?.checked_add(8 * times)?).map(drop)
}

/// Reads the fields that an event asked for; the others read as zero.
struct Fields<'a> {
    reader: Reader<'a>,
    present: u64,
}

impl Fields<'_> {
    fn has(&self, field: u64) -> bool {
        self.present & field != 0
    }

    fn word(&mut self, field: u64) -> Option<u64> {
        if self.has(field) { self.reader.read() } else { Some(0) }
    }

    fn task(&mut self) -> Option<[u32; 2]> {
        self.word(sample::TID).map(|both| [both as u32, (both >> 32) as u32])
    }

    fn cpu(&mut self) -> Option<Option<u32>> {
        let cpu = self.word(sample::CPU)? as u32;
        Some(Some(cpu).filter(|&cpu| self.has(sample::CPU) && cpu != u32::MAX))
    }
}
