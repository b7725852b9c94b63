//! From the files of a recording to its streams of packets and the facts beside them.

mod de_thread;
pub mod epochs;
pub mod files;
mod loss_finder;
pub mod losses;
pub mod pt_config;
pub mod schedule;
pub mod sideband;
pub mod stream;
pub mod timed;

use crate::error::Error;
use crate::model::{Cause, Crash};
use de_thread::Takeovers;
use epochs::Epochs;
use losses::{Losses, Placement};
use pt_config::{CpuModel, PtConfig};
use ptslice_perf::bytes::Bytes;
use ptslice_perf::layout::sample;
use ptslice_perf::notes::{self, ClockSample, Note, Setup};
use ptslice_perf::pairing::ThreadKey;
use ptslice_perf::perf_data::PerfData;
use ptslice_perf::record::EventInfo;
use schedule::{Schedule, ThreadRecord};
use sideband::{FullRing, Sideband};
use std::sync::OnceLock;
use stream::Stream;
use timed::{Switch, SwitchRecord};

/// The most CPUs that Linux supports.
const MAX_STREAMS: usize = 8192;

#[derive(Default)]
pub(crate) struct Capture {
    pub data: PerfData,
    pub sideband: Sideband,
    /// `None` if Intel PT was not recorded.
    pub config: Option<PtConfig>,
    /// In CPU order.
    pub streams: Vec<Stream>,
    pub epochs: Epochs,
    /// By stream.
    whole_schedule: OnceLock<Vec<Vec<ThreadRecord>>>,
    pub losses: Losses,
    pub crash: Option<Crash>,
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
        (capture.sideband, capture.epochs) = Sideband::gather(&mut capture.data)?;
        capture.epochs.takeovers =
            Takeovers::find(&capture.sideband, capture.epochs.switches(&capture.data));
        if capture.sideband.aux_buffers.len() > MAX_STREAMS {
            return Err(Error::TooLarge(format!(
                "the recording has over {MAX_STREAMS} streams; record by CPU, without --per-thread"
            )));
        }
        capture.config = capture.read_config();
        capture.join_streams();
        let losses = std::mem::take(&mut capture.sideband.losses);
        capture.losses =
            Losses::new(losses, capture.epochs.switches(&capture.data).filter_map(placement));
        capture.warn_of_losses();
        Ok(capture)
    }

    pub fn raw(packets: Bytes, cpu: Option<CpuModel>) -> Self {
        Self {
            config: Some(PtConfig::raw(cpu)),
            streams: vec![Stream::whole(packets)],
            ..Self::default()
        }
    }

    /// The records that tell which thread ran on a stream. The first call reads and keeps those of all.
    pub fn all_records_of(&self, stream: usize) -> &[ThreadRecord] {
        &self.whole_schedule.get_or_init(|| Schedule::whole(self))[stream]
    }

    /// Whether each sample's stream is known without the records before it.
    pub fn can_skip_epochs(&self) -> bool {
        !self.sideband.lacks_cpus || self.streams.iter().all(|stream| stream.cpu.is_none())
    }

    /// The crash or hang that ended the recording, if one did.
    pub fn final_crash(&self) -> Option<&Crash> {
        self.crash.as_ref().filter(|crash| crash.ends_recording)
    }

    /// Whether samples carry pieces of trace, as with `perf record --aux-sample`.
    pub fn has_aux_samples(&self) -> bool {
        self.data.events.iter().any(|event| event.attr.sample_type & sample::AUX != 0)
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

    fn read_config(&self) -> Option<PtConfig> {
        let info = self.sideband.pt_info.as_ref()?;
        let is_pt = |event: &&EventInfo| u64::from(event.attr.kind) == info.pmu_type;
        let event = self.data.events.iter().find(is_pt)?;
        let cpu = self.data.features.cpuid.as_deref().and_then(CpuModel::parse);
        Some(PtConfig { cpu, ..PtConfig::new(info, &event.attr, self.sideband.filter.clone()) })
    }

    fn join_streams(&mut self) {
        let Some(config) = &self.config else { return };
        let all_buffers = self.sideband.aux_buffers.values().flatten();
        let last_in_file = all_buffers.max_by_key(|buffer| buffer.bytes.as_ptr());
        let cut = last_in_file.filter(|buffer| buffer.header.size > buffer.bytes.len() as u64);
        for (ring, buffers) in &self.sideband.aux_buffers {
            let is_in_ring = |full: &&FullRing| match ring.cpu {
                u32::MAX => full.stamp.tid == buffers[0].header.tid,
                cpu => full.stamp.cpu == Some(cpu),
            };
            let mut stream = if config.is_snapshot {
                Stream::from_snapshots(buffers)
            } else {
                let full = self.sideband.full_rings.iter().filter(is_in_ring);
                Stream::from_buffers(buffers, &full.map(|full| full.position).collect::<Vec<_>>())
            };
            if cut.is_some_and(|cut| cut.header.index == ring.index) {
                stream.break_at_end(Cause::Truncated);
            }
            self.streams.push(stream);
        }
    }

    fn warn_of_losses(&mut self) {
        let Sideband { lost_records: lost, unreadable_records: unreadable, .. } = self.sideband;
        if self.data.cut_at.is_some() {
            self.warnings.push("the recording is cut short, so calls may be missing".into());
        }
        if lost > 0 {
            self.warnings.push(format!("the kernel lost {lost} records, so calls may be missing"));
        }
        if unreadable > 0 {
            self.warnings.push(format!("{unreadable} records are damaged and were passed over"));
        }
        if self.has_aux_samples() && !self.streams.is_empty() {
            self.warnings.push("the pieces of trace inside AUX samples are left out".into());
        }
        if self.sideband.is_partial {
            self.warnings.push("the CPU traced nothing while it ran a virtual machine".into());
        }
    }
}

fn placement(SwitchRecord { stamp, kind }: SwitchRecord) -> Option<Placement> {
    let cpu = match kind {
        Switch::In { .. } => stamp.cpu,
        Switch::Out { .. } => None,
        Switch::ItraceStart | Switch::Exit => return None,
    };
    Some(Placement { thread: ThreadKey::new(stamp.identity, stamp.cpu), time: stamp.time, cpu })
}
