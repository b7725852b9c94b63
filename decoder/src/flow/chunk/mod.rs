//! Reads the packets from one PSB to another, and drives the walker with them.

mod packets;
mod state;

pub(super) use state::ChunkDecoder;

use super::event::{Batch, Event};
use super::psb::PsbHeader;
use super::time::TimeTracker;
use super::walker::Target;
use crate::capture::stream::Break;
use crate::model::{Cause, is_kernel};
use ptslice_perf::packet::{Malformed, Packet, Parser, find_psb};
use state::{Fup, State};

const PAD: u8 = 0;
/// Fewer bytes are read faster packet by packet. With CYC packets, few stretches are longer.
const MIN_STRETCH: usize = 3;

/// What became of a stretch of so many bytes.
enum Followed {
    Wholly(usize),
    Not(usize),
}

/// Bytes with no break among them.
struct Segment<'a> {
    /// The segment, and then what follows it, for looking ahead.
    all: &'a [u8],
    length: usize,
    /// Its offset in the stream.
    start: u64,
    /// Whether it may start inside a packet.
    needs_psb: bool,
    /// Whether it ends at a break, and so perhaps inside a packet.
    ends_cut: bool,
}

impl ChunkDecoder<'_, '_> {
    /// Decodes `bytes[..length]`, which lie at `start` in the stream. What follows them begins
    /// with a PSB, whose header says how far the flow got before it.
    pub fn decode(mut self, bytes: &[u8], start: u64, length: usize, breaks: &[Break]) -> Batch {
        let view = self.input.view_at(self.stream, self.time_of(bytes)).view;
        self.walker.paths.set_view(view);
        self.push(Event::View(view));
        let (mut from, mut needs_psb) = (0, true);
        for found in breaks {
            let to = (found.offset - start) as usize;
            self.decode_segment(Segment {
                all: &bytes[from..to],
                length: to - from,
                start: start + from as u64,
                needs_psb,
                ends_cut: true,
            });
            self.offset = found.offset;
            self.lose_packets(found.cause);
            (from, needs_psb) = (to, found.needs_psb);
            self.doubts_last_ip = true;
        }
        self.decode_segment(Segment {
            all: &bytes[from..],
            length: length - from,
            start: start + from as u64,
            needs_psb,
            ends_cut: false,
        });
        self.offset = start + length as u64;
        if length < bytes.len() {
            let header = PsbHeader::read(&bytes[length..], self.errata);
            self.finish_period(&header);
        } else {
            self.finish_stream();
        }
        self.walker.batch
    }

    /// The time in the PSB that `bytes` start with. Without one, the latest code is used.
    fn time_of(&self, bytes: &[u8]) -> u64 {
        let tsc = PsbHeader::read(bytes, self.errata).tsc(self.timer);
        tsc.and_then(|tsc| self.input.config.perf_time(tsc)).unwrap_or(u64::MAX)
    }

    fn decode_segment(&mut self, segment: Segment<'_>) {
        let Segment { all, length, start, needs_psb, ends_cut } = segment;
        let bytes = &all[..length];
        let mut at = if needs_psb { find_psb(bytes).unwrap_or(bytes.len()) } else { 0 };
        if bytes[..at].iter().any(|&byte| byte != 0) && self.state != State::Lost {
            self.offset = start;
            self.lose(Cause::Overwritten, None);
        }
        // Up to here, the packets are those of a stretch that didn't simply fit the code.
        let mut singly_until = 0;
        while at < bytes.len() {
            if self.state == State::On && at >= singly_until && self.is_plain() {
                match self.follow_stretch(&bytes[at..]) {
                    Followed::Wholly(length) => at += length,
                    Followed::Not(length) => singly_until = at + length,
                }
            }
            while bytes.get(at) == Some(&PAD) {
                at += 1;
            }
            self.offset = start + at as u64;
            match self.errata.parse(&mut self.parser, &bytes[at..]) {
                Ok((Packet::Psb, _)) => at += self.pass_psb(&bytes[at..]),
                Ok((packet, length)) => {
                    at += length;
                    let result = self.apply(packet, &all[at..]);
                    self.check(result);
                }
                Err(Malformed::Cut) if ends_cut || at == bytes.len() => return,
                Err(malformed) => {
                    let is_cut = malformed == Malformed::Cut;
                    self.lose_packets(if is_cut { Cause::Truncated } else { Cause::BadPacket });
                    at += 1 + find_psb(&bytes[at + 1..]).unwrap_or(bytes.len());
                }
            }
        }
    }

