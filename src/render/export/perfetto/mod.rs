//! A timeline for Perfetto: a track for each thread, a slice for each window, and its functions in it.

mod proto;
mod sieve;
mod writer;

use super::subject::Subject;
use crate::render::objects::path_id;
use crate::render::wording::{self};
use anyhow::{Result, ensure};
use ptslice_analysis::interest;
use ptslice_analysis::pace::{offsets, times};
use ptslice_analysis::timeline::Clock;
use ptslice_decoder::{Class, FoldedSteps, Step, Window};
use ptslice_text::{counted, grouped};
use rustc_hash::FxHashMap;
use sieve::Sieve;
use std::collections::hash_map::Entry;
use std::io::Write;
use std::ops::Range;
use writer::{Arguments, Track, Writer, number, text};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Axis {
    /// The clock that --clock names
    Time,
    /// One instruction a nanosecond, the windows end to end
    #[value(aliases = ["instruction", "insns"])]
    Instructions,
}

pub fn write(
    subject: &mut Subject<'_>,
    axis: Option<Axis>,
    detail: u64,
    out: &mut dyn Write,
) -> Result<()> {
    let has_time = subject.decoded.windows.iter().all(|window| window.start_ns.is_some());
    let axis = axis.unwrap_or(if has_time { Axis::Time } else { Axis::Instructions });
    ensure!(has_time || axis != Axis::Time, "the trace has no time; use --axis instructions");
    let detailed = interest::within_budget(&subject.selection, &subject.decoded, detail);
    explain(subject, axis, detailed.len());

    let subject = &*subject;
    let mut timeline = Timeline::new(subject, axis, Writer::new(out))?;
    timeline.remarks_and_marks()?;
    // Slices of one instant nest in the order of the file, so each thread's windows keep theirs.
    let mut plain = FxHashMap::<_, Vec<&Window>>::default();
    for window in
        subject.decoded.windows.iter().rev().filter(|w| detailed.binary_search(&w.id).is_err())
    {
        plain.entry(owner(window)).or_default().push(window);
    }
    subject.recording.replay(&detailed, |window, steps| {
        let earlier = plain.entry(owner(&window)).or_default();
        while let Some(earlier) = earlier.pop_if(|earlier| earlier.id < window.id) {
            timeline.window(earlier, None)?;
        }
        timeline.window(&window, Some(&steps))
    })?;
    plain.values().flat_map(|rest| rest.iter().rev()).try_for_each(|w| timeline.window(w, None))
}

fn explain(subject: &mut Subject<'_>, axis: Axis, detailed: usize) {
    let clock = subject.recording.timeline.clock;
    let unit = if clock == Clock::Tsc { ", a tick shown as 1 ns" } else { "" };
    subject.note(match axis {
        Axis::Time => format!(
            "times are on the {clock} clock{unit}; inside a window they are interpolated, and take in \
             what is left out; --axis instructions is exact"
        ),
        Axis::Instructions => "1 ns stands for 1 instruction; a mark stands before the next window".into(),
    });
    let all = subject.counted().count();
    if detailed < all {
        let (some, all) = (grouped(detailed as u64), counted(all as u64, "window"));
        subject.note(format!(
            "only {some} of {all} show their functions; select fewer, or raise --detail"
        ));
    }
}

/// Whose track a window is on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Owner {
    Thread { pid: u32, tid: u32 },
    Cpu(u32),
    Unknown,
}

fn owner(window: &Window) -> Owner {
    match (window.tid, window.cpu) {
        (Some(tid), _) => Owner::Thread { pid: window.pid.unwrap_or(tid), tid },
        (None, Some(cpu)) => Owner::Cpu(cpu),
        (None, None) => Owner::Unknown,
    }
}

/// A window's track, and where it starts on the instruction axis.
#[derive(Clone, Copy)]
struct Place {
    track: Track,
    offset: u64,
}

/// A function whose slice has begun.
#[derive(Default)]
struct OpenSlice {
    own: u64,
    below: u64,
}

struct Timeline<'a> {
    subject: &'a Subject<'a>,
    axis: Axis,
    writer: Writer<'a>,
    /// For each selected window.
    places: Vec<Place>,
    /// Where the instruction axis ends.
    end: u64,
}

