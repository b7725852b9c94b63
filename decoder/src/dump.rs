//! Each layer of a trace as text, for tests and for finding out what went wrong.

use crate::capture::schedule::running;
use crate::capture::settings::Settings;
use crate::capture::stream::Stream;
use crate::flow::Event;
use crate::flow::block::Blocks;
use crate::flow::errata::Errata;
use crate::flow::header::Header;
use crate::flow::jobs::with_batches;
use crate::flow::leg::Legs;
use crate::flow::run::{Replay, Run};
use crate::flow::time::{Tick, Timer};
use crate::{Error, Options, Report, Trace};
use ptslice_perf::layout::record;
pub use ptslice_perf::packet::first_tsc;
use ptslice_perf::packet::{Packet, Parser, find_psb};
use rustc_hash::FxHashMap;
use std::io::{self, Write};
use std::ops::Range;

/// The outer error is the trace's, the inner one the output's.
type Written<T = ()> = Result<io::Result<T>, Error>;

/// Every executed instruction's address, stream after stream. The report has the gaps and warnings.
pub fn instructions(trace: &Trace, options: &Options, out: &mut dyn Write) -> Written<Report> {
    let source = trace.source(options.engine)?;
    let mut lines =
        Lines { blocks: Blocks::new(&trace.code), known: FxHashMap::default(), text: Vec::new() };
    let (mut report, mut pending) = (Report::default(), Vec::new());
    let legs = Legs::new(&trace.code, options.caches);
    let (written, ..) = with_batches(&source, options.threads, legs, |batches| {
        for stream in 0..trace.capture.streams.len() {
            let mut used = None;
            while let Some(mut batch) = batches.next(stream, used) {
                for &event in &batch.events {
                    lines.add(event, &mut pending);
                    if pending.len() >= 64 << 10 {
                        out.write_all(&pending)?;
                        pending.clear();
                    }
                }
                batch.gaps.drain(..).for_each(|gap| report.add_gap(gap));
                report.add_instructions(batch.instructions);
                used = Some(batch);
            }
        }
        out.write_all(&pending)
    });
    report.warnings.extend(trace.warnings());
    Ok(written.map(|()| report))
}

struct Lines {
    blocks: Blocks,
    /// Copying a run's text is twenty times as fast as walking and printing it again.
    known: FxHashMap<(Run, u32), Range<usize>>,
    text: Vec<u8>,
}

impl Lines {
    const MAX_TEXT: usize = 64 << 20;

    fn add(&mut self, event: Event, out: &mut Vec<u8>) {
        let is_stale = matches!(event, Event::View(view) if self.blocks.set_view(view));
        if is_stale || self.text.len() > Self::MAX_TEXT {
            self.known.clear();
            self.text.clear();
        }
        let Event::Run { start, decisions, instructions } = event else { return };
        let run = Run { start, decisions, instructions };
        let lines = self.known.entry((run, self.blocks.view().tag(start))).or_insert_with(|| {
            let first = self.text.len();
            for_each_address(run, &mut self.blocks, |address| push_line(&mut self.text, address));
            first..self.text.len()
        });
        out.extend_from_slice(&self.text[lines.clone()]);
    }
}

pub(crate) fn for_each_address(run: Run, blocks: &mut Blocks, mut visit: impl FnMut(u64)) {
    let mut replay = Replay::new(run);
    while let Some(block) = (replay.left > 0).then(|| blocks.at(replay.address)).flatten() {
        let block = blocks.head(&block, replay.share_of(&block));
        blocks.addresses(&block).for_each(&mut visit);
        replay.pass(&block);
    }
}

fn push_line(text: &mut Vec<u8>, address: u64) {
    let digits: [u8; 16] =
        std::array::from_fn(|at| b"0123456789abcdef"[(address >> (60 - 4 * at)) as usize & 15]);
    text.extend_from_slice(&digits[(address | 1).leading_zeros() as usize / 4..]);
    text.push(b'\n');
}

/// Every packet but PAD, with its offset in its stream, and the address or time that it yields.
pub fn packets(trace: &Trace, out: &mut dyn Write) -> Written {
    let settings = trace.settings()?;
    Ok(trace.capture.streams.iter().try_for_each(|stream| {
        match (stream.cpu, stream.tid) {
            (Some(cpu), _) => writeln!(out, "# cpu {cpu}")?,
            (_, Some(tid)) => writeln!(out, "# thread {tid}")?,
            _ => {}
        }
        for_each_packet(stream, settings, |offset, found| {
            let Some(Found { packet, address, tsc }) = found else {
                return writeln!(out, "{offset:016x}  <no packet: skipping to the next PSB>");
            };
            let yields = match (packet, address, tsc) {
                (_, Some(address), _) => format!("ip   {address:016x}"),
                _ if packet.ip().is_some() => "ip   <suppressed>".into(),
                (Packet::Pip { cr3, .. }, ..) => format!("cr3  {cr3:016x}"),
                (
                    Packet::Tsc(_) | Packet::Tma { .. } | Packet::Mtc(_) | Packet::Cyc(_),
                    _,
                    Some(tsc),
                ) => {
                    format!("tsc  {tsc:016x}")
                }
                _ => String::new(),
            };
            let line =
                format!("{offset:016x}  {:9}  {:25} {yields}", packet.name(), packet.to_string());
            writeln!(out, "{}", line.trim_end())
        })
    }))
}

