//! Reads the packets from one PSB to another, and tells the follower what they mean.

use super::errata::Errata;
use super::follower::{Followed, Follower, Goal};
use super::header::{Header, mode_of, next_flow_packet};
use super::jobs::Source;
use super::leg::Legs;
use super::time::{Tick, Timer};
use super::{Batch, Event};
use crate::capture::stream::Break;
use crate::code::{Mode, View};
use crate::packet::{Ip, Malformed, Packet, Parser, find_psb};
use crate::{Cause, Gap};

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// The follower knows where the flow is.
    On,
    /// After a FUP, until a packet says where the flow went.
    Interrupted {
        is_abort: bool,
    },
    Off,
    /// After a gap, until a packet has an address with code.
    Lost,
}

pub(super) struct Chunk<'a, 'c> {
    source: &'a Source<'c>,
    stream: usize,
    follower: Follower<'a, 'c>,
    errata: Errata,
    parser: Parser,
    timer: Timer,
    state: State,
    last_ip: u64,
    /// After lost bytes, the upper part of `last_ip` may not be what the CPU compresses against.
    doubts_last_ip: bool,
    /// Of the packet being read.
    offset: u64,
    /// What the next FUP means.
    fup: Fup,
    next_mode: Option<Mode>,
    /// PIP packets since the flow last moved by a TIP.
    page_switches: u32,
    /// The latest firm time, if it came while tracing was off.
    held_time: Option<u64>,
    view_expires: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fup {
    Interrupt,
    Abort,
    /// It only says where the packet before it happened.
    Status,
}

impl<'a, 'c> Chunk<'a, 'c> {
    pub fn new(
        source: &'a Source<'c>,
        stream: usize,
        legs: &'a mut Legs<'c>,
        batch: Batch,
    ) -> Self {
        Self {
            source,
            stream,
            follower: Follower::new(legs, batch),
            errata: Errata::of(source.settings.cpu),
            parser: Parser::default(),
            timer: Timer::new(source.settings, source.capture.streams[stream].reference_tsc),
            state: State::Off,
            last_ip: 0,
            doubts_last_ip: false,
            offset: 0,
            fup: Fup::Interrupt,
            next_mode: None,
            page_switches: 0,
            held_time: None,
            view_expires: 0,
        }
    }

    /// Decodes `bytes[..length]`, which lie at `start` in the stream. What follows them begins
    /// with a PSB, whose header says how far the flow got before it.
    pub fn decode(mut self, bytes: &[u8], start: u64, length: usize, breaks: &[Break]) -> Batch {
        let view = self.source.view_at(self.stream, self.time_of(bytes)).0;
        self.follower.legs.set_view(view);
        self.push(Event::View(view));
        let (mut from, mut needs_psb) = (0, true);
        for found in breaks {
            let to = (found.offset - start) as usize;
            self.decode_unbroken(&bytes[from..to], start + from as u64, needs_psb, true);
            self.offset = found.offset;
            self.lose_packets(found.cause);
            (from, needs_psb) = (to, found.needs_psb);
            self.doubts_last_ip = true;
        }
        self.decode_unbroken(&bytes[from..length], start + from as u64, needs_psb, false);
        self.offset = start + length as u64;
        if length < bytes.len() {
            let header = Header::read(&bytes[length..]);
            self.finish_period(&header);
        } else {
            self.finish_stream();
        }
        self.follower.batch
    }

    /// The time in the PSB that `bytes` start with. Without one, the code is taken as it was last.
    fn time_of(&self, bytes: &[u8]) -> u64 {
        let tsc = Header::read(bytes).tsc(self.timer);
        tsc.zip(self.source.settings.clock).map_or(u64::MAX, |(tsc, clock)| clock.to_ns(tsc))
    }

    fn decode_unbroken(&mut self, bytes: &[u8], start: u64, needs_psb: bool, ends_cut: bool) {
        let mut at = if needs_psb { find_psb(bytes).unwrap_or(bytes.len()) } else { 0 };
        if bytes[..at].iter().any(|&byte| byte != 0) && self.state != State::Lost {
            self.offset = start;
            self.lose(Cause::Overwritten, None);
        }
        while at < bytes.len() {
            let mut result = Ok(());
            if self.state == State::On && self.is_plain() {
                result = self.follow_plain_packets(bytes, &mut at);
            }
            self.offset = start + at as u64;
            if result.is_ok() && at < bytes.len() {
                match self.parse(&bytes[at..]) {
                    Ok((Packet::Psb, _)) => at += self.pass_psb(&bytes[at..]),
                    Ok((packet, length)) => {
                        at += length;
                        result = self.apply(packet, &bytes[at..]);
                    }
                    Err(Malformed::Cut) if ends_cut => return,
                    Err(malformed) => {
                        let is_cut = malformed == Malformed::Cut;
                        self.lose_packets(if is_cut { Cause::Truncated } else { Cause::BadPacket });
                        at += 1 + find_psb(&bytes[at + 1..]).unwrap_or(bytes.len());
                    }
                }
            }
            self.check(result);
        }
    }