impl<'a> Timeline<'a> {
    fn new(subject: &'a Subject<'a>, axis: Axis, mut writer: Writer<'a>) -> Result<Self> {
        let (mut tracks, mut places, mut end) = (FxHashMap::default(), Vec::new(), 0);
        for window in &subject.decoded.windows {
            let track = match tracks.entry(owner(window)) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => *new.insert(match owner(window) {
                    Owner::Thread { pid, tid } => {
                        let name = subject.recording.trace.thread_name(window);
                        writer.thread(pid, tid, name)?
                    }
                    Owner::Cpu(cpu) => writer.track(&format!("CPU {cpu}"))?,
                    Owner::Unknown => writer.track("windows")?,
                }),
            };
            places.push(Place { track, offset: end });
            // Where the classes aren't known, the steps may need room for every instruction.
            end += Self::width(subject, window).unwrap_or(window.instructions.total);
        }
        Ok(Self { subject, axis, writer, places, end })
    }

    fn width(subject: &Subject<'_>, window: &Window) -> Option<u64> {
        let within = window.instructions.within(subject.recording.options.included);
        if subject.selection.counts(window) { within } else { Some(0) }
    }

    /// Where an instant of perf's clock lies on the axis.
    fn place_of(&self, perf: u64) -> u64 {
        let next = self.subject.first_after(perf);
        match self.axis {
            Axis::Time => self.subject.recording.timeline.convert(perf),
            Axis::Instructions => self.places.get(next).map_or(self.end, |place| place.offset),
        }
    }

    fn remarks_and_marks(&mut self) -> Result<()> {
        let (recording, first) = (self.subject.recording, self.subject.decoded.windows.first());
        let start = first.and_then(|window| window.start_ns).map_or(0, |time| self.place_of(time));
        let name = if recording.trace.origin().emulated { "ptslice (emulated)" } else { "ptslice" };
        let track = self.writer.track(name)?;
        for remark in self.subject.remarks() {
            self.writer.instant(track, start, "note", &remark)?;
        }
        if !recording.timeline.marks.is_empty() {
            let track = self.writer.track("marks")?;
            for mark in &recording.timeline.marks {
                self.writer.instant(track, self.place_of(mark.perf), "mark", &mark.label)?;
            }
        }
        Ok(())
    }

    fn window(&mut self, window: &Window, steps: Option<&FoldedSteps>) -> Result<()> {
        let index = self.subject.decoded.windows.partition_point(|other| other.id < window.id);
        let Place { track, offset } = self.places[index];
        let (recording, no_steps) = (self.subject.recording, FoldedSteps::default());
        let mut times: Box<dyn Iterator<Item = u64>> = match (self.axis, steps) {
            (Axis::Time, _) => Box::new(times(recording, window, steps.unwrap_or(&no_steps))),
            (Axis::Instructions, Some(steps)) => Box::new(offsets(recording, steps, offset)),
            (Axis::Instructions, None) => Box::new(
                [offset, offset + Self::width(self.subject, window).unwrap_or(0)].into_iter(),
            ),
        };
        let state = if window.is_complete() { "" } else { " (incomplete)" };
        let name = format!("{}{state}", window.name);
        let start = times.next().unwrap_or_default();
        self.writer.begin(track, start, "window", &name, self.arguments(window))?;
        let mut now = times.next().unwrap_or(start);
        let (mut sieve, mut open) = (Sieve::new(recording.options.included), Vec::new());
        for (step, next) in steps.unwrap_or(&no_steps).iter().zip(times) {
            if sieve.passes(&step) {
                self.step(track, &step, now..next, &mut open)?;
            }
            now = next;
        }
        Ok(self.writer.end(track, now, Vec::new())?)
    }

    fn step(
        &mut self,
        track: Track,
        step: &Step,
        span: Range<u64>,
        open: &mut Vec<OpenSlice>,
    ) -> Result<()> {
        let (writer, at) = (&mut self.writer, span.start);
        match step {
            Step::Enter { function, class, .. } => {
                let module = function.module.iter().map(|module| text("module", module));
                writer.begin(track, at, class.name(), &function.name, module.collect())?;
                open.push(OpenSlice::default());
            }
            Step::Leave => {
                let OpenSlice { own, below } = open.pop().unwrap_or_default();
                if let Some(caller) = open.last_mut() {
                    caller.below += own + below;
                }
                writer.end(
                    track,
                    at,
                    vec![number("self", own), number("inclusive", own + below)],
                )?;
            }
            Step::Block(block) => {
                if let Some(running) = open.last_mut() {
                    running.own += u64::from(block.instructions);
                }
            }
            Step::Pause if !span.is_empty() => {
                writer.begin(track, at, "pause", "(asleep or not traced)", Vec::new())?;
                writer.end(track, span.end, Vec::new())?;
            }
            Step::Gap(cause) => writer.instant(track, at, "gap", cause.explanation())?,
            Step::Ptwrite(value) => writer.instant(track, at, "ptwrite", &format!("{value:#x}"))?,
            _ => {}
        }
        Ok(())
    }

    fn arguments(&self, window: &Window) -> Arguments {
        let (recording, counts) = (self.subject.recording, window.instructions);
        let numbers = [
            ("id", Some(window.id)),
            ("cpu", window.cpu.map(Into::into)),
            ("instructions", counts.within(recording.options.included)),
            ("total", Some(counts.total)),
        ];
        let classes = Class::ALL.iter().map(|&class| (class.name(), counts.of(class)));
        let problems = window.problems.iter().map(|problem| problem.message.clone());
        let texts = [
            ("comm", recording.trace.thread_name(window).map(Into::into)),
            ("args", Some(self.subject.arguments(window)).filter(|text| !text.is_empty())),
            ("result", Some(wording::result(window))),
            ("path", window.path.map(path_id)),
            ("start", window.start_ns.map(|time| recording.timeline.format(time))),
            ("problems", problems.reduce(|all, next| format!("{all}; {next}"))),
        ];
        let numbers = numbers.into_iter().chain(classes).filter_map(|(k, v)| Some(number(k, v?)));
        numbers.chain(texts.into_iter().filter_map(|(k, v)| Some(text(k, &v?)))).collect()
    }
}
