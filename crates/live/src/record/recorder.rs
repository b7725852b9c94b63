//! The recording itself: from the first byte of the file to the last.

use super::aux_drain;
use super::calls::CallMonitor;
use super::code::kcore::LiveKernel;
use super::code::late::LateCode;
use super::code::user::{self, UserFiles};
use super::code::{kernel, uprobes};
use super::file::preamble::{self, TraceInfo};
use super::file::records::Records;
use super::file::{Recording, is_replaceable};
use super::inspector::Inspector;
use super::losses::Evidence;
use super::plan::Plan;
use super::plan::event::Placement;
use super::restarts::{Fill, Restarts};
use super::sample::{Origin, Trailer};
use super::session::{CpuRing, RingKind, Session};
use super::settings::Settings;
use super::snapshot::{Backlog, LastTrace};
use crate::linux::foreign_bpf::ForeignPrograms;
use crate::linux::hotplug::HotplugWatch;
use crate::linux::pmu::Pmu;
use crate::linux::ring;
use crate::linux::scheduling::HighPriority;
use crate::linux::target::{RunState, Target, Tasks};
use crate::linux::tracefs::Tracefs;
use crate::linux::{cpus, kallsyms};
use crate::salvage::Mirror;
use anyhow::{Context, Result};
use ptslice_clock::perf_now;
use ptslice_clock::tsc::TscConversion;
use ptslice_perf::layout::{AuxTrace, record};
use ptslice_perf::notes::Note;
use std::time::{Duration, Instant};

/// The longest time between two drains, and so the most that a killed recorder loses.
const FLUSH_INTERVAL: Duration = Duration::from_millis(250);
/// The same while we wait for something that causes no wakeup, such as the end of a call.
const WATCH_INTERVAL: Duration = Duration::from_millis(5);
/// For this long after a BPF program was loaded, we look often whether it has been attached.
const ATTACHMENT_TIME: Duration = Duration::from_secs(1);
/// How often the clocks are noted. NTP changes a clock's rate at most once a second.
const CLOCK_INTERVAL: Duration = Duration::from_millis(500);
/// How often the events are opened anew because threads started meanwhile.
const ATTACH_RETRIES: u32 = 2;

pub struct Recorder<'a> {
    settings: &'a Settings,
    plan: &'a Plan,
    session: Session,
    recording: Recording,
    inspector: Inspector,
    /// Records of this pass have gone straight from their ring to the file.
    has_open_round: bool,
    /// The end of the last round, which waits for the next records so as to spare a write.
    marker: Vec<u8>,
    calls: Option<CallMonitor>,
    backlog: Option<Backlog>,
    /// In a guest, what keeps the recording safe from a crash.
    mirror: Option<Mirror>,
    time: Option<TscConversion>,
    restarts: Restarts,
    programs: ForeignPrograms,
    hotplug: HotplugWatch,
    warnings: Vec<String>,
}

pub struct Outcome {
    pub windows: u64,
    /// The call that set the flight recorder off, in words.
    pub incident: Option<String>,
    /// The recording holds these too, and its report repeats them.
    pub warnings: Vec<String>,
    /// What ended the recording early. What was written until then is valid.
    pub failure: Option<anyhow::Error>,
    /// That of the command, if it ended by itself, or else 0.
    pub exit_code: u8,
}