    fn is_plain(&self) -> bool {
        let expects_something = self.next_mode.is_some() || self.fup != Fup::Interrupt;
        !expects_something && !self.parser.in_block() && self.page_switches == 0
    }

    /// The inner loop. Nearly all packets are TNT, TIP, PAD or MTC; it stops at any other.
    fn follow_plain_packets(&mut self, bytes: &[u8], at: &mut usize) -> Followed {
        // With nine bytes in hand, none of these packets needs a check of its length.
        while let Some(&[header, ref payload @ ..]) = bytes[*at..].first_chunk::<9>() {
            if header & 1 == 0 {
                match header {
                    0 => {}
                    2 => break,
                    _ => self.follower.add_bits(u64::from(header >> 1))?,
                }
                *at += 1;
            } else if matches!(header, 0x2d | 0x4d | 0x6d) {
                let form = header >> 5;
                let payload = u64::from_le_bytes(*payload) & Ip::MASKS[usize::from(form)];
                let target = Ip { form, payload }.expand(self.last_ip).unwrap_or(0);
                // On a failure the packet is read again, and the flow resumes at its address.
                self.follower.branch_to(target)?;
                self.last_ip = target;
                *at += 1 + 2 * usize::from(form);
            } else if header == 0x59 {
                *at += 2;
                if let Some(tsc) = self.timer.pass_mtc(payload[0]) {
                    self.set_time(Tick::Firm(tsc))?;
                }
            } else {
                break;
            }
        }
        Ok(())
    }

    fn parse(&mut self, bytes: &[u8]) -> Result<(Packet, usize), Malformed> {
        match self.parser.parse(bytes)? {
            // The OVF's first byte was taken for the CYC's last.
            (Packet::Cyc(_), length @ 2..)
                if self.errata.skd007 && bytes[length - 1..].starts_with(b"\x02\xf3") =>
            {
                Ok((Packet::Overflow, length + 1))
            }
            parsed => Ok(parsed),
        }
    }

    fn apply(&mut self, packet: Packet, rest: &[u8]) -> Followed {
        if let Some(tick) = self.timer.update(packet) {
            return self.set_time(tick);
        }
        let address = packet.ip().and_then(|ip| self.expand(ip));
        match packet {
            Packet::Tnt { marked, .. } => return self.pass_bits(marked),
            Packet::Tip(_) => self.pass_tip(address),
            Packet::Fup(_) => self.pass_fup(address, rest),
            Packet::Enable(_) => self.enable(address),
            Packet::Disable(_) => self.disable(address),
            Packet::Overflow => self.lose_packets(Cause::Overflow),
            Packet::ModeExec { long, default_32, .. } => {
                self.next_mode = Some(mode_of(long, default_32));
                if self.fup == Fup::Interrupt {
                    self.fup = Fup::Status;
                }
            }
            Packet::ModeTsx { aborted, .. } if self.state == State::On => {
                self.fup = if aborted { Fup::Abort } else { Fup::Status };
            }
            Packet::Pip { .. } => self.page_switches += 1,
            Packet::Ptwrite { value, .. } if self.state == State::On => {
                self.follower.use_bits_above(0)?;
                self.push(Event::Ptwrite(value));
            }
            _ => {}
        }
        if packet.announces_fup() {
            self.fup = Fup::Status;
        }
        Ok(())
    }

    fn expand(&mut self, ip: Ip) -> Option<u64> {
        let address = ip.expand(self.last_ip).filter(|_| !(self.doubts_last_ip && ip.form == 1))?;
        (self.last_ip, self.doubts_last_ip) = (address, false);
        Some(address)
    }

    fn pass_bits(&mut self, marked: u64) -> Followed {
        match self.state {
            State::On => self.follower.add_bits(marked),
            State::Lost => Ok(()),
            _ => Err(Cause::Mismatch),
        }
    }

