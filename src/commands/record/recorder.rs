//! The recording itself: from the first byte of the file to the last.

use super::args::Args;
use super::calls::Calls;
use super::code::kcore::LiveKernel;
use super::code::late::LateCode;
use super::code::user::{self, UserFiles};
use super::code::{kernel, uprobes};
use super::file::Recording;
use super::file::preamble::{self, TraceInfo};
use super::file::records::Records;
use super::intake::Intake;
use super::plan::{Place, Plan};
use super::session::{Lane, Session};
use super::snapshot::{Backlog, Remains};
use crate::commands::linux::kallsyms::Kallsyms;
use crate::commands::linux::pmu::Pmu;
use crate::commands::linux::ring::{self, TimeConversion};
use crate::commands::linux::scheduling::Urgency;
use crate::commands::linux::target::{Target, Tasks};
use crate::commands::linux::tracefs::Tracefs;
use anyhow::{Context, Result};
use ptslice_decoder::format::layout::{AuxTrace, record};
use ptslice_decoder::format::notes::Note;
use std::time::{Duration, Instant};

/// How much a killed recorder can lose.
const FLUSH_INTERVAL: Duration = Duration::from_millis(250);
/// While we wait for something that wakes nobody: a call's end, a trampoline, a pending disable.
const WATCH_INTERVAL: Duration = Duration::from_millis(5);
/// The kernel disables a group some time after its buffer filled, and may undo our first restart.
const REVIVAL_TIME: Duration = Duration::from_millis(50);
/// NTP changes a clock's rate at most once a second.
const CLOCK_INTERVAL: Duration = Duration::from_millis(500);

pub struct Recorder<'a> {
    args: &'a Args,
    plan: &'a Plan,
    session: Session,
    recording: Recording,
    intake: Intake,
    calls: Option<Calls>,
    backlog: Option<Backlog>,
    time: Option<TimeConversion>,
    /// For each lane, until when to restart it.
    revivals: Vec<Option<Instant>>,
    warnings: Vec<String>,
}

pub struct Outcome {
    pub windows: u64,
    pub incident: Option<String>,
    pub warnings: Vec<String>,
    /// What ended the recording early. What was written until then is valid.
    pub failure: Option<anyhow::Error>,
}

