//! A timeline for Perfetto: a track for each thread, a slice for each window, and its functions in it.

mod pace;
mod proto;
mod writer;

use super::steps::{self, Sieve};
use super::subject::Subject;
use crate::decode::json::path_id;
use crate::terminal::grouped;
use crate::timeline::Clock;
use crate::wording::{self, counted};
use anyhow::{Result, ensure};
use ptslice_decoder::{Class, Step, Window};
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;
use std::io::Write;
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
    let detailed = steps::within_budget(subject, detail);
    explain(subject, axis, detailed.len());

    let subject = &*subject;
    let mut timeline = Timeline::new(subject, axis, Writer::new(out))?;
    timeline.remarks_and_marks()?;
    // Slices of one instant nest in the order of the file, so each thread's windows keep theirs.
    let mut plain = FxHashMap::<_, Vec<&Window>>::default();
    for window in subject.decoded.windows.iter().rev().filter(|w| !detailed.contains(&w.id)) {
        plain.entry(lane(window)).or_default().push(window);
    }
    steps::replay(subject, &detailed, &mut |window, steps| {
        let earlier = plain.entry(lane(window)).or_default();
        while let Some(earlier) = earlier.pop_if(|earlier| earlier.id < window.id) {
            timeline.window(earlier, None)?;
        }
        timeline.window(window, Some(steps))
    })?;
    plain.values().flat_map(|rest| rest.iter().rev()).try_for_each(|w| timeline.window(w, None))
}

fn explain(subject: &mut Subject<'_>, axis: Axis, detailed: usize) {
    let clock = subject.input.timeline.clock;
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

/// What tells a window's track: its thread, or else its CPU.
fn lane(window: &Window) -> (Option<u32>, Option<u32>, Option<u32>) {
    (window.pid, window.tid, window.cpu.filter(|_| window.tid.is_none()))
}

struct Timeline<'a> {
    subject: &'a Subject<'a>,
    axis: Axis,
    writer: Writer<'a>,
    /// For each selected window, its track and where it starts on the instruction axis.
    places: Vec<(Track, u64)>,
    /// Where that axis ends.
    end: u64,
}