impl<'a> Recorder<'a> {
    /// Opens the events and writes all that a decoder needs, before the first window opens.
    pub fn prepare(
        settings: &'a Settings,
        plan: &'a Plan,
        target: &Target,
        pmu: &Pmu,
        tracefs: &Tracefs,
    ) -> Result<Self> {
        let live_kernel = LiveKernel::open()?.with_emulators_help();
        let mut warnings = Vec::new();
        let hotplug = HotplugWatch::start(&cpus::online()?);
        let mut session = attach(settings, plan, target, &mut warnings)?;
        // Opening the events has patched the kernel. Every later patch is on record before the copy.
        session.enable(plan, Placement::Machine)?;
        let time = session.rings.iter().find_map(|cpu| cpu.ring.tsc_conversion());
        if time.is_none() {
            warnings.push(
                "the kernel doesn't trust the TSC, so the trace has no times; boot with tsc=reliable".into(),
            );
        }
        let mut recording = Recording::create(&settings.output, plan, &session, tracefs)?;
        let (cpu_wide, snapshot) = (target.tasks == Tasks::All, settings.keep.is_snapshot());
        let mut records = Records::default();
        preamble::id_index(&mut records, &session);
        preamble::trace_info(&mut records, &TraceInfo { pmu, plan, time, cpu_wide, snapshot });
        let kallsyms = kallsyms::read()?;
        let saved = kernel::save(&live_kernel, &kallsyms, &mut recording, &mut records)
            .with_context(|| {
                format!("can't save the kernel's code in {}", settings.output.display())
            })?;

        let mut user_files = settings.trace.covers_user().then(UserFiles::default);
        // Tracking starts before the running tasks are listed, so that no change falls between the two.
        if !target.starts_on_exec() {
            session.enable(plan, Placement::Tracking)?;
        }
        preamble::running_tasks(&mut records, target, user_files.as_mut());
        if let Some(files) = &mut user_files {
            user::save_vdso(&recording.directory)?;
            uprobes::save(&plan.uprobe_sites, &live_kernel, &kallsyms, &recording.directory)?;
            while files.save_one(&recording.directory)? {}
        }
        records.push(record::FINISHED_INIT, &[]);
        recording.data.append([&records.0])?;
        recording.note_clocks()?;
        recording.directory.publish(is_replaceable)?;
        let mirror = Mirror::start(settings, plan, &session, &mut recording)?;

        let late_code = LateCode::new(live_kernel, saved, time);
        let trace_bytes = session.rings_of(RingKind::Trace).count() * settings.trace.buffer;
        Ok(Self {
            settings,
            plan,
            recording,
            inspector: Inspector::new(
                plan,
                &session,
                target,
                &settings.keep,
                late_code,
                user_files,
            ),
            has_open_round: false,
            marker: Vec::new(),
            calls: CallMonitor::new(&settings.keep, &settings.windows),
            backlog: snapshot.then(|| Backlog::new(trace_bytes)),
            time,
            mirror,
            restarts: Restarts::default(),
            programs: ForeignPrograms::default(),
            hotplug,
            session,
            warnings,
        })
    }

    /// A failure skips none of the steps that leave the recording valid.
    pub fn run(mut self, mut target: Target) -> Outcome {
        let priority = HighPriority::claim();
        let mut result = self.start(&mut target).and_then(|()| self.follow(&mut target));
        result = result.and(self.stop());
        drop(priority);
        if result.is_ok() {
            result = self.drain_last();
        }

        let Self { mut recording, mut warnings, mut session, inspector, .. } = self;
        if result.is_ok() {
            let evidence = Evidence {
                plan: self.plan,
                losses: &inspector.losses,
                counts: Some(session.counters.read(self.plan)),
                windows: inspector.windows,
                exits: inspector.exits.as_ref(),
                programs: &self.programs,
                hotplug: self.hotplug.finish(),
            };
            warnings.extend(evidence.warnings());
        }
        let saved_files =
            inspector.user_files.map_or(Ok(None), |files| files.finish(&recording.directory));
        for saved in [inspector.late_code.finish(&mut recording), saved_files] {
            result = result.and(saved.map(|warning| warnings.extend(warning)));
        }
        let mut messages = warnings.clone();
        if let Err(error) = &result {
            messages.push(format!("the recording ended early: {error:#}"));
        }
        recording.release_reserve();
        let noted = (messages.into_iter())
            .try_for_each(|message| recording.note(&Note::Warning { message }))
            .and_then(|()| recording.note_clocks());
        let windows = inspector.windows.min(self.settings.keep.count.unwrap_or(u64::MAX));
        let closed = match self.mirror {
            // The host closes its own copy. It needn't wait for each event's grace period.
            Some(mirror) => {
                std::mem::forget(session);
                mirror.finish(&recording, windows)
            }
            None => {
                let finished = recording.finish();
                drop(session);
                finished.map_err(Into::into)
            }
        };
        let closed = closed.and(noted.map_err(Into::into)).context("can't close the recording");
        Outcome {
            windows,
            incident: self.calls.and_then(|calls| calls.incident),
            warnings,
            failure: result.and(closed).err(),
            exit_code: target.finish(),
        }
    }

