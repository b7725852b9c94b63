//! The first stage once more, by Intel's libipt: it follows the flow and keeps the time. It gets one
//! PSB period at a time, since only at a PSB can it start again after an error.

mod ffi;
mod runs;

use super::errata::Errata;
use super::event::{Batch, Event};
use super::input::{Input, TimedView};
use super::psb::PsbHeader;
use super::tnt_path::TntPathCache;
use crate::capture::stream::Break;
use crate::model::{Cause, Gap, View};
use ffi::{Decoder, Failure, Item, Kind, Memory};
use ptslice_perf::packet::{PSB, Packet, Parser, find_psb};
use runs::RunBuilder;

/// libipt would follow a loop that needs no packet for ever.
const MAX_WITHOUT_PACKET: u32 = 1 << 22;

pub(super) struct LibiptDecoder<'a, 'c> {
    input: &'a Input<'c>,
    stream: usize,
    runs: RunBuilder<'a>,
    view: View,
    view_expires: u64,
    time: u64,
    is_on: bool,
    /// The next asynchronous branch leaves a transaction, and is no interrupt.
    is_aborting: bool,
    last_address: Option<u64>,
}

impl<'a, 'c> LibiptDecoder<'a, 'c> {
    pub fn new(
        input: &'a Input<'c>,
        stream: usize,
        paths: &'a mut TntPathCache,
        batch: Batch,
    ) -> Self {
        let mut runs = RunBuilder::new(paths, batch, input.capture.streams[stream].cpu);
        let view = input.view_at(stream, u64::MAX).view;
        runs.add_event(Event::View(view));
        Self {
            input,
            stream,
            runs,
            view,
            view_expires: 0,
            time: 0,
            is_on: false,
            is_aborting: false,
            last_address: None,
        }
    }

    /// As [`super::chunk::ChunkDecoder::decode`].
    pub fn decode(mut self, bytes: &[u8], start: u64, length: usize, breaks: &[Break]) -> Batch {
        let ends = breaks.iter().map(|found| ((found.offset - start) as usize, Some(found.cause)));
        let mut from = 0;
        for (to, cause) in ends.chain([(length, None)]) {
            let psb_from = |at: usize| find_psb(&bytes[at..to]).map_or(to, |found| at + found);
            let mut at = psb_from(from);
            if from == 0 && bytes[..at].iter().any(|&byte| byte != 0) {
                self.lose(Gap::new(Cause::Overwritten, 0));
            }
            while at < to {
                let next = psb_from(at + PSB.len());
                let is_cut = next == to && cause.is_some();
                let errata = Errata::of(self.input.config.cpu);
                let target =
                    if is_cut { None } else { PsbHeader::read(&bytes[next..], errata).address };
                self.decode_period(&bytes[at..next], start + at as u64, target);
                at = next;
            }
            let is_truncated = to == bytes.len() && self.is_on && !self.input.config.is_raw;
            if let Some(cause) = cause.or(is_truncated.then_some(Cause::Truncated)) {
                self.runs.offset = start + to as u64;
                self.lose(Gap::new(cause, 0));
            }
            from = to;
        }
        self.runs.finish()
    }

    /// `target` is where the next period takes over.
    fn decode_period(&mut self, packets: &[u8], start: u64, target: Option<u64>) {
        let closed = prepare(packets, target, Errata::of(self.input.config.cpu));
        let memory = Memory { code: self.input.code, view: self.view.into() };
        let traced = self.input.traced_ranges.as_deref().unwrap_or_default();
        (self.is_on, self.runs.offset) = (false, start);
        if self.input.skips_guests && has_guest(packets) {
            let message =
                "a virtual machine ran here, which only ptslice's own engine leaves out".into();
            return self.lose(Gap { message, ..Gap::new(Cause::NoCode, 0) });
        }
        let result = Decoder::new(&closed, &memory, self.input.config, traced)
            .and_then(|decoder| self.follow(decoder, &memory, start, packets.len() as u64, target));
        let Err(failure) = result else { return };
        if let Some(cause) = failure.cause() {
            let message = format!("{} (libipt: {})", cause.explanation(), failure.message());
            self.lose(Gap { message, ..Gap::new(cause, 0) });
        }
    }