    fn pass_tip(&mut self, address: Option<u64>) {
        let result = match (self.state, address) {
            (State::On, Some(target)) => self.follower.branch_to(target),
            (State::Interrupted { is_abort }, Some(target)) => {
                if !is_abort {
                    self.push(Event::Interrupt { from: self.follower.address });
                }
                (self.state, self.follower.address) = (State::On, target);
                Ok(())
            }
            (State::Lost, _) => Ok(()),
            _ => Err(Cause::Mismatch),
        };
        self.check(result);
        self.settle();
        self.resume_if_lost(address);
    }

    fn pass_fup(&mut self, address: Option<u64>, rest: &[u8]) {
        let meaning = std::mem::replace(&mut self.fup, Fup::Interrupt);
        let next = next_flow_packet(rest);
        let Some(address) = address else { return };
        if self.state == State::On {
            let result = self.follower.walk(Goal::Reach(address));
            if result.is_ok() || meaning == Fup::Abort && self.errata.bdm64 {
                self.follower.address = address;
            } else {
                self.check(result);
            }
        } else if self.state == State::Lost && self.is_after_overflow() {
            // Errata BDM70 and APL12: tracing is off, whatever the FUP suggests.
            let is_off = matches!(next, Some(Packet::Enable(_)))
                || self.errata.apl12
                    && Header::at_next_psb(rest).is_some_and(|h| h.address.is_none());
            if !is_off {
                self.settle();
                self.resume_if_lost(Some(address));
            }
            return;
        }
        match meaning {
            Fup::Status => self.settle(),
            _ if self.state == State::On => {
                self.state = State::Interrupted { is_abort: meaning == Fup::Abort };
            }
            _ => {}
        }
    }

    /// The first FUP after an overflow says where tracing goes on. Any later one is an interrupt.
    fn is_after_overflow(&self) -> bool {
        let gap = self.follower.batch.gaps.last();
        gap.is_some_and(|gap| gap.cause == Cause::Overflow) && self.follower.address == 0
    }

    fn enable(&mut self, address: Option<u64>) {
        if matches!(self.state, State::On | State::Interrupted { .. }) {
            self.check(Err(Cause::Mismatch));
        }
        self.settle();
        match address {
            Some(address) => self.start(Event::Enable { address }, address),
            None => self.check(Err(Cause::Mismatch)),
        }
    }

    fn disable(&mut self, to: Option<u64>) {
        match self.state {
            State::On => {
                let traced = self.source.traced_ranges.as_deref();
                // perf never filters by CR3, and no PIP need follow a write that changes nothing.
                let page_switches = self.source.settings.is_raw.then_some(self.page_switches);
                let result = self.follower.walk(Goal::Leave { to, traced, page_switches });
                self.check(result);
                self.push(Event::Leave { to: to.unwrap_or(0) });
            }
            State::Interrupted { .. } => self.push(Event::Stop { at: self.follower.address }),
            State::Lost => self.push(Event::Leave { to: 0 }),
            State::Off => {}
        }
        self.state = State::Off;
        self.settle();
    }

    fn resume_if_lost(&mut self, address: Option<u64>) {
        let Some(address) = address.filter(|_| self.state == State::Lost) else { return };
        self.follower.address = address;
        if self.follower.legs.blocks.at(address).is_some() {
            self.start(Event::Sync { address }, address);
        }
    }

    fn start(&mut self, event: Event, address: u64) {
        if let Some(time) = self.held_time.take() {
            self.push(Event::Time(time));
        }
        self.push(event);
        (self.state, self.follower.address) = (State::On, address);
    }

    /// The flow has moved by a packet with an address, which ends what earlier packets announced.
    fn settle(&mut self) {
        (self.fup, self.page_switches) = (Fup::Interrupt, 0);
        if let Some(mode) = self.next_mode.take() {
            self.set_view(View { mode, ..self.follower.legs.blocks.view() });
        }
    }

    /// Ends one period and starts the next from nothing. Returns the header's length.
    fn pass_psb(&mut self, bytes: &[u8]) -> usize {
        let header = Header::read(bytes);
        self.finish_period(&header);
        self.follower.forget();
        self.parser = Parser::default();
        self.timer = Timer::new(
            self.source.settings,
            self.source.capture.streams[self.stream].reference_tsc,
        );
        (self.last_ip, self.doubts_last_ip) = (header.address.unwrap_or(0), false);
        (self.state, self.next_mode) = (State::Off, header.mode.or(self.next_mode));
        self.settle();
        for &packet in &header.timing {
            if let Some(tick) = self.timer.update(packet) {
                _ = self.set_time(tick);
            }
        }
        // Erratum BDM70: a FUP that is followed by an enable came while tracing was off.
        let is_off = matches!(next_flow_packet(&bytes[header.length..]), Some(Packet::Enable(_)));
        if let Some(address) = header.address.filter(|_| !is_off) {
            self.start(Event::Sync { address }, address);
        }
        header.length
    }

