//! The records that tell what a thread did when: samples and switches.

use ptslice_perf::bytes::Reader;
use ptslice_perf::layout::{Task, misc, record};
use ptslice_perf::perf_data::PerfData;
use ptslice_perf::record::Record;
use ptslice_perf::sample::Stamp;

/// What windows need of a sample.
#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub stamp: Stamp,
    pub event: u16,
    /// Of its record.
    pub offset: u64,
    /// Where in the record the tracepoint's fields lie.
    raw_start: u16,
    raw_length: u16,
}

impl Sample {
    /// `found` must be a SAMPLE record.
    #[inline(always)]
    pub fn read(data: &PerfData, found: &Record<'_>) -> Option<Self> {
        let sample = data.sample(found)?;
        Some(Self {
            stamp: sample.stamp,
            event: sample.event,
            offset: found.offset,
            raw_start: (sample.raw_offset - found.offset) as u16,
            raw_length: sample.raw_length,
        })
    }

    pub fn at(data: &PerfData, offset: u64) -> Option<Self> {
        let found = data.records_in(offset..offset.saturating_add(1)).next()?;
        if found.kind == record::SAMPLE { Self::read(data, &found) } else { None }
    }

    /// All of a recording, in the order of the file.
    pub fn all(data: &PerfData) -> impl Iterator<Item = Self> {
        let found = data.records().filter(|found| found.kind == record::SAMPLE);
        found.filter_map(|found| Self::read(data, &found))
    }

    /// The tracepoint's fields.
    #[inline]
    pub fn raw<'a>(&self, data: &'a PerfData) -> &'a [u8] {
        data.bytes(self.offset + u64::from(self.raw_start), self.raw_length.into())
    }
}

/// A record that tells when a thread began or ceased to run.
#[derive(Clone, Copy)]
pub(crate) struct SwitchRecord {
    pub stamp: Stamp,
    pub kind: Switch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Switch {
    In { cpu_wide: bool },
    Out { cpu_wide: bool },
    ItraceStart,
    Exit,
}

impl SwitchRecord {
    /// `None` for other records, and for damaged ones.
    pub fn read(data: &PerfData, found: &Record<'_>) -> Option<Self> {
        let (kind, task) = match found.kind {
            record::SWITCH | record::SWITCH_CPU_WIDE => {
                let cpu_wide = found.kind == record::SWITCH_CPU_WIDE;
                let is_out = found.misc & misc::SWITCH_OUT != 0;
                (if is_out { Switch::Out { cpu_wide } } else { Switch::In { cpu_wide } }, None)
            }
            record::ITRACE_START => (Switch::ItraceStart, Some(Reader(found.body).read()?)),
            record::EXIT => {
                let Task { pid, tid, .. } = Reader(found.body).read()?;
                (Switch::Exit, Some([pid, tid]))
            }
            _ => return None,
        };
        let stamp = data.stamp(found).unwrap_or_default();
        let stamp = task.map_or(stamp, |[pid, tid]| Stamp { pid, tid, identity: tid, ..stamp });
        Some(Self { stamp, kind })
    }
}
