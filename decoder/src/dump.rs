//! Each layer of a trace as text, for tests and for finding out what went wrong.

use crate::capture::pt_config::PtConfig;

use crate::capture::schedule::running_at;
use crate::capture::stream::Stream;
use crate::error::Error;
use crate::flow::block::BlockCache;
use crate::flow::errata::Errata;
use crate::flow::event::Event;
use crate::flow::jobs::Jobs;
use crate::flow::psb::PsbHeader;
use crate::flow::run::{Replay, Run};
use crate::flow::time::{TimeTracker, Timestamp};
use crate::flow::tnt_path::TntPathCache;
use crate::flow::workers::with_batches;
use crate::model::{Options, Report};
use crate::trace::Trace;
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
    let input = trace.input()?;
    let jobs = Jobs::new(&input, options.engine);
    let mut lines = Lines {
        blocks: BlockCache::new(&trace.code),
        known: FxHashMap::default(),
        text: Vec::new(),
    };
    let (mut report, mut pending) = (Report::default(), Vec::new());
    let paths = TntPathCache::new(&trace.code, options.caching());
    let finished = with_batches(&jobs, options.threads, paths, |batches| {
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
    if finished.result.is_ok() {
        trace.explain_if_empty(&mut report)?;
    }
    Ok(finished.result.map(|()| report))
}

struct Lines {
    blocks: BlockCache,
    /// Copying a run's text is twenty times as fast as walking and printing it again.
    /// The key has the view's tag.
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

pub(crate) fn for_each_address(run: Run, blocks: &mut BlockCache, mut visit: impl FnMut(u64)) {
    let mut replay = Replay::new(run);
    while replay.left > 0
        && let Some(block) = blocks.along(replay.edge).copied()
    {
        let block = blocks.head(&block, replay.instructions_in(&block));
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
    let config = trace.config()?;
    Ok(trace.capture.streams.iter().try_for_each(|stream| {
        match (stream.cpu, stream.tid) {
            (Some(cpu), _) => writeln!(out, "# cpu {cpu}")?,
            (_, Some(tid)) => writeln!(out, "# thread {tid}")?,
            _ => {}
        }
        for_each_packet(stream, config, |offset, found| {
            let Some(DumpedPacket { packet, address, tsc }) = found else {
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
    let config = trace.config()?;
    let mut streams = trace.capture.streams.iter().enumerate();
    Ok(streams.try_for_each(|(index, stream)| {
        let records = trace.capture.all_records_of(index);
        let mut latest = None;
        for_each_packet(stream, config, |_, found| {
            // A TSC may lie a few ticks behind what the last MTC implied.
            latest = latest.max(found.as_ref().and_then(|found| found.tsc));
            let Some(DumpedPacket { packet, address: Some(address), .. }) = found else {
                return Ok(());
            };
            let time = latest.and_then(|tsc| config.perf_time(tsc));
            let running = time.and_then(|time| running_at(records, time).0);
            let known = |value: Option<u32>| value.map_or("-".into(), |value| value.to_string());
            let (cpu, tid) = (
                known(stream.cpu),
                known(stream.tid.or(running.map(|running| running.thread.tid))),
            );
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
        let sample = if found.kind == record::SAMPLE { data.sample(&found) } else { None };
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

struct DumpedPacket {
    packet: Packet,
    address: Option<u64>,
    /// The time so far. A bare stream doesn't say what its MTC and CYC packets count in.
    tsc: Option<u64>,
}

/// Shows `visit` each packet but PAD, or `None` for bytes that are none.
fn for_each_packet(
    stream: &Stream,
    config: &PtConfig,
    mut visit: impl FnMut(u64, Option<DumpedPacket>) -> io::Result<()>,
) -> io::Result<()> {
    let (mut timer, errata) =
        (TimeTracker::new(config, stream.reference_tsc), Errata::of(config.cpu));
    let (mut parser, mut last_ip, mut tsc, mut spare) = (Parser::default(), 0, None, Vec::new());
    for index in 0..=stream.breaks.len() {
        let before = stream.breaks[..index].last();
        let start = before.map_or(0, |before| before.offset);
        let end = stream.breaks.get(index).map_or(stream.length, |after| after.offset);
        let needs_psb = before.is_none_or(|before| before.needs_psb);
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
            if let Some(Timestamp::Measured(now) | Timestamp::Estimate(now)) = timer.update(packet)
            {
                tsc = Some(now);
            }
            // A header's FUP may come before its TSC.
            if packet == Packet::Psb {
                tsc = PsbHeader::read(&bytes[at - length..], errata).tsc(timer).or(tsc);
            }
            let has_no_unit = matches!(packet, Packet::Mtc(_) | Packet::Cyc(_)) && config.is_raw;
            if packet != Packet::Pad {
                visit(
                    offset,
                    Some(DumpedPacket {
                        packet,
                        address,
                        tsc: if has_no_unit { None } else { tsc },
                    }),
                )?;
            }
        }
    }
    Ok(())
}
