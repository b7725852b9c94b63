//! Reads the packets from one PSB to another, and tells the follower what they mean.

mod meaning;

use super::block::Branch;
use super::errata::Errata;
use super::follower::{Followed, Follower, Goal};
use super::header::Header;
use super::jobs::Source;
use super::leg::Legs;
use super::run::Run;
use super::time::{Tick, Timer};
use super::{Batch, Event};
use crate::capture::stream::Break;
use crate::code::{Mode, View, is_kernel};
use crate::{Cause, Gap};
use meaning::Fup;
use ptslice_perf::packet::{Ip, Malformed, Packet, Parser, find_psb};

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
    follower: Follower<'a>,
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
    /// The gap of this period in which calls went unseen.
    unseen_calls: Option<usize>,
}

impl<'a, 'c> Chunk<'a, 'c> {
    pub fn new(source: &'a Source<'c>, stream: usize, legs: &'a mut Legs, batch: Batch) -> Self {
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
            unseen_calls: None,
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
            self.decode_unbroken(&bytes[from..to], to - from, start + from as u64, needs_psb, true);
            self.offset = found.offset;
            self.lose_packets(found.cause);
            (from, needs_psb) = (to, found.needs_psb);
            self.doubts_last_ip = true;
        }
        self.decode_unbroken(&bytes[from..], length - from, start + from as u64, needs_psb, false);
        self.offset = start + length as u64;
        if length < bytes.len() {
            let header = Header::read(&bytes[length..], self.errata);
            self.finish_period(&header);
        } else {
            self.finish_stream();
        }
        self.follower.batch
    }

    /// The time in the PSB that `bytes` start with. Without one, the code is taken as it was last.
    fn time_of(&self, bytes: &[u8]) -> u64 {
        let tsc = Header::read(bytes, self.errata).tsc(self.timer);
        tsc.zip(self.source.settings.clock).map_or(u64::MAX, |(tsc, clock)| clock.perf_time(tsc))
    }

    /// What lies past `length` is only for looking ahead.
    fn decode_unbroken(
        &mut self,
        all: &[u8],
        length: usize,
        start: u64,
        needs_psb: bool,
        ends_cut: bool,
    ) {
        let bytes = &all[..length];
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
                match self.errata.parse(&mut self.parser, &bytes[at..]) {
                    Ok((Packet::Psb, _)) => at += self.pass_psb(&bytes[at..]),
                    Ok((packet, length)) => {
                        at += length;
                        result = self.apply(packet, &all[at..]);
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
    #[inline(never)]
    fn follow_plain_packets(&mut self, bytes: &[u8], at: &mut usize) -> Followed {
        // With nine bytes in hand, none of these packets needs a check of its length.
        while let Some(&[header, ref payload @ ..]) = bytes[*at..].first_chunk::<9>() {
            if let taken @ 1.. = self.follower.add_short_packets(&bytes[*at..]) {
                *at += taken;
                self.follower.use_bits_above(Run::MAX_DECISIONS)?;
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

    /// Ends one period and starts the next from nothing. Returns the header's length.
    fn pass_psb(&mut self, bytes: &[u8]) -> usize {
        let header = Header::read(bytes, self.errata);
        self.finish_period(&header);
        self.follower.forget();
        (self.parser, self.unseen_calls) = (Parser::default(), None);
        self.timer = Timer::new(
            self.source.settings,
            self.source.capture.streams[self.stream].reference_tsc,
        );
        (self.last_ip, self.doubts_last_ip) = (header.last_ip, false);
        (self.state, self.next_mode) = (State::Off, header.mode.or(self.next_mode));
        self.settle();
        for &packet in &header.timing {
            if let Some(tick) = self.timer.update(packet) {
                _ = self.set_time(tick);
            }
        }
        if let Some(address) = header.address {
            self.start(Event::Sync { address }, address);
        }
        header.length
    }

    fn finish_period(&mut self, next: &Header) {
        let result = match (self.state, next.address) {
            (State::On, Some(address)) => self.walk(Goal::Reach(address)).and_then(|()| {
                // Had the mode changed unseen, user code was read as the wrong instructions.
                let mode = self.next_mode.unwrap_or(self.follower.legs.blocks.view().mode);
                let is_same = is_kernel(address) || next.mode.is_none_or(|next| next == mode);
                if is_same { Ok(()) } else { Err(Cause::Mismatch) }
            }),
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
            // A bare stream may simply end. A last PIP proves that a write to CR3 has run.
            State::On if self.source.settings.is_raw => {
                let mut result = self.follower.use_bits_above(0);
                if let page_switches @ Some(_) = self.page_switches.checked_sub(1) {
                    let goal = Goal::Leave { to: None, traced: None, page_switches };
                    result = result.and_then(|()| self.walk(goal));
                }
                self.check(result);
            }
            _ if self.source.settings.is_raw => {}
            _ => self.lose_packets(Cause::Truncated),
        }
    }

    fn set_time(&mut self, tick: Tick) -> Followed {
        let Some(clock) = self.source.settings.clock else { return Ok(()) };
        let is_on = matches!(self.state, State::On | State::Interrupted { .. });
        if let (Tick::Firm(tsc), true) = (tick, is_on)
            && clock.perf_time(tsc) < self.view_expires
        {
            return self.follower.pass_time(clock.perf_time(tsc));
        }
        let result = if is_on { self.follower.use_bits_above(0) } else { Ok(()) };
        match tick {
            Tick::Estimate(tsc) if is_on => self.push(Event::Estimate(clock.perf_time(tsc))),
            Tick::Estimate(_) => {}
            Tick::Firm(tsc) => {
                let time = clock.perf_time(tsc);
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

    /// Of a bare stream, what leads up to a mismatch is kept, as Intel's decoder keeps it.
    fn walk(&mut self, goal: Goal<'_>) -> Followed {
        self.follower.walk(goal, self.source.settings.is_raw)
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
        } else if cause == Cause::Overwritten && !self.source.settings.is_snapshot {
            gap.message =
                "this part lies before the stream's first PSB, where decoding can start".into();
        }
        let block = address.and_then(|address| self.follower.legs.blocks.at(address));
        let is_at_return = block.is_some_and(|block| block.branch == Branch::Return);
        let gaps = &self.follower.batch.gaps;
        match self.unseen_calls.map(|index| &gaps[index]) {
            // The CPU still compresses returns to the calls that the gap hid or made us forget.
            Some(earlier) if cause == Cause::Mismatch && is_at_return => {
                (gap.cause, gap.message) = (earlier.cause, earlier.message.clone());
            }
            // An overflow empties the CPU's stack too.
            _ => self.unseen_calls = (cause != Cause::Overflow).then_some(gaps.len()),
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
