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

    #[inline(always)]
    pub fn sample(&self, found: &Record<'_>) -> Option<Sample> {
        let event = self.event_of(found)?;
        let (attr, layout) =
            (&self.events[usize::from(event)].attr, &self.layouts[usize::from(event)]);
        let has = |field| attr.sample_type & field != 0;
        let mut rest = Reader(found.body);
        let fixed = layout.sample.take_from(&mut rest)?;
        if has(sample::READ) {
            skip_counters(&mut rest, attr.read_format)?;
        }
        let frames = if has(sample::CALLCHAIN) { rest.read::<u64>()? } else { 0 };
        rest.take(frames.checked_mul(8)?)?;
        let raw_length = if has(sample::RAW) { rest.read::<u32>()? } else { 0 };
        let raw_offset = found.payload_offset() - rest.0.len() as u64;
        Some(Sample {
            stamp: layout.sample.stamp(fixed),
            event,
            misc: found.misc,
            ip: word(fixed, layout.ip).unwrap_or(0),
            period: word(fixed, layout.period).unwrap_or(attr.sample_period),
            raw_offset,
            raw_length: rest.take(raw_length.into())?.len() as u16,
            frames: frames as u16,
        })
    }

    /// The trailer of a kernel record that is no sample.
    pub fn stamp(&self, found: &Record<'_>) -> Option<Stamp> {
        let event = usize::from(self.event_of(found)?);
        if self.events[event].attr.flags & attr_flag::SAMPLE_ID_ALL == 0
            || found.kind >= record::HEADER_ATTR
        {
            return None;
        }
        let trailer = &self.layouts[event].trailer;
        Some(trailer.stamp(trailer.at_end_of(found.body)?))
    }

    /// All events keep their id in the same place, so the first one's layout finds it.
    #[inline(always)]
    fn event_of(&self, found: &Record<'_>) -> Option<u16> {
        let layout = self.layouts.first()?;
        if self.layouts.len() == 1 || layout.sample.id == ABSENT {
            return Some(0);
        }
        let start = if found.kind == record::SAMPLE {
            8 * usize::from(layout.sample.id)
        } else {
            found
                .body
                .len()
                .checked_sub(8 * usize::from(layout.trailer.words - layout.trailer.id))?
        };
        match Reader(found.body.get(start..)?).read::<u64>()? {
            // The recorder made this record up.
            0 => Some(0),
            id => self.event_of_id.get(id),
        }
    }
}

/// The place of a field that an event didn't ask for. No record's fixed part is so long.
const ABSENT: u8 = u8::MAX;

/// Where an event's fields lie, in words. A recording has millions of samples, so this is worked out once.
pub(crate) struct Layout {
    sample: Fixed,
    trailer: Fixed,
    ip: u8,
    period: u8,
}

/// The fields of one word each, which start a sample and end the other records.
struct Fixed {
    words: u8,
    id: u8,
    task: u8,
    time: u8,
    cpu: u8,
}

impl Layout {
    pub fn of(present: u64) -> Self {
        use sample::{ADDR, CPU, ID, IDENTIFIER, IP, PERIOD, STREAM_ID, TID, TIME};
        let order = [IDENTIFIER, IP, TID, TIME, ADDR, ID, STREAM_ID, CPU, PERIOD];
        Self {
            sample: Fixed::of(present, &order),
            trailer: Fixed::of(present, &[TID, TIME, ID, STREAM_ID, CPU, IDENTIFIER]),
            ip: place_of(IP, present, &order),
            period: place_of(PERIOD, present, &order),
        }
    }
}

fn place_of(field: u64, present: u64, order: &[u64]) -> u8 {
    let mut fields = order.iter().filter(|&each| present & each != 0);
    fields.position(|&each| each == field).map_or(ABSENT, |place| place as u8)
}

impl Fixed {
    fn of(present: u64, order: &[u64]) -> Self {
        let id = if present & sample::IDENTIFIER != 0 { sample::IDENTIFIER } else { sample::ID };
        let [id, task, time, cpu] = [id, sample::TID, sample::TIME, sample::CPU]
            .map(|field| place_of(field, present, order));
        Self { words: words(present & order.iter().sum::<u64>()) as u8, id, task, time, cpu }
    }

    #[inline(always)]
    fn take_from<'a>(&self, reader: &mut Reader<'a>) -> Option<&'a [[u8; 8]]> {
        Some(reader.take(8 * u64::from(self.words))?.as_chunks().0)
    }

    fn at_end_of<'a>(&self, body: &'a [u8]) -> Option<&'a [[u8; 8]]> {
        Some(body[body.len().checked_sub(8 * usize::from(self.words))?..].as_chunks().0)
    }

    #[inline(always)]
    fn stamp(&self, words: &[[u8; 8]]) -> Stamp {
        let task = word(words, self.task).unwrap_or(0);
        let (pid, tid) = (task as u32, (task >> 32) as u32);
        let cpu = word(words, self.cpu).map(|cpu| cpu as u32).filter(|&cpu| cpu != u32::MAX);
        Stamp { time: word(words, self.time).unwrap_or(0), pid, tid, identity: tid, cpu }
    }
}

#[inline(always)]
fn word(words: &[[u8; 8]], place: u8) -> Option<u64> {
    words.get(usize::from(place)).copied().map(u64::from_le_bytes)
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