    fn start(&mut self, target: &mut Target) -> Result<()> {
        self.session.look_for_programs(self.plan, &mut self.programs);
        if !target.starts_on_exec() {
            self.session.start(self.plan)?;
            if let Some(exits) = &mut self.inspector.exits {
                exits.watched.start = perf_now()?;
            }
        }
        target.start()
    }

    fn stop(&mut self) -> Result<()> {
        if let Some(exits) = &mut self.inspector.exits {
            exits.watched.end = perf_now().unwrap_or(u64::MAX);
        }
        let stopped = self.session.stop(self.plan);
        self.session.look_for_programs(self.plan, &mut self.programs);
        stopped
    }

    /// Drains the rings until the run is over.
    fn follow(&mut self, target: &mut Target) -> Result<()> {
        let mut last_look = Instant::now();
        let mut next_clocks = Instant::now() + CLOCK_INTERVAL;
        loop {
            let is_watching = self.calls.is_some()
                || self.expects_bpf_attachment()
                || self.inspector.late_code.is_waiting()
                || self.restarts.are_pending();
            let timeout = if is_watching { WATCH_INTERVAL } else { FLUSH_INTERVAL };
            if target.wait(&self.session.wakers(target), timeout)? == RunState::Over {
                return Ok(());
            }
            let most_traced = self.drain()?;
            if self.calls.as_mut().is_some_and(CallMonitor::is_done) {
                return Ok(());
            }
            self.restarts.apply(&mut self.session)?;
            let look_interval =
                if self.expects_bpf_attachment() { WATCH_INTERVAL } else { FLUSH_INTERVAL };
            if last_look.elapsed() >= look_interval {
                last_look = Instant::now();
                self.session.look_for_programs(self.plan, &mut self.programs);
                self.hotplug.look();
            }
            if Instant::now() >= next_clocks {
                next_clocks = Instant::now() + CLOCK_INTERVAL;
                self.recording.note_clocks().context("can't write the notes")?;
            }
            // Copying a large file takes long enough for a busy buffer to fill.
            if most_traced < self.settings.trace.buffer / 8
                && let Some(files) = &mut self.inspector.user_files
            {
                files.save_one(&self.recording.directory)?;
            }
        }
    }

    fn expects_bpf_attachment(&self) -> bool {
        self.inspector.bpf_loaded_at.is_some_and(|loaded| loaded.elapsed() < ATTACHMENT_TIME)
    }

    /// Empties the rings after the events have stopped.
    fn drain_last(&mut self) -> Result<()> {
        self.drain()?;
        // The kernel reports a loss only with the ring's next record, and now there will be none.
        for (ring, lost) in self.session.lost_records().into_iter().enumerate() {
            let unreported = lost.saturating_sub(self.inspector.lost_by_ring[ring]);
            if unreported > 0 {
                let CpuRing { scope, kind, .. } = self.session.rings[ring];
                let mut origin = Origin::default();
                (origin.time, origin.cpu) = (perf_now()?, scope.cpu.unwrap_or(u32::MAX));
                let mut record = Records::default();
                record.lost(Trailer { origin, id: self.session.owner_id(ring) }, unreported);
                self.inspector.take(&record.0, ring, kind);
            }
        }
        self.finish_round(Records::default()).context("can't write the samples")?;
        self.save_snapshot()
    }