impl<'a> Recorder<'a> {
    /// Opens the events and writes all that a decoder needs, before the first window opens.
    pub fn prepare(
        args: &'a Args,
        plan: &'a Plan,
        target: &Target,
        pmu: &Pmu,
        tracefs: &Tracefs,
    ) -> Result<Self> {
        let live_kernel = LiveKernel::open()?;
        let mut warnings = Vec::new();
        let mut session = attach(args, plan, target, &mut warnings)?;
        // Opening the events has patched the kernel. Every later patch is on record before the copy.
        session.enable(plan, Place::Machine)?;
        let time = session.lanes.iter().find_map(|lane| lane.ring.time_conversion());
        if time.is_none() {
            warnings.push(
                "the kernel doesn't trust the TSC, so the trace has no times; boot with tsc=reliable".into(),
            );
        }
        let mut recording = Recording::create(&args.output, plan, &session, tracefs)?;
        let (cpu_wide, snapshot) = (target.tasks == Tasks::All, args.keep.is_snapshot());
        let mut records = Records::default();
        preamble::id_index(&mut records, &session);
        preamble::trace_info(&mut records, &TraceInfo { pmu, plan, time, cpu_wide, snapshot });
        let kallsyms = Kallsyms::read()?;
        let symbols = kernel::save(&live_kernel, &kallsyms, &recording.directory, &mut records)
            .with_context(|| {
                format!("can't save the kernel's code in {}", args.output.display())
            })?;

        let mut user_files = args.trace.covers_user().then(UserFiles::default);
        // What changes from here on is on record, so the two together miss nothing.
        if !target.starts_on_exec() {
            session.enable(plan, Place::Tracking)?;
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

        let mut intake =
            Intake::new(plan, &session, LateCode::new(live_kernel, symbols), user_files);
        let calls = Calls::new(&args.keep, args.windows.may_nest());
        if snapshot || calls.is_some() {
            intake.mark_edges();
        }
        intake.lasting = snapshot.then(Vec::new);
        let traced = session.lanes.iter().filter(|lane| lane.traces).count();
        let backlog = snapshot.then(|| Backlog::new(traced * args.trace.buffer));
        let revivals = vec![None; session.lanes.len()];
        Ok(Self {
            args,
            plan,
            session,
            recording,
            intake,
            calls,
            backlog,
            time,
            revivals,
            warnings,
        })
    }

    pub fn run(mut self, target: &mut Target) -> Result<Outcome> {
        let mut result = self.follow(target);
        result = result.and(self.session.stop(self.plan));
        let is_whole = result.is_ok();
        result = result.and_then(|()| self.drain()).and_then(|_| self.save_snapshot());

        let Self { mut recording, mut warnings, mut session, intake, .. } = self;
        if is_whole {
            warnings.extend(intake.tally.warnings(session.starts_witnessed(), self.plan));
        }
        let saved_files =
            intake.user_files.map_or(Ok(None), |files| files.finish(&recording.directory));
        for saved in [intake.late_code.finish(), saved_files] {
            result = result.and(saved.map(|warning| warnings.extend(warning)));
        }
        let cut =
            result.as_ref().err().map(|error| format!("the recording ended early: {error:#}"));
        recording.release_reserve();
        let mut notes =
            warnings.iter().cloned().chain(cut).map(|message| Note::Warning { message });
        let noted =
            notes.try_for_each(|note| recording.note(&note)).and_then(|()| recording.note_clocks());
        let closed = recording.finish().and(noted).context("can't close the recording");
        Ok(Outcome {
            windows: intake.tally.windows.min(self.args.keep.count.unwrap_or(u64::MAX)),
            incident: self.calls.and_then(|calls| calls.incident),
            warnings,
            failure: result.and(closed).err(),
        })
    }

    fn follow(&mut self, target: &mut Target) -> Result<()> {
        let _urgency = Urgency::claim();
        if !target.starts_on_exec() {
            self.session.start(self.plan)?;
        }
        target.start()?;
        let mut next_clocks = Instant::now() + CLOCK_INTERVAL;
        loop {
            let is_watching = self.calls.is_some()
                || self.intake.late_code.is_waiting()
                || self.revivals.iter().any(Option::is_some);
            let timeout = if is_watching { WATCH_INTERVAL } else { FLUSH_INTERVAL };
            if target.wait(&self.session.wakers(target), timeout)?.is_some() {
                return Ok(());
            }
            let traced = self.drain()?;
            if self.calls.as_mut().is_some_and(Calls::is_done) {
                return Ok(());
            }
            self.revive()?;
            if Instant::now() >= next_clocks {
                next_clocks = Instant::now() + CLOCK_INTERVAL;
                self.recording.note_clocks().context("can't write the notes")?;
            }
            // A large file takes long enough for a busy buffer to fill.
            if let Some(files) =
                self.intake.user_files.as_mut().filter(|_| traced < self.args.trace.buffer / 8)
            {
                files.save_one(&self.recording.directory)?;
            }
        }
    }

    /// One pass over all rings. Returns the most trace bytes that one of them held.
    fn drain(&mut self) -> Result<usize> {
        let Self { session, intake, recording, .. } = self;
        let mut made = Records::default();
        // New code first: it may be about to go.
        for (index, lane) in session.lanes.iter_mut().enumerate().filter(|(_, lane)| !lane.traces) {
            lane.ring.for_each_record(|record| intake.take(record, index, false));
        }
        intake.late_code.copy(&mut made);
        let mut most = 0;
        for (index, lane) in session.lanes.iter_mut().enumerate().filter(|(_, lane)| lane.traces) {
            let full_before = intake.tally.full_buffers;
            lane.ring.drain(|parts| {
                intake.tally.crowded |=
                    parts[0].len() + parts[1].len() > self.args.trace.sample_buffer / 2;
                ring::split_records(parts, |record| intake.take(record, index, true));
            });
            if self.backlog.is_some() {
                continue;
            }
            let body = trace_body(lane, index);
            let written = lane.ring.drain_aux(|offset, parts| {
                let written = recording.data.append_trace(AuxTrace { offset, ..body }, parts);
                written.map(|()| parts[0].len() + parts[1].len())
            });
            let traced = written.transpose().context("can't write the trace")?.unwrap_or(0);
            // A task that finds the buffer full is disabled without a record.
            if intake.tally.full_buffers != full_before || traced > self.args.trace.buffer / 2 {
                intake.tally.crowded = true;
                self.revivals[index] = Some(Instant::now() + REVIVAL_TIME);
            }
            most = most.max(traced);
        }
        if let Some(calls) = &mut self.calls {
            intake.round.retain(|mark| calls.observe(mark.edge, mark.origin));
        }
        let written = match self.backlog.as_mut().zip(intake.lasting.as_mut()) {
            Some((backlog, lasting)) => {
                backlog.push(std::mem::take(&mut intake.round));
                recording.data.append([&std::mem::take(lasting), &made.0])
            }
            None => {
                // This tells perf that nothing older than the last round will follow.
                if intake.round.size() > 0 && !intake.late_code.is_waiting() {
                    made.push(record::FINISHED_ROUND, &[]);
                }
                intake.round.drain(|records| recording.data.append([records, &made.0]))
            }
        };
        written.context("can't write the samples")?;
        Ok(most)
    }

    fn revive(&mut self) -> Result<()> {
        for (lane, revival) in self.revivals.iter_mut().enumerate().filter(|(_, r)| r.is_some()) {
            self.session.revive(lane)?;
            revival.take_if(|until| Instant::now() > *until);
        }
        Ok(())
    }

    fn save_snapshot(&mut self) -> Result<()> {
        let Some(backlog) = self.backlog.take() else { return Ok(()) };
        let data = &mut self.recording.data;
        let mut beginnings = Vec::new();
        for (index, lane) in self.session.lanes.iter().enumerate().filter(|(_, lane)| lane.traces) {
            let (remains, body) = (Remains::of(&lane.ring), trace_body(lane, index));
            beginnings.push(remains.beginning(self.time, body.reference));
            if remains.parts.iter().any(|part| !part.is_empty()) {
                let body = AuxTrace { offset: remains.offset, ..body };
                data.append_trace(body, remains.parts).context("can't write the trace")?;
            }
        }
        let mut rounds = backlog.since(&beginnings).into_iter();
        rounds
            .try_for_each(|mut round| round.drain(|all| data.append([all])))
            .context("can't write the samples")
    }
}

/// A thread that starts while its process is being attached may inherit only some of the events.
fn attach(
    args: &Args,
    plan: &Plan,
    target: &Target,
    warnings: &mut Vec<String>,
) -> Result<Session> {
    let mut tries = 0..2;
    loop {
        let before = target.threads();
        let session = Session::open(args, plan, target)?;
        let late = target.threads().iter().filter(|tid| !before.contains(tid)).count();
        if late == 0 {
            return Ok(session);
        }
        if tries.next().is_none() {
            warnings
                .push(format!("{late} threads started while ptslice attached, and may be missing"));
            return Ok(session);
        }
    }
}

fn trace_body(lane: &Lane, index: usize) -> AuxTrace {
    AuxTrace {
        reference: ring::tsc(),
        index: index as u32,
        tid: lane.scope.task.map_or(u32::MAX, |tid| tid as u32),
        cpu: lane.scope.cpu.unwrap_or(u32::MAX),
        ..Default::default()
    }
}
