//! PSB+, the status packets after a PSB, and looking ahead past packets that don't move the flow.

use super::errata::Errata;
use super::time::{TimeTracker, Timestamp};
use crate::model::Mode;
use ptslice_perf::packet::{PSB, Packet, Parser};
use smallvec::SmallVec;

/// Far more than a header with its padding takes.
pub(super) const MAX_PSB_HEADER: usize = 1024;

#[derive(Default)]
pub(crate) struct PsbHeader {
    /// Where the flow is, unless tracing is off.
    pub address: Option<u64>,
    /// What the next address is compressed against.
    pub last_ip: u64,
    pub mode: Option<Mode>,
    /// The NR bit of its PIP, if it has one: whether a virtual machine runs.
    pub in_guest: Option<bool>,
    pub timing: SmallVec<[Packet; 4]>,
    /// Up to the PSBEND, or to the overflow or damage that came instead.
    pub length: usize,
    /// Whether it ended in a PSBEND.
    pub is_whole: bool,
}

impl PsbHeader {
    /// Is empty unless `bytes` start with a PSB.
    pub fn read(all: &[u8], errata: Errata) -> Self {
        let bytes = &all[..all.len().min(MAX_PSB_HEADER)];
        if !bytes.starts_with(&PSB) {
            return Self::default();
        }
        let mut header = Self { length: PSB.len(), ..Self::default() };
        while let Ok((packet, length)) =
            errata.parse(&mut Parser::default(), &bytes[header.length..])
        {
            match packet {
                Packet::PsbEnd => header.is_whole = true,
                Packet::Pip { guest, .. } => header.in_guest = Some(guest),
                Packet::Fup(ip) => header.address = ip.expand(0),
                Packet::ModeExec { .. } => header.mode = mode_of(packet),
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
        if header.address.is_some()
            && NextFlow::of(&all[header.length..], errata) == NextFlow::Enable
        {
            header.address = None;
        }
        header
    }

    /// The header of a PSB that comes before the flow next moves.
    pub fn at_next_psb(bytes: &[u8], errata: Errata) -> Option<Self> {
        let NextFlow::Psb { offset } = NextFlow::of(bytes, errata) else { return None };
        Some(Self::read(&bytes[offset..], errata))
    }

    pub fn tsc(&self, mut timer: TimeTracker) -> Option<u64> {
        self.timing.iter().find_map(|&packet| match timer.update(packet)? {
            Timestamp::Measured(tsc) => Some(tsc),
            Timestamp::Estimate(_) => None,
        })
    }
}

/// The mode that a MODE.Exec packet sets.
pub(super) fn mode_of(packet: Packet) -> Option<Mode> {
    match packet {
        Packet::ModeExec { long: true, .. } => Some(Mode::Bits64),
        Packet::ModeExec { default_32: true, .. } => Some(Mode::Bits32),
        Packet::ModeExec { .. } => Some(Mode::Bits16),
        _ => None,
    }
}

/// The next packet that moves the flow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NextFlow {
    Enable,
    Disable,
    Psb { offset: usize },
    OtherOrNone,
}

impl NextFlow {
    pub fn of(bytes: &[u8], errata: Errata) -> Self {
        let (mut parser, mut offset) = (Parser::default(), 0);
        loop {
            match &errata.parse(&mut parser, &bytes[offset..]) {
                Ok((Packet::Enable(_), _)) => return Self::Enable,
                Ok((Packet::Disable(_), _)) => return Self::Disable,
                Ok((Packet::Psb, _)) => return Self::Psb { offset },
                Ok((packet, length)) if !moves_flow(*packet) => offset += length,
                _ => return Self::OtherOrNone,
            }
        }
    }
}

#[inline(always)]
fn moves_flow(packet: Packet) -> bool {
    packet.ip().is_some() || matches!(packet, Packet::Tnt { .. } | Packet::Overflow | Packet::Psb)
}
