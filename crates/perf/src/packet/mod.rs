//! Intel PT's packets (Intel SDM volume 3, "Intel Processor Trace").

mod text;

use std::sync::LazyLock;

pub const PSB: [u8; 16] = *b"\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packet {
    Pad,
    Psb,
    PsbEnd,
    Overflow,
    Stop,
    /// Branch decisions, oldest first, under a leading 1.
    Tnt {
        marked: u64,
        long: bool,
    },
    Tip(Ip),
    Enable(Ip),
    Disable(Ip),
    Fup(Ip),
    ModeExec {
        long: bool,
        default_32: bool,
        interrupts: bool,
    },
    ModeTsx {
        inside: bool,
        aborted: bool,
    },
    Pip {
        cr3: u64,
        guest: bool,
    },
    Vmcs(u64),
    Tsc(u64),
    Tma {
        ctc: u16,
        fast: u16,
    },
    Cbr(u8),
    Mtc(u8),
    Cyc(u64),
    Maintenance(u64),
    ExStop {
        has_ip: bool,
    },
    Mwait {
        hints: u32,
        extensions: u32,
    },
    PowerEntry(u16),
    PowerExit(u64),
    Ptwrite {
        value: u64,
        wide: bool,
        has_ip: bool,
    },
    Cfe {
        kind: u8,
        vector: u8,
        has_ip: bool,
    },
    Evd {
        kind: u8,
        value: u64,
    },
    Trigger {
        sources: u8,
        instructions: Option<u16>,
        has_ip: bool,
    },
    BlockBegin {
        kind: u8,
        item_size: u8,
    },
    BlockItem {
        id: u8,
        value: u64,
    },
    BlockEnd {
        has_ip: bool,
    },
}

impl Packet {
    #[inline]
    pub fn ip(&self) -> Option<Ip> {
        match *self {
            Self::Tip(ip) | Self::Enable(ip) | Self::Disable(ip) | Self::Fup(ip) => Some(ip),
            _ => None,
        }
    }

    /// Whether a FUP follows that only says where this packet's event happened.
    #[inline]
    pub fn announces_fup(&self) -> bool {
        matches!(
            self,
            Self::Ptwrite { has_ip: true, .. }
                | Self::ExStop { has_ip: true }
                | Self::Cfe { has_ip: true, .. }
                | Self::Trigger { has_ip: true, .. }
                | Self::BlockEnd { has_ip: true }
        )
    }
}

/// An address, compressed against the last one that was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ip {
    /// The header's IPBytes field.
    pub form: u8,
    pub payload: u64,
}

impl Ip {
    /// The payload's length by form; the reserved forms have none that fits.
    pub const LENGTHS: [usize; 8] = [0, 2, 4, 6, 6, usize::MAX, 8, usize::MAX];
    pub const MASKS: [u64; 8] = [0, 0xffff, 0xffff_ffff, !0 >> 16, !0 >> 16, 0, !0, 0];
    const SIGN_EXTENDED: u8 = 3;