impl<'a> Timeline<'a> {
    fn new(subject: &'a Subject<'a>, axis: Axis, mut writer: Writer<'a>) -> Result<Self> {
        let (mut tracks, mut places, mut end) = (FxHashMap::default(), Vec::new(), 0);
        for window in &subject.decoded.windows {
            let track = match tracks.entry(lane(window)) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => *new.insert(match lane(window) {
                    (pid, Some(tid), _) => {
                        let name = subject.input.trace.thread_name(window);
                        writer.thread(pid.unwrap_or(tid), tid, name)?
                    }
                    (.., Some(cpu)) => writer.track(&format!("CPU {cpu}"))?,
                    _ => writer.track("windows")?,
                }),
            };
            places.push((track, end));
            // Where the classes aren't known, the steps may need room for every instruction.
            end += Self::width(subject, window).unwrap_or(window.instructions.total);
        }
        Ok(Self { subject, axis, writer, places, end })
    }

    fn width(subject: &Subject<'_>, window: &Window) -> Option<u64> {
        let within = window.instructions.within(subject.input.options.included);
        if subject.selection.counts(window) { within } else { Some(0) }
    }

    /// Where an instant of perf's clock lies on the axis.
    fn place_of(&self, perf: u64) -> u64 {
        let next = self.subject.first_after(perf);
        match self.axis {
            Axis::Time => self.subject.input.timeline.convert(perf),
            Axis::Instructions => self.places.get(next).map_or(self.end, |place| place.1),
        }
    }

    fn remarks_and_marks(&mut self) -> Result<()> {
        let (input, first) = (self.subject.input, self.subject.decoded.windows.first());
        let start = first.and_then(|window| window.start_ns).map_or(0, |time| self.place_of(time));
        let name = if input.trace.origin().emulated { "ptslice (emulated)" } else { "ptslice" };
        let track = self.writer.track(name)?;
        for remark in self.subject.remarks() {
            self.writer.instant(track, start, "note", &remark)?;
        }
        if !input.timeline.marks.is_empty() {
            let track = self.writer.track("marks")?;
            for mark in &input.timeline.marks {
                self.writer.instant(track, self.place_of(mark.perf), "mark", &mark.label)?;
            }
        }
        Ok(())
    }

    fn window(&mut self, window: &Window, steps: Option<&[Step]>) -> Result<()> {
        let index = self.subject.decoded.windows.partition_point(|other| other.id < window.id);
        let (track, offset) = self.places[index];
        let times = match self.axis {
            Axis::Time => self.times(window, steps.unwrap_or_default()),
            Axis::Instructions => self.offsets(window, steps, offset),
        };
        let state = if window.is_complete() { "" } else { " (incomplete)" };
        let name = format!("{}{state}", window.name);
        self.writer.begin(track, times[0], "window", &name, self.arguments(window))?;
        self.functions(track, steps.unwrap_or_default(), &times[1..])?;
        Ok(self.writer.end(track, times[times.len() - 1], Vec::new())?)
    }

    /// The window's start, that of each step, and its end.
    fn times(&self, window: &Window, steps: &[Step]) -> Vec<u64> {
        let (start, timeline) = (window.start_ns.unwrap_or(0), &self.subject.input.timeline);
        let beats: Vec<_> = steps.iter().map(pace::Beat::from).collect();
        let times = [start].into_iter().chain(pace::times(&beats, start, window.end_ns));
        // The chosen clock may be set back.
        let mut latest = 0;
        let onward = |time| {
            latest = timeline.convert(time).max(latest);
            latest
        };
        times.map(onward).collect()
    }

    /// The same on the instruction axis.
    fn offsets(&self, window: &Window, steps: Option<&[Step]>, start: u64) -> Vec<u64> {
        let Some(steps) = steps else {
            return vec![start, start + Self::width(self.subject, window).unwrap_or(0)];
        };
        let (mut offsets, mut now) = (vec![start; 2], start);
        for step in steps {
            if let Step::Block(block) = step
                && self.subject.input.options.included.contains(block.class)
            {
                now += u64::from(block.instructions);
            }
            offsets.push(now);
        }
        offsets
    }

    /// `times` has one more entry than `steps`.
    fn functions(&mut self, track: Track, steps: &[Step], times: &[u64]) -> Result<()> {
        let mut sieve = Sieve::new(self.subject.input.options.included);
        // For each open function, its own instructions and those below it.
        let mut open = Vec::<[u64; 2]>::new();
        for (step, span) in steps.iter().zip(times.windows(2)).filter(|pair| sieve.passes(pair.0)) {
            let (writer, at) = (&mut self.writer, span[0]);
            match step {
                Step::Enter { function, class, .. } => {
                    let module = function.module.iter().map(|module| text("module", module));
                    writer.begin(track, at, class.name(), &function.name, module.collect())?;
                    open.push([0, 0]);
                }
                Step::Leave => {
                    let [own, below] = open.pop().unwrap_or_default();
                    open.last_mut().into_iter().for_each(|caller| caller[1] += own + below);
                    writer.end(
                        track,
                        at,
                        vec![number("self", own), number("inclusive", own + below)],
                    )?;
                }
                Step::Block(block) => {
                    open.last_mut()
                        .into_iter()
                        .for_each(|top| top[0] += u64::from(block.instructions));
                }
                Step::Pause if span[1] > at => {
                    writer.begin(track, at, "pause", "(asleep or not traced)", Vec::new())?;
                    writer.end(track, span[1], Vec::new())?;
                }
                Step::Gap(cause) => writer.instant(track, at, "gap", cause.explanation())?,
                Step::Ptwrite(value) => {
                    writer.instant(track, at, "ptwrite", &format!("{value:#x}"))?
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn arguments(&self, window: &Window) -> Arguments {
        let (input, counts) = (self.subject.input, window.instructions);
        let numbers = [
            ("id", Some(window.id)),
            ("cpu", window.cpu.map(Into::into)),
            ("instructions", counts.within(input.options.included)),
            ("total", Some(counts.total)),
        ];
        let classes = Class::ALL.iter().map(|&class| (class.name(), counts.of(class)));
        let problems = window.problems.iter().map(|problem| problem.message.clone());
        let texts = [
            ("comm", input.trace.thread_name(window).map(Into::into)),
            ("args", Some(self.subject.arguments(window)).filter(|text| !text.is_empty())),
            ("result", Some(wording::result(window))),
            ("path", window.path.map(path_id)),
            ("start", window.start_ns.map(|time| input.timeline.format(time))),
            ("problems", problems.reduce(|all, next| format!("{all}; {next}"))),
        ];
        let numbers = numbers.into_iter().chain(classes).filter_map(|(k, v)| Some(number(k, v?)));
        numbers.chain(texts.into_iter().filter_map(|(k, v)| Some(text(k, &v?)))).collect()
    }
}