    fn finish_period(&mut self, next: &Header) {
        let result = match (self.state, next.address) {
            (State::On, Some(address)) => self.follower.walk(Goal::Reach(address)),
            (State::On, None) if next.is_whole => {
                self.follower.use_bits_above(0).and(Err(Cause::Mismatch))
            }
            (State::On, None) => self.follower.use_bits_above(0),
            (State::Interrupted { .. }, _) => Err(Cause::Mismatch),
            _ => Ok(()),
        };
        self.check(result);
    }

    fn finish_stream(&mut self) {
        match self.state {
            State::Off | State::Lost => {}
            // A bare stream may simply end, and Intel's decoder then goes on to the next branch.
            State::On if self.source.settings.is_raw => {
                let goal = Goal::Leave { to: None, traced: None, page_switches: None };
                let result = self.follower.use_all_bits();
                self.check(result);
                _ = result.and_then(|()| self.follower.walk(goal));
            }
            _ if self.source.settings.is_raw => {}
            _ => self.lose_packets(Cause::Truncated),
        }
    }

    fn set_time(&mut self, tick: Tick) -> Followed {
        let Some(clock) = self.source.settings.clock else { return Ok(()) };
        let is_on = matches!(self.state, State::On | State::Interrupted { .. });
        if let (Tick::Firm(tsc), true) = (tick, is_on)
            && clock.to_ns(tsc) < self.view_expires
        {
            return self.follower.pass_time(clock.to_ns(tsc));
        }
        let result = if is_on { self.follower.use_bits_above(0) } else { Ok(()) };
        match tick {
            Tick::Estimate(tsc) if is_on => self.push(Event::Estimate(clock.to_ns(tsc))),
            Tick::Estimate(_) => {}
            Tick::Firm(tsc) => {
                let time = clock.to_ns(tsc);
                if is_on {
                    self.push(Event::Time(time))
                } else {
                    self.held_time = Some(time)
                }
                if time >= self.view_expires {
                    self.change_view(time);
                }
            }
        }
        result
    }

    fn change_view(&mut self, time: u64) {
        let (view, expires) = self.source.view_at(self.stream, time);
        self.view_expires = expires;
        self.set_view(View { mode: self.follower.legs.blocks.view().mode, ..view });
    }

    fn set_view(&mut self, view: View) {
        if view != self.follower.legs.blocks.view() {
            self.follower.legs.set_view(view);
            self.push(Event::View(view));
        }
    }

    #[inline]
    fn check(&mut self, result: Followed) {
        if let Err(cause) = result {
            self.lose(cause, Some(self.follower.address));
        }
    }

    /// Packets are missing here, but the bits that came before are good.
    fn lose_packets(&mut self, cause: Cause) {
        let is_on = matches!(self.state, State::On | State::Interrupted { .. });
        if self.state == State::On {
            _ = self.follower.use_bits_above(0);
        }
        self.lose(cause, is_on.then_some(self.follower.address));
        (self.follower.address, self.parser) = (0, Parser::default());
        if cause != Cause::Overflow {
            self.timer.lose_track();
        }
    }

    #[cold]
    fn lose(&mut self, cause: Cause, address: Option<u64>) {
        let cpu = self.source.capture.streams[self.stream].cpu;
        let mut gap = Gap { cpu, address, ..Gap::new(cause, self.offset) };
        if let (Cause::NoCode, Some(address)) = (cause, address) {
            gap.message =
                self.source.code.explain_missing(self.follower.legs.blocks.view(), address);
        }
        if let Some(time) = self.held_time.take() {
            self.push(Event::Time(time));
        }
        self.push(Event::Gap(self.follower.batch.gaps.len() as u32));
        self.follower.batch.gaps.push(gap);
        self.follower.forget();
        (self.state, self.fup) = (State::Lost, Fup::Interrupt);
    }

    #[inline]
    fn push(&mut self, event: Event) {
        self.follower.batch.events.push(event);
    }
}