    /// The whole address, unless it is suppressed.
    #[inline]
    pub fn expand(self, last: u64) -> Option<u64> {
        match self.form {
            0 => None,
            Self::SIGN_EXTENDED => Some(((self.payload << 16) as i64 >> 16) as u64),
            form => Some(last & !Self::MASKS[form as usize & 7] | self.payload),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Malformed {
    /// The bytes end inside a packet.
    Cut,
    Unknown,
}

/// Reads packets one after another. Its only state is the size of a PEBS block's items, which
/// look like TNT packets.
#[derive(Clone, Copy, Default)]
pub struct Parser {
    item_size: u8,
}

type Parsed = Result<(Packet, usize), Malformed>;

impl Parser {
    #[inline]
    pub fn in_block(self) -> bool {
        self.item_size != 0
    }

    /// The first packet of `bytes`, and its length.
    #[inline(always)]
    pub fn parse(&mut self, bytes: &[u8]) -> Parsed {
        const BLOCK_BEGIN: [u8; 2] = [0x02, 0x63];
        let &header = bytes.first().ok_or(Malformed::Cut)?;
        // Inlined, the caller's choice by the kind of packet becomes one with that by its header.
        if self.in_block() || bytes.starts_with(&BLOCK_BEGIN) {
            self.parse_at_block(header, bytes)
        } else {
            parse_plain(header, bytes)
        }
    }

    #[cold]
    fn parse_at_block(&mut self, header: u8, bytes: &[u8]) -> Parsed {
        let parsed = if self.in_block() && header & 7 == 4 {
            let length = 1 + usize::from(self.item_size);
            (Packet::BlockItem { id: header >> 3, value: field(bytes, 1, length)? }, length)
        } else {
            parse_plain(header, bytes)?
        };
        match parsed.0 {
            Packet::BlockBegin { item_size, .. } => self.item_size = item_size,
            Packet::BlockEnd { .. } | Packet::Overflow | Packet::Psb | Packet::Tnt { .. } => {
                self.item_size = 0;
            }
            Packet::Tip(_) | Packet::Enable(_) | Packet::Disable(_) => self.item_size = 0,
            _ => {}
        }
        Ok(parsed)
    }
}

/// Bytes `start..end` as a little-endian number.
#[inline(always)]
fn field(bytes: &[u8], start: usize, end: usize) -> Result<u64, Malformed> {
    if let Some(word) = bytes.get(start..).and_then(<[u8]>::first_chunk) {
        let unused = u64::MAX.unbounded_shl(8 * (end - start) as u32);
        return Ok(u64::from_le_bytes(*word) & !unused);
    }
    let bytes = bytes.get(start..end).ok_or(Malformed::Cut)?;
    Ok(bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

/// The address of a TIP or its like, and the packet's length.
#[inline(always)]
fn parse_ip(header: u8, bytes: &[u8]) -> Result<(Ip, usize), Malformed> {
    let form = header >> 5;
    let length = Ip::LENGTHS[form as usize].checked_add(1).ok_or(Malformed::Unknown)?;
    Ok((Ip { form, payload: field(bytes, 1, length)? }, length))
}

#[inline(always)]
fn parse_plain(header: u8, bytes: &[u8]) -> Parsed {
    match header {
        0x00 => Ok((Packet::Pad, 1)),
        0x02 => parse_extended(bytes),
        0x19 => Ok((Packet::Tsc(field(bytes, 1, 8)?), 8)),
        0x59 => Ok((Packet::Mtc(field(bytes, 1, 2)? as u8), 2)),
        0x99 => parse_mode(field(bytes, 1, 2)?),
        0xd9 => {
            let (flags, sources) = (field(bytes, 1, 2)?, field(bytes, 2, 3)? as u8);
            let length = if flags & 0x40 != 0 { 5 } else { 3 };
            let instructions =
                if length == 5 { Some(field(bytes, 3, length)? as u16) } else { None };
            Ok((Packet::Trigger { sources, instructions, has_ip: flags & 0x80 != 0 }, length))
        }
        _ if header & 1 == 0 => {
            Ok((Packet::Tnt { marked: u64::from(header >> 1), long: false }, 1))
        }
        _ if header & 3 == 3 => parse_cycles(header, bytes),
        _ => match header & 0x1f {
            0x0d => parse_ip(header, bytes).map(|(ip, length)| (Packet::Tip(ip), length)),
            0x11 => parse_ip(header, bytes).map(|(ip, length)| (Packet::Enable(ip), length)),
            0x01 => parse_ip(header, bytes).map(|(ip, length)| (Packet::Disable(ip), length)),
            0x1d => parse_ip(header, bytes).map(|(ip, length)| (Packet::Fup(ip), length)),
            _ => Err(Malformed::Unknown),
        },
    }
}

#[inline(always)]
fn parse_mode(mode: u64) -> Parsed {
    let bit = |n: u32| mode >> n & 1 != 0;
    match mode >> 5 {
        0 => Ok((Packet::ModeExec { long: bit(0), default_32: bit(1), interrupts: bit(2) }, 2)),
        1 => Ok((Packet::ModeTsx { inside: bit(0), aborted: bit(1) }, 2)),
        _ => Err(Malformed::Unknown),
    }
}

fn parse_cycles(header: u8, bytes: &[u8]) -> Parsed {
    let (mut cycles, mut length, mut goes_on) = (u64::from(header >> 3), 1, header & 4 != 0);
    while goes_on {
        let byte = field(bytes, length, length + 1)?;
        cycles |= (byte >> 1).checked_shl(length as u32 * 7 - 2).ok_or(Malformed::Unknown)?;
        (length, goes_on) = (length + 1, byte & 1 != 0);
    }
    Ok((Packet::Cyc(cycles), length))
}

#[inline(always)]
fn parse_extended(bytes: &[u8]) -> Parsed {
    let at = |start, end| field(bytes, start, end);
    let opcode = at(1, 2)? as u8;
    let has_ip = opcode & 0x80 != 0;
    Ok(match opcode {
        0x82 if bytes.starts_with(&PSB) => (Packet::Psb, PSB.len()),
        0x82 if PSB.starts_with(bytes) => return Err(Malformed::Cut),
        0x23 => (Packet::PsbEnd, 2),
        0xf3 => (Packet::Overflow, 2),
        0x83 => (Packet::Stop, 2),
        0xa3 if at(2, 8)? != 0 => (Packet::Tnt { marked: at(2, 8)?, long: true }, 8),
        0x43 => (Packet::Pip { cr3: at(2, 8)? >> 1 << 5, guest: at(2, 3)? & 1 != 0 }, 8),
        0xc8 => (Packet::Vmcs(at(2, 7)? << 12), 7),
        0x73 => (Packet::Tma { ctc: at(2, 4)? as u16, fast: at(5, 7)? as u16 & 0x1ff }, 7),
        0x03 => (Packet::Cbr(at(2, 4)? as u8), 4),
        0xc3 if at(2, 3)? == 0x88 => (Packet::Maintenance(at(3, 11)?), 11),
        0x62 | 0xe2 => (Packet::ExStop { has_ip }, 2),
        0xc2 => (Packet::Mwait { hints: at(2, 6)? as u32, extensions: at(6, 10)? as u32 }, 10),
        0x22 => (Packet::PowerEntry(at(2, 4)? as u16), 4),
        0xa2 => (Packet::PowerExit(at(2, 7)?), 7),
        0x12 | 0x92 => (Packet::Ptwrite { value: at(2, 6)?, wide: false, has_ip }, 6),
        0x32 | 0xb2 => (Packet::Ptwrite { value: at(2, 10)?, wide: true, has_ip }, 10),
        0x13 => {
            let (kind, vector) = (at(2, 3)? as u8, at(3, 4)? as u8);
            (Packet::Cfe { kind: kind & 0x1f, vector, has_ip: kind & 0x80 != 0 }, 4)
        }
        0x53 => (Packet::Evd { kind: at(2, 3)? as u8 & 0x3f, value: at(3, 11)? }, 11),
        0x63 => {
            let kind = at(2, 3)? as u8;
            let item_size = if kind & 0x80 != 0 { 4 } else { 8 };
            (Packet::BlockBegin { kind: kind & 0x1f, item_size }, 3)
        }
        0x33 | 0xb3 => (Packet::BlockEnd { has_ip }, 2),
        _ => return Err(Malformed::Unknown),
    })
}

/// The offset of the first PSB.
pub fn find_psb(bytes: &[u8]) -> Option<usize> {
    static FINDER: LazyLock<memchr::memmem::Finder> =
        LazyLock::new(|| memchr::memmem::Finder::new(&PSB));
    let first = FINDER.find(bytes)?;
    // The payload before a PSB may end like one, in up to eight bytes.
    let repeats = bytes[first + PSB.len()..].chunks(2).take(7).take_while(|p| *p == &PSB[..2]);
    Some(first + 2 * repeats.count())
}

/// A TSC packet holds 56 bits. This is the value with those bits that is nearest to `reference`.
pub fn whole_tsc(low: u64, reference: u64) -> u64 {
    let ahead = (low.wrapping_sub(reference) << 8) as i64 >> 8;
    reference.checked_add_signed(ahead).unwrap_or(low)
}

/// The TSC in the first PSB+ of a piece of trace, which is within 2^55 ticks of `reference`.
pub fn first_tsc(bytes: &[u8], reference: u64) -> Option<u64> {
    let mut rest = &bytes[find_psb(bytes)?..];
    loop {
        match Parser::default().parse(rest).ok()? {
            (Packet::Tsc(low), _) => return Some(whole_tsc(low, reference)),
            (Packet::PsbEnd | Packet::Overflow, _) => return None,
            (_, length) => rest = &rest[length..],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_all(mut bytes: &[u8]) -> Vec<Packet> {
        let mut parser = Parser::default();
        std::iter::from_fn(|| {
            let (packet, length) = parser.parse(bytes).ok()?;
            bytes = &bytes[length..];
            Some(packet)
        })
        .collect()
    }

    #[test]
    fn every_form_of_address_expands() {
        let last = 0x1111_2222_3333_4444;
        let expand = |bytes: &[u8]| match parse_all(bytes)[..] {
            [Packet::Tip(ip)] => ip.expand(last),
            _ => panic!("not one TIP"),
        };
        assert_eq!(expand(b"\x0d"), None);
        assert_eq!(expand(b"\x2d\x01\x02"), Some(0x1111_2222_3333_0201));
        assert_eq!(expand(b"\x4d\x01\x02\x03\x04"), Some(0x1111_2222_0403_0201));
        assert_eq!(expand(b"\x6d\x01\x02\x03\x04\x05\x86"), Some(0xffff_8605_0403_0201));
        assert_eq!(expand(b"\x8d\x01\x02\x03\x04\x05\x86"), Some(0x1111_8605_0403_0201));
        assert_eq!(expand(b"\xcd\x01\x02\x03\x04\x05\x06\x07\x08"), Some(0x0807_0605_0403_0201));
        assert_eq!(Parser::default().parse(b"\xad\0\0\0\0\0\0\0\0"), Err(Malformed::Unknown));
        assert_eq!(Parser::default().parse(b"\x4d\x01"), Err(Malformed::Cut));
    }

    #[test]
    fn a_block_item_is_no_tnt() {
        let packets = parse_all(b"\x02\x63\x81\x0c\x01\0\0\0\x02\x33\x0c");
        assert_eq!(packets[1], Packet::BlockItem { id: 1, value: 1 });
        assert_eq!(packets[3], Packet::Tnt { marked: 0b110, long: false });
    }

    #[test]
    fn a_payload_that_ends_like_a_psb_is_not_its_start() {
        assert_eq!(find_psb(&[&b"\x2d\x02\x82"[..], &PSB, b"\x02\x23"].concat()), Some(3));
    }
}
