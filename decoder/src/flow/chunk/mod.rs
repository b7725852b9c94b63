//! Reads the packets from one PSB to another, and drives the walker with them.

mod packets;
mod state;

pub(super) use state::ChunkDecoder;

use super::event::{Batch, Event};
use super::psb::PsbHeader;
use super::run::Run;
use super::time::{TimeTracker, Timestamp};
use super::walker::{Target, WalkResult};
use crate::capture::stream::Break;
use crate::model::{Cause, is_kernel};
use ptslice_perf::packet::{Ip, Malformed, Packet, Parser, find_psb};
use state::{Fup, State};

/// The first bytes of the packets that the inner loop reads. The TIPs differ in their address bits.
const TIP_16: u8 = 0x2d;
const TIP_32: u8 = 0x4d;
const TIP_48: u8 = 0x6d;
const MTC: u8 = 0x59;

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

    /// Whether no earlier packet changes what the next one means.
    fn is_plain(&self) -> bool {
        let expects_something = self.next_mode.is_some() || self.fup != Fup::Interrupt;
        !expects_something && !self.parser.in_block() && self.page_switches == 0
    }

    /// The inner loop. Nearly all packets are TNT, TIP, PAD or MTC; it stops at any other.
    #[inline(never)]
    fn follow_plain_packets(&mut self, bytes: &[u8], at: &mut usize) -> WalkResult {
        // With nine short packets and a TIP's bytes in hand, none needs a check of its length.
        while let Some(next) = bytes[*at..].first_chunk::<18>() {
            let taken = self.walker.add_short_packets(&next[..9]);
            *at += taken;
            let Some(&[header, ref payload @ ..]) = next[taken..].first_chunk::<9>() else { break };
            if taken > 0 {
                self.walker.use_bits_above(Run::MAX_DECISIONS)?;
            }
            if matches!(header, TIP_16 | TIP_32 | TIP_48) {
                let form = header >> 5;
                let payload = u64::from_le_bytes(*payload) & Ip::MASKS[usize::from(form)];
                let target = Ip { form, payload }.expand(self.last_ip).unwrap_or(0);
                // On a failure the packet is read again, and the flow resumes at its address.
                self.walker.branch_to(target)?;
                self.last_ip = target;
                *at += 1 + 2 * usize::from(form);
            } else if header == MTC {
                *at += 2;
                if let Some(tsc) = self.timer.pass_mtc(payload[0]) {
                    self.set_time(Timestamp::Measured(tsc))?;
                }
            } else if taken == 0 {
                break;
            }
        }
        Ok(())
    }

    /// Ends one period and starts the next from nothing. Returns the header's length.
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