/// CPU, thread, time and address of each packet that has an address. It needs no code.
pub fn waypoints(trace: &Trace, out: &mut dyn Write) -> Written {
    let settings = trace.settings()?;
    let mut streams = trace.capture.streams.iter().zip(&trace.capture.schedule.marks);
    Ok(streams.try_for_each(|(stream, marks)| {
        let mut latest = None;
        for_each_packet(stream, settings, |_, found| {
            // A TSC may lie a few ticks behind what the last MTC implied.
            latest = latest.max(found.as_ref().and_then(|found| found.tsc));
            let Some(Found { packet, address: Some(address), .. }) = found else { return Ok(()) };
            let time = latest.zip(settings.clock).map(|(tsc, clock)| clock.perf_time(tsc));
            let mark = time
                .and_then(|time| running(marks, marks.partition_point(|mark| mark.time <= time)));
            let known = |value: Option<u32>| value.map_or("-".into(), |value| value.to_string());
            let (cpu, tid) =
                (known(stream.cpu), known(stream.tid.or(mark.map(|mark| mark.thread.tid))));
            let time = time.map_or("-".into(), seconds);
            writeln!(out, "{cpu} {tid} {time} {address:x} {}", packet.name())
        })
    }))
}

/// Every record of the file: its offset, kind, size, and its time, CPU and thread where it has them.
pub fn records(trace: &Trace, out: &mut dyn Write) -> io::Result<()> {
    let data = &trace.capture.data;
    data.records().try_for_each(|found| {
        let kind = record::name(found.kind).map_or(found.kind.to_string(), Into::into);
        write!(out, "{:010x}  {kind:19} {:5}", found.offset, found.body.len() + 8)?;
        let sample = (found.kind == record::SAMPLE).then(|| data.sample(&found)).flatten();
        if let Some(stamp) = sample.map(|sample| sample.stamp).or_else(|| data.stamp(&found)) {
            let cpu = stamp.cpu.map_or(String::new(), |cpu| format!(" cpu {cpu}"));
            write!(
                out,
                "  {}{cpu} {}/{}",
                seconds(stamp.time),
                stamp.pid as i32,
                stamp.tid as i32
            )?;
        }
        match sample {
            Some(sample) => {
                writeln!(out, "  {}", data.events[usize::from(sample.event)].name.escape_debug())
            }
            None => writeln!(out, "{}", ptslice_perf::describe::details(&found)),
        }
    })
}

fn seconds(ns: u64) -> String {
    format!("{}.{:09}", ns / 1_000_000_000, ns % 1_000_000_000)
}

struct Found {
    packet: Packet,
    address: Option<u64>,
    /// The time so far. A bare stream doesn't say what its MTC and CYC packets count in.
    tsc: Option<u64>,
}

/// Shows `visit` each packet but PAD, or `None` for bytes that are none.
fn for_each_packet(
    stream: &Stream,
    settings: &Settings,
    mut visit: impl FnMut(u64, Option<Found>) -> io::Result<()>,
) -> io::Result<()> {
    let (mut timer, errata) =
        (Timer::new(settings, stream.reference_tsc), Errata::of(settings.cpu));
    let (mut parser, mut last_ip, mut tsc, mut spare) = (Parser::default(), 0, None, Vec::new());
    let starts =
        || std::iter::once((0, true)).chain(stream.breaks.iter().map(|b| (b.offset, b.needs_psb)));
    for ((start, needs_psb), end) in
        starts().zip(starts().skip(1).map(|next| next.0).chain([stream.length]))
    {
        let bytes = stream.bytes(start..end, &mut spare);
        let mut at = if needs_psb { find_psb(bytes).unwrap_or(bytes.len()) } else { 0 };
        while at < bytes.len() {
            let offset = start + at as u64;
            let Ok((packet, length)) = errata.parse(&mut parser, &bytes[at..]) else {
                visit(offset, None)?;
                at += 1 + find_psb(&bytes[at + 1..]).unwrap_or(bytes.len());
                continue;
            };
            at += length;
            let address = packet.ip().and_then(|ip| ip.expand(last_ip));
            last_ip = if packet == Packet::Psb { 0 } else { address.unwrap_or(last_ip) };
            if let Some(Tick::Firm(now) | Tick::Estimate(now)) = timer.update(packet) {
                tsc = Some(now);
            }
            // A header's FUP may come before its TSC.
            if packet == Packet::Psb {
                tsc = Header::read(&bytes[at - length..], errata).tsc(timer).or(tsc);
            }
            let is_untold = matches!(packet, Packet::Mtc(_) | Packet::Cyc(_)) && settings.is_raw;
            if packet != Packet::Pad {
                visit(offset, Some(Found { packet, address, tsc: tsc.filter(|_| !is_untold) }))?;
            }
        }
    }
    Ok(())
}