    /// Whether no earlier packet changes what the next one means.
    fn is_plain(&self) -> bool {
        let expects_something = self.next_mode.is_some() || self.fup != Fup::Interrupt;
        !expects_something && !self.parser.in_block() && self.page_switches == 0
    }

    /// Nearly all packets are TNT, TIP, PAD or MTC. This takes those that `bytes` start with.
    #[inline(never)]
    fn follow_stretch(&mut self, bytes: &[u8]) -> Followed {
        let Some(leftover) = self.walker.leftover(self.last_ip) else { return Followed::Not(0) };
        let (mut timer, clock, expires) = (self.timer, self.input.config.clock, self.view_expires);
        let length = self.stretch.scan(bytes, leftover, |mtc| {
            let mut later = timer;
            let time = clock?.perf_time(later.pass_mtc(mtc)?);
            (time < expires).then(|| {
                timer = later;
                time
            })
        });
        if length < MIN_STRETCH || !self.walker.follow(&self.stretch) {
            return Followed::Not(length + 1);
        }
        (self.timer, self.last_ip) = (timer, self.stretch.last_ip());
        Followed::Wholly(length)
    }

    /// Ends one period and starts the next from nothing. Returns the header's length.
    #[inline(never)]
    fn pass_psb(&mut self, bytes: &[u8]) -> usize {
        let header = PsbHeader::read(bytes, self.errata);
        self.finish_period(&header);
        let in_guest = header.in_guest.unwrap_or(self.state == State::InGuest);
        self.walker.forget();
        (self.parser, self.gap_that_hid_calls) = (Parser::default(), None);
        self.timer = TimeTracker::new(
            self.input.config,
            self.input.capture.streams[self.stream].reference_tsc,
        );
        (self.last_ip, self.doubts_last_ip) = (header.last_ip, false);
        (self.state, self.next_mode) = (State::Off, header.mode.or(self.next_mode));
        self.end_compound_event();
        for &packet in &header.timing {
            if let Some(tick) = self.timer.update(packet) {
                _ = self.set_time(tick);
            }
        }
        if in_guest && self.input.skips_guests {
            self.state = State::InGuest;
        } else if let Some(address) = header.address {
            self.start(Event::Sync { address }, address);
        }
        header.length
    }

    fn finish_period(&mut self, next: &PsbHeader) {
        let result = match (self.state, next.address) {
            (State::On, Some(address)) => self.walk(Target::Address(address)).and_then(|()| {
                // Had the mode changed unseen, user code was read as the wrong instructions.
                let mode = self.next_mode.unwrap_or(self.walker.paths.blocks.view().mode);
                let is_same = is_kernel(address) || next.mode.is_none_or(|next| next == mode);
                if is_same { Ok(()) } else { Err(Cause::Mismatch) }
            }),
            (State::On, None) if next.is_whole => {
                self.walker.use_bits_above(0).and(Err(Cause::Mismatch))
            }
            (State::On, None) => self.walker.use_bits_above(0),
            (State::Interrupted | State::Aborted, _) => Err(Cause::Mismatch),
            (State::InGuest, _) if next.in_guest == Some(false) => Err(Cause::Mismatch),
            _ => Ok(()),
        };
        self.check(result);
    }

    fn finish_stream(&mut self) {
        match self.state {
            State::Off | State::Lost => {}
            // A bare stream may simply end. A last PIP proves that a write to CR3 has run.
            State::On if self.input.config.is_raw => {
                let mut result = self.walker.use_bits_above(0);
                if let page_switches @ Some(_) = self.page_switches.checked_sub(1) {
                    let target = Target::Disable { to: None, traced: None, page_switches };
                    result = result.and_then(|()| self.walk(target));
                }
                self.check(result);
            }
            _ if self.input.config.is_raw => {}
            _ => self.lose_packets(Cause::Truncated),
        }
    }
}
