//! Sorts a stretch of the common packets into its TNT bits, its TIPs and its times.
//!
//! Which packet comes next is more than a CPU can predict. So this loop reads eight bytes at a time
//! and takes no branch on a TNT, a PAD or a TIP, and the loop that follows the code reads no packets.

#[cfg(target_arch = "x86_64")]
mod pext;
mod short_packets;

use super::run::Run;
use short_packets::EACH_BYTE;

/// The most bytes in a stretch, so that what they hold stays in the CPU's first cache.
const MAX_BYTES: usize = 1024;
/// Eight short packets, and the packet after them.
const GROUP: usize = 8 + 1 + 8;
/// Both are powers of two above what [`MAX_BYTES`] can hold.
const MAX_TIPS: usize = 512;
const MAX_BIT_BYTES: usize = 1024;

/// The first bytes of packets. The TIPs differ in their address bits.
const TIP_16: usize = 0x2d;
const TIP_32: usize = 0x4d;
const TIP_48: usize = 0x6d;
const MTC: u8 = 0x59;

/// A place in a stretch: how many bits, TIPs and instructions come before it. They share a word, so
/// that one addition moves them all.
#[derive(Clone, Copy, Default)]
pub(super) struct Place(u64);

impl Place {
    pub fn new(bits: u32, tips: u32) -> Self {
        Self(u64::from(tips << 16 | bits))
    }

    pub fn with_instructions(self, instructions: u16) -> Self {
        Self(self.0 | u64::from(instructions) << 32)
    }

    pub fn bits(self) -> u32 {
        u32::from(self.0 as u16)
    }

    pub fn tips(self) -> u32 {
        self.0 as u32 >> 16
    }

    pub fn instructions(self) -> u64 {
        self.0 >> 32
    }

    /// Grows with each bit and each TIP.
    pub fn order(self) -> u32 {
        self.0 as u32
    }

    /// A deferred TIP is used before the bits that came before it, so the order alone doesn't tell.
    pub fn is_behind(self, other: Self) -> bool {
        self.bits() <= other.bits() && self.tips() <= other.tips()
    }

    pub fn after(self, distance: Self) -> Self {
        Self(self.0 + distance.0)
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Tip {
    pub target: u64,
    pub bits_before: u32,
}

#[derive(Clone, Copy)]
pub(super) struct PlacedTime {
    pub time: u64,
    pub place: Place,
}

pub(super) struct Stretch {
    /// The oldest at the top of the first byte.
    bits: [u8; MAX_BIT_BYTES + 8],
    /// After the last comes one that only tells where the bits end.
    tips: [Tip; MAX_TIPS],
    pub times: Vec<PlacedTime>,
    pub end: Place,
}

/// What earlier packets have left for a stretch to go on from.
pub(super) struct Leftover {
    /// At most [`Run::MAX_DECISIONS`] TNT bits, under a leading 1.
    pub marked: u64,
    pub time: Option<PlacedTime>,
    pub last_ip: u64,
}

/// By a packet's first byte: the bits of the last address that stay. Other than a TIP's, all do.
static KEPT_BITS: [u64; 256] = {
    let mut kept = [u64::MAX; _];
    (kept[TIP_16], kept[TIP_32], kept[TIP_48]) = (u64::MAX << 16, u64::MAX << 32, 0);
    kept
};

/// How far the packets have been read.
#[derive(Clone, Copy)]
struct Scan<'a> {
    rest: &'a [u8],
    /// The latest bits, the last at the bottom.
    recent: u64,
    bits: u32,
    tips: u32,
    last_ip: u64,
}

impl Stretch {
    pub fn new() -> Self {
        Self { bits: [0; _], tips: [Tip::default(); _], times: Vec::new(), end: Place::default() }
    }

    /// Takes the short TNT packets, PADs, TIPs and MTCs that `bytes` start with, and returns their
    /// length. `pass_mtc` gives an MTC's time, or else the stretch ends before it.
    pub fn scan(
        &mut self,
        bytes: &[u8],
        leftover: Leftover,
        mut pass_mtc: impl FnMut(u8) -> Option<u64>,
    ) -> usize {
        let bytes = &bytes[..bytes.len().min(MAX_BYTES)];
        let Leftover { marked, time, last_ip } = leftover;
        let mut scan = Scan { rest: bytes, recent: 0, bits: 0, tips: 0, last_ip };
        self.write_bits(&mut scan, marked, marked.ilog2());
        self.times.clear();
        self.times.extend(time);
        loop {
            self.scan_to_rare_packet(&mut scan);
            self.end = Place::new(scan.bits, scan.tips);
            match scan.rest {
                [header, mtc, rest @ ..]
                    if *header == MTC
                        && !self.ends_near_a_time()
                        && let Some(time) = pass_mtc(*mtc) =>
                {
                    self.times.push(PlacedTime { time, place: self.end });
                    scan.rest = rest;
                }
                _ => break,
            }
        }
        self.tips[scan.tips as usize] = Tip { target: scan.last_ip, bits_before: scan.bits };
        bytes.len() - scan.rest.len()
    }

    fn scan_to_rare_packet(&mut self, scan: &mut Scan<'_>) {
        #[cfg(target_arch = "x86_64")]
        if pext::scan_groups(self, scan) {
            return;
        }
        self.scan_groups(scan, short_packets::bits_by_table);
    }

