//! The status packets after a PSB, and looking ahead past packets that don't move the flow.

use super::errata::Errata;
use super::time::{Tick, Timer};
use crate::code::Mode;
use ptslice_perf::packet::{PSB, Packet, Parser};
use smallvec::SmallVec;

/// Far more than a header with its padding takes.
pub(super) const MAX_HEADER: usize = 1024;

#[derive(Default)]
pub(crate) struct Header {
    /// Where the flow is, unless tracing is off.
    pub address: Option<u64>,
    /// What the next address is compressed against.
    pub last_ip: u64,
    pub mode: Option<Mode>,
    pub timing: SmallVec<[Packet; 4]>,
    /// Up to the PSBEND, or to the overflow or damage that came instead.
    pub length: usize,
    pub is_whole: bool,
}

impl Header {
    /// Is empty unless `bytes` start with a PSB.
    pub fn read(all: &[u8], errata: Errata) -> Self {
        let bytes = &all[..all.len().min(MAX_HEADER)];
        if !bytes.starts_with(&PSB) {
            return Self::default();
        }
        let mut header = Self { length: PSB.len(), ..Self::default() };
        while let Ok((packet, length)) =
            errata.parse(&mut Parser::default(), &bytes[header.length..])
        {
            match packet {
                Packet::PsbEnd => header.is_whole = true,
                Packet::Fup(ip) => header.address = ip.expand(0),
                Packet::ModeExec { long, default_32, .. } => {
                    header.mode = Some(mode_of(long, default_32))
                }
                Packet::Tsc(_) | Packet::Tma { .. } | Packet::Cbr(_) | Packet::Mtc(_) => {
                    header.timing.push(packet);
                }
                _ if moves_flow(packet) => break,
                _ => {}
            }
            header.length += length;
            if header.is_whole {
                break;
            }
        }
        header.last_ip = header.address.unwrap_or(0);
        // Erratum BDM70: a FUP that is followed by an enable came while tracing was off.
        header.address.take_if(|_| {
            matches!(next_flow_packet(&all[header.length..], errata), Some(Packet::Enable(_)))
        });
        header
    }

    /// The header of a PSB that comes before the flow next moves.
    pub fn at_next_psb(bytes: &[u8], errata: Errata) -> Option<Self> {
        let (packet, offset) = seek_flow_packet(bytes, errata)?;
        (packet == Packet::Psb).then(|| Self::read(&bytes[offset..], errata))
    }

    pub fn tsc(&self, mut timer: Timer) -> Option<u64> {
        self.timing.iter().find_map(|&packet| match timer.update(packet)? {
            Tick::Firm(tsc) => Some(tsc),
            Tick::Estimate(_) => None,
        })
    }
}

pub(super) fn mode_of(long: bool, default_32: bool) -> Mode {
    match (long, default_32) {
        (true, _) => Mode::Bits64,
        (false, true) => Mode::Bits32,
        (false, false) => Mode::Bits16,
    }
}

pub(super) fn next_flow_packet(bytes: &[u8], errata: Errata) -> Option<Packet> {
    seek_flow_packet(bytes, errata).map(|found| found.0)
}

fn seek_flow_packet(bytes: &[u8], errata: Errata) -> Option<(Packet, usize)> {
    let (mut parser, mut offset) = (Parser::default(), 0);
    loop {
        let (packet, length) = errata.parse(&mut parser, &bytes[offset..]).ok()?;
        if moves_flow(packet) {
            return Some((packet, offset));
        }
        offset += length;
    }
}

fn moves_flow(packet: Packet) -> bool {
    packet.ip().is_some() || matches!(packet, Packet::Tnt { .. } | Packet::Overflow | Packet::Psb)
}