    /// One pass over all rings. Returns the most trace bytes that one of them held.
    fn drain(&mut self) -> Result<usize> {
        let Self { session, inspector, recording, settings, .. } = self;
        let mut synthesized = Records::default();
        // New code comes first, because it may soon be unloaded.
        for (index, cpu) in session.rings_of(RingKind::CodeChanges) {
            cpu.ring.for_each_record(|record| inspector.take(record, index, RingKind::CodeChanges));
        }
        inspector.late_code.copy(&mut synthesized);
        let mut most_traced = 0;
        let trace_rings: Vec<_> = session.rings_of(RingKind::Trace).map(|ring| ring.0).collect();
        for index in trace_rings {
            let full_before = inspector.losses.full_buffers;
            let written = session.rings[index].ring.drain(|parts| {
                let length = parts[0].len() + parts[1].len();
                inspector.losses.nearly_full |= length > settings.trace.sample_buffer / 2;
                if inspector.keeps_all {
                    inspector.look_at(parts, index);
                    self.has_open_round |= length > 0;
                    let marker =
                        if length > 0 { std::mem::take(&mut self.marker) } else { Vec::new() };
                    return recording.data.append([&marker, parts[0], parts[1]]);
                }
                ring::split_records(parts, |record| inspector.take(record, index, RingKind::Trace));
                Ok(())
            });
            written.context("can't write the samples")?;
            if self.backlog.is_some() {
                continue;
            }
            let drained = aux_drain::drain(session, index, &mut recording.data)?;
            inspector.losses.full_buffers += u64::from(drained.was_overrun);
            let was_full = drained.was_stopped || inspector.losses.full_buffers != full_before;
            // A task that finds the buffer full is disabled without a record.
            if was_full || drained.bytes > settings.trace.buffer / 2 {
                inspector.losses.nearly_full = true;
                self.restarts.note(index, if was_full { Fill::Full } else { Fill::OverHalf });
            }
            most_traced = most_traced.max(drained.bytes);
        }
        self.finish_round(synthesized).context("can't write the samples")?;
        self.inspector.late_code.write_notes(&mut self.recording)?;
        if let Some(mirror) = &mut self.mirror {
            let evidence = Evidence {
                plan: self.plan,
                losses: &self.inspector.losses,
                counts: None,
                windows: self.inspector.windows,
                exits: self.inspector.exits.as_ref(),
                programs: &self.programs,
                hotplug: None,
            };
            let warnings = [self.warnings.clone(), evidence.warnings()].concat();
            mirror.update(&self.session, &self.recording, warnings);
        }
        Ok(most_traced)
    }

    /// Writes the records of a pass, or in a flight recording holds the samples back.
    fn finish_round(&mut self, synthesized: Records) -> std::io::Result<()> {
        let Self { inspector, recording, .. } = self;
        if let Some(exits) = &mut inspector.exits {
            exits.end_pass();
        }
        if let Some(calls) = &mut self.calls {
            inspector.round.retain(|mark| calls.observe(mark.edge, mark.origin));
        }
        if let (Some(backlog), Some(lasting)) = (&mut self.backlog, &mut inspector.lasting) {
            if let Some(mirror) = &mut self.mirror {
                mirror.hold_back(inspector.round.bytes());
            }
            backlog.push(std::mem::take(&mut inspector.round));
            return recording.data.append([&std::mem::take(lasting), &synthesized.0]);
        }
        let has_more = inspector.round.size() > 0 || !synthesized.0.is_empty();
        let has_records = std::mem::take(&mut self.has_open_round) || inspector.round.size() > 0;
        if has_more {
            let marker = std::mem::take(&mut self.marker);
            inspector
                .round
                .drain(|records| recording.data.append([&marker, records, &synthesized.0]))?;
        }
        // This tells perf that nothing older than the last round will follow.
        if has_records && !inspector.late_code.is_waiting() {
            let mut marker = Records::default();
            marker.push(record::FINISHED_ROUND, &[]);
            self.marker = marker.0;
        }
        Ok(())
    }

    fn save_snapshot(&mut self) -> Result<()> {
        let Some(backlog) = self.backlog.take() else { return Ok(()) };
        let data = &mut self.recording.data;
        let mut beginnings = Vec::new();
        for (index, cpu) in self.session.rings_of(RingKind::Trace) {
            let (trace, body) = (LastTrace::of(&cpu.ring), aux_drain::header(cpu, index));
            beginnings.push(trace.beginning(self.time, body.reference));
            if trace.parts.iter().any(|part| !part.is_empty()) {
                let body = AuxTrace { offset: trace.offset, ..body };
                data.append_trace(body, trace.parts).context("can't write the trace")?;
            }
        }
        for mut round in backlog.since(&beginnings) {
            round.drain(|records| data.append([records])).context("can't write the samples")?;
        }
        Ok(())
    }
}

/// A thread that starts while its process is being attached may inherit only some of the events.
fn attach(
    settings: &Settings,
    plan: &Plan,
    target: &Target,
    warnings: &mut Vec<String>,
) -> Result<Session> {
    let mut retries = 0;
    loop {
        let before = target.threads();
        let session = Session::open(settings, plan, target)?;
        let late = target.threads().iter().filter(|tid| !before.contains(tid)).count();
        if late == 0 {
            return Ok(session);
        }
        if retries == ATTACH_RETRIES {
            warnings
                .push(format!("{late} threads started while ptslice attached, and may be missing"));
            return Ok(session);
        }
        retries += 1;
    }
}