    /// A group is eight short packets, or fewer and a TIP.
    #[inline(always)]
    fn scan_groups(&mut self, scanned: &mut Scan<'_>, bits_of: impl Fn(u64) -> (u64, u32)) {
        let mut scan = *scanned;
        while let Some(group) = scan.rest.first_chunk::<GROUP>() {
            // The next group's start depends on this alone, so it takes the fewest steps.
            let word = word_at(group, 0);
            let odd = word & EACH_BYTE;
            let (shorts, packets) =
                (odd.trailing_zeros() as usize / 8, word & odd.wrapping_sub(1) & !odd);
            // After eight short packets this is the first of them, which is no TIP.
            let header = word.wrapping_shr(odd.trailing_zeros()) as u8;
            let length = usize::from(((header >> 4) + 1) & (header & 1).wrapping_neg());
            let kept = KEPT_BITS[usize::from(header)];
            let extended = short_packets::first_extended(packets);
            if (extended != 0) | (header & 1 != 0) & (kept == u64::MAX) {
                let shorts = shorts.min(extended.trailing_zeros() as usize / 8);
                let (bits, count) = bits_of(packets & !u64::MAX.unbounded_shl(8 * shorts as u32));
                self.write_bits(&mut scan, bits, count);
                scan.rest = &scan.rest[shorts..];
                break;
            }
            let (bits, count) = bits_of(packets);
            self.write_bits(&mut scan, bits, count);
            let payload = ((word_at(group, shorts + 1) << 16).cast_signed() >> 16).cast_unsigned();
            scan.last_ip = scan.last_ip & kept | payload & !kept;
            self.tips[scan.tips as usize % MAX_TIPS] =
                Tip { target: scan.last_ip, bits_before: scan.bits };
            scan.tips += u32::from(header & 1);
            scan.rest = &scan.rest[shorts + length..];
        }
        *scanned = scan;
    }

    #[inline(always)]
    fn write_bits(&mut self, scan: &mut Scan<'_>, bits: u64, count: u32) {
        scan.recent = scan.recent << count | bits;
        let (byte, filled) = (scan.bits as usize / 8 % MAX_BIT_BYTES, scan.bits % 8 + count);
        self.bits[byte..][..8].copy_from_slice(&scan.recent.rotate_right(filled).to_be_bytes());
        scan.bits += count;
    }

    /// A second time within one run cuts that run, which is left to the decoder of single packets.
    fn ends_near_a_time(&self) -> bool {
        self.times
            .last()
            .is_some_and(|last| self.end.bits() - last.place.bits() < Run::MAX_DECISIONS)
    }

    /// The 32 bits from a place on, the first at the top. Those past the end mean nothing.
    #[inline(always)]
    pub fn bits_from(&self, place: Place) -> u32 {
        let word = word_at(&self.bits, place.bits() as usize / 8 % MAX_BIT_BYTES).swap_bytes();
        (word << (place.bits() % 8) >> u32::BITS) as u32
    }

    #[inline(always)]
    pub fn tip(&self, index: u32) -> Tip {
        self.tips[index as usize % MAX_TIPS]
    }

    /// What the next address is compressed against.
    pub fn last_ip(&self) -> u64 {
        self.tip(self.end.tips()).target
    }
}

#[inline(always)]
fn word_at(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(bytemuck::pod_read_unaligned(&bytes[at..][..8]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use ptslice_perf::packet::{Packet, Parser};

    #[test]
    fn a_stretch_holds_what_the_packet_parser_finds() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut stretch = Stretch::new();
        for round in 0..300 {
            let mut bytes = Vec::new();
            while bytes.len() < 2 * MAX_BYTES {
                // Some rounds have nothing but full TNT packets, or nothing but the shortest TIPs.
                match [random.u32(..400), 399, 1][round % 3] {
                    0 => bytes.extend([2, 0x23]),
                    kind @ 1..60 => {
                        let form = kind as u8 % 3 + u8::from(kind % 3 == 0) * 3;
                        bytes.push(form << 5 | 0x0d);
                        bytes.extend((0..2 * form).map(|_| random.u8(..)));
                    }
                    60..100 => bytes.push(0),
                    100..399 => bytes.push(random.u8(2..128) << 1),
                    _ => bytes.push(random.u8(64..128) << 1),
                }
            }
            let leftover = Leftover { marked: 0b1_011, time: None, last_ip: u64::MAX };
            let length = stretch.scan(&bytes, leftover, |_| None);
            assert!(length > MAX_BYTES - GROUP || bytes[length] == 2);

            let (mut bits, mut tips, mut last_ip) = (vec![0, 1, 1], 0, u64::MAX);
            let mut rest = &bytes[..length];
            while !rest.is_empty() {
                let (packet, length) = Parser::default().parse(rest).unwrap();
                if let Packet::Tnt { marked, .. } = packet {
                    bits.extend((0..marked.ilog2()).rev().map(|bit| marked >> bit & 1));
                } else if let Packet::Tip(ip) = packet {
                    last_ip = ip.expand(last_ip).unwrap();
                    let Tip { target, bits_before } = stretch.tip(tips);
                    assert_eq!((target, bits_before as usize), (last_ip, bits.len()));
                    tips += 1;
                }
                rest = &rest[length..];
            }
            let found: Vec<_> = (0..stretch.end.bits())
                .map(|at| u64::from(stretch.bits_from(Place::new(at, 0)) >> 31))
                .collect();
            assert_eq!((found, stretch.end.tips(), stretch.last_ip()), (bits, tips, last_ip));
        }
    }
}