    fn follow(
        &mut self,
        mut decoder: Decoder<'_>,
        memory: &Memory<'_>,
        start: u64,
        length: u64,
        target: Option<u64>,
    ) -> Result<(), Failure> {
        let mut idle = 0;
        loop {
            let item = decoder.next();
            let offset = start + decoder.offset().min(length);
            idle = if offset == self.runs.offset { idle + 1 } else { 0 };
            self.runs.offset = offset;
            match item? {
                _ if idle > MAX_WITHOUT_PACKET => return Err(Failure::ENDLESS_LOOP),
                Item::Instruction(address) => {
                    self.turn_on(address);
                    self.runs.add_instruction(address);
                    self.last_address = Some(address);
                }
                Item::Event(Kind::Stopped { at }, _)
                    if Some(at) == target && decoder.is_at_end() =>
                {
                    self.turn_on(at);
                    self.runs.arrive(at);
                    return Ok(());
                }
                Item::Event(kind, tsc) => {
                    if let Some(tsc) = tsc {
                        self.set_time(tsc);
                    }
                    self.pass(kind);
                    memory.view.set(self.view);
                }
            }
        }
    }

    fn pass(&mut self, kind: Kind) {
        match kind {
            Kind::Enabled(address) => {
                self.runs.add_event(Event::Enable { address });
                self.is_on = true;
            }
            Kind::Left { to } => {
                self.runs.add_event(Event::Disable { to });
                (self.is_on, self.is_aborting) = (false, false);
            }
            Kind::Stopped { at } => {
                self.turn_on(at);
                self.runs.add_event(Event::AsyncDisable { at });
                (self.is_on, self.is_aborting) = (false, false);
            }
            Kind::Interrupted { from } => {
                self.turn_on(from);
                if std::mem::take(&mut self.is_aborting) {
                    self.runs.arrive(from);
                } else {
                    self.runs.add_event(Event::Interrupt { from });
                }
            }
            Kind::Aborted => self.is_aborting = true,
            Kind::Overflow => self.lose(Gap::new(Cause::Overflow, 0)),
            Kind::Mode(mode) => self.set_view(View { mode, ..self.view }),
            Kind::Ptwrite(value) => self.runs.add_event(Event::Ptwrite(value)),
            Kind::Other => {}
        }
    }

    fn turn_on(&mut self, address: u64) {
        if !std::mem::replace(&mut self.is_on, true) {
            self.runs.add_event(Event::Sync { address });
        }
    }

    fn set_time(&mut self, low_bits: u64) {
        let Some(clock) = self.input.config.clock else { return };
        let reference = self.input.capture.streams[self.stream].reference_tsc;
        let time = clock.perf_time(ptslice_perf::packet::whole_tsc(low_bits, reference));
        if time > self.time {
            self.time = time;
            self.runs.add_event(Event::Time(time));
        }
        if time >= self.view_expires {
            let TimedView { view, expires } = self.input.view_at(self.stream, time);
            self.view_expires = expires;
            self.set_view(View { mode: self.view.mode, ..view });
        }
    }

    fn set_view(&mut self, view: View) {
        if view != std::mem::replace(&mut self.view, view) {
            self.runs.add_event(Event::View(view));
        }
    }

    fn lose(&mut self, gap: Gap) {
        let address = if self.is_on { self.last_address } else { None };
        self.runs.add_gap(Gap { address, ..gap });
        (self.is_on, self.is_aborting) = (false, false);
    }
}

/// A period's packets as libipt gets them.
fn prepare(packets: &[u8], target: Option<u64>, errata: Errata) -> Vec<u8> {
    const FULL_FUP: u8 = 0xdd;
    const BARE_PGD: u8 = 0x01;
    let (mut prepared, mut parser) = (packets.to_vec(), Parser::default());
    let (mut at, mut is_overflowing) = (0, false);
    while let Ok((packet, length)) = errata.parse(&mut parser, &packets[at..]) {
        match packet {
            // libipt would mix in estimates, which may be ahead and would misplace samples.
            Packet::Cyc(_) => prepared[at..at + length].fill(0),
            Packet::Overflow => is_overflowing = true,
            _ => is_overflowing &= packet.ip().is_none(),
        }
        at += length;
    }
    // Left alone, libipt would stop short of the target, so it is told that tracing ends there.
    if let Some(target) = target
        && !is_overflowing
        && at == packets.len()
    {
        prepared.extend([&[FULL_FUP][..], &target.to_le_bytes(), &[BARE_PGD]].concat());
    }
    prepared
}

/// libipt would read a guest's addresses as the host's.
fn has_guest(mut packets: &[u8]) -> bool {
    let mut parser = Parser::default();
    while let Ok((packet, length)) = parser.parse(packets) {
        if matches!(packet, Packet::Pip { guest: true, .. }) {
            return true;
        }
        packets = &packets[length..];
    }
    false
}
