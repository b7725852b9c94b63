//! From the files of a recording to its streams of packets and the facts beside them.

pub mod files;
mod identity;
pub mod schedule;
pub mod settings;
pub mod sideband;
pub mod stream;

use crate::{Cause, Error};
use ptslice_perf::bytes::Bytes;
use ptslice_perf::notes::{self, ClockSample, Note, Setup};
use ptslice_perf::perf_data::PerfData;
use ptslice_perf::record::EventInfo;
use ptslice_perf::sample::Stamp;
use schedule::Schedule;
use settings::Settings;
use sideband::Sideband;
use stream::Stream;

/// The most CPUs that Linux supports.
const MAX_STREAMS: usize = 8192;

#[derive(Default)]
pub(crate) struct Capture {
    pub data: PerfData,
    pub sideband: Sideband,
    /// `None` if Intel PT was not recorded.
    pub settings: Option<Settings>,
    /// In CPU order.
    pub streams: Vec<Stream>,
    pub schedule: Schedule,
    pub setup: Setup,
    pub clock_samples: Vec<ClockSample>,
    pub warnings: Vec<String>,
}

impl Capture {
    pub fn parse(data: Bytes, notes: &[u8]) -> Result<Self, Error> {
        let mut capture = Self { data: PerfData::parse(data)?, ..Self::default() };
        if capture.data.features.is_split {
            let advice = "record without --threads";
            return Err(Error::Foreign(format!("perf split this recording by thread; {advice}")));
        }
        capture.read_notes(notes)?;
        capture.sideband = Sideband::gather(&capture.data);
        identity::follow_execs(&mut capture.sideband);
        if capture.sideband.drains.len() > MAX_STREAMS {
            return Err(Error::TooLarge(format!(
                "the recording has over {MAX_STREAMS} streams; record by CPU, without --per-thread"
            )));
        }
        capture.settings = capture.read_settings();
        capture.join_streams();
        capture.schedule = Schedule::new(&capture.data, &capture.sideband, &capture.streams);
        capture.warn_of_losses();
        Ok(capture)
    }

    pub fn raw(packets: Bytes, cpu: Option<(u32, u32)>) -> Self {
        Self {
            settings: Some(Settings::raw(cpu)),
            streams: vec![Stream::whole(packets)],
            schedule: Schedule { marks: vec![Vec::new()], ..Schedule::default() },
            ..Self::default()
        }
    }

    fn read_notes(&mut self, notes: &[u8]) -> Result<(), Error> {
        // The last line of a killed recorder may be cut.
        let lines = notes.split(|&byte| byte == b'\n');
        for note in lines.filter_map(|line| serde_json::from_slice(line).ok()) {
            match note {
                Note::Setup(setup) if setup.version > notes::VERSION => {
                    let (found, known) = (setup.version, notes::VERSION);
                    return Err(Error::Foreign(format!(
                        "the recording has format version {found} and this ptslice reads up to {known}; upgrade it"
                    )));
                }
                Note::Setup(setup) => self.setup = setup,
                Note::Clocks(sample) => self.clock_samples.push(sample),
                Note::Warning { message } => self.warnings.push(message),
                Note::Unknown => {}
            }
        }
        self.data.adopt(&self.setup);
        Ok(())
    }

    fn read_settings(&self) -> Option<Settings> {
        let (info, filter) = self.sideband.pt_info.as_ref()?;
        let is_pt = |event: &&EventInfo| u64::from(event.attr.kind) == info.pmu_type;
        let event = self.data.events.iter().find(is_pt)?;
        let cpu = self.data.features.cpuid.as_deref().and_then(settings::parse_cpuid);
        Some(Settings { cpu, ..Settings::new(info, &event.attr, filter.clone()) })
    }

    fn join_streams(&mut self) {
        let Some(settings) = &self.settings else { return };
        let last = self.sideband.drains.values().flatten().max_by_key(|drain| drain.1.as_ptr());
        let cut = last.filter(|(header, bytes)| header.size > bytes.len() as u64);
        for (&(cpu, index), drains) in &self.sideband.drains {
            let tid = drains[0].0.tid;
            let is_ours = |stamp: &Stamp| match cpu {
                u32::MAX => stamp.tid == tid,
                cpu => stamp.cpu == Some(cpu),
            };
            let full = self.sideband.full_rings.iter().filter(|full| is_ours(&full.0));
            let mut stream = match settings.is_snapshot {
                true => Stream::from_snapshots(drains),
                false => Stream::from_drains(drains, &full.map(|full| full.1).collect::<Vec<_>>()),
            };
            if cut.is_some_and(|cut| cut.0.index == index) {
                stream.break_here(Cause::Truncated, true);
            }
            self.streams.push(stream);
        }
    }

    fn warn_of_losses(&mut self) {
        let Sideband { lost_records: lost, unreadable_records: unreadable, .. } = self.sideband;
        let warnings = [
            (
                self.data.cut_at.is_some(),
                "the recording is cut short, so calls may be missing".into(),
            ),
            (lost > 0, format!("the kernel lost {lost} records, so calls may be missing")),
            (unreadable > 0, format!("{unreadable} records are damaged and were passed over")),
            (
                self.sideband.is_partial,
                "the CPU traced nothing while it ran a virtual machine".into(),
            ),
        ];
        self.warnings.extend(warnings.into_iter().filter(|w| w.0).map(|warning| warning.1));
    }
}
