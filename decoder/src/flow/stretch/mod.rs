//! Sorts a stretch of the common packets into its TNT bits, its TIPs and its times.
//!
//! Which packet comes next is more than a CPU can predict. So a scan reads many bytes at a time and
//! takes no branch on a TNT or a PAD, and the loop that follows the code reads no packets.

#[cfg(target_arch = "x86_64")]
mod vectors;
mod words;

use super::run::Run;

/// The most bytes in a stretch, so that what they hold stays in the CPU's first cache.
const MAX_BYTES: usize = 1280;
/// A power of two above what [`MAX_BYTES`] can hold.
const MAX_TIPS: usize = 512;
/// Any place lies within them, so none needs checking.
const MAX_BIT_BYTES: usize = (1 << u16::BITS) / 8;

/// The first bytes of packets. The TIPs differ in their address bits.
const TIP_16: u8 = 0x2d;
const TIP_32: u8 = 0x4d;
const TIP_48: u8 = 0x6d;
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

    /// Whether a distance takes in a TIP, if it has at most one.
    pub fn has_tip(self) -> bool {
        self.tips() & 1 != 0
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

/// In this order, the inner loop reaches both lists from one register.
#[repr(C)]
pub(super) struct Stretch {
    /// After the last comes one that only tells where the bits end.
    tips: [Tip; MAX_TIPS],
    /// The oldest at the top of the first byte.
    bits: [u8; MAX_BIT_BYTES + 8],
    pub times: Vec<PlacedTime>,
    pub end: Place,
    /// Whether most stretches are long enough for vector instructions to pay.
    expects_long: bool,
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
    (kept[TIP_16 as usize], kept[TIP_32 as usize], kept[TIP_48 as usize]) =
        (u64::MAX << 16, u64::MAX << 32, 0);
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

impl Scan<'_> {
    fn place(self) -> Place {
        Place::new(self.bits, self.tips)
    }
}

impl Stretch {
    pub fn new(expects_long: bool) -> Self {
        let (bits, tips) = ([0; _], [Tip::default(); _]);
        Self { bits, tips, times: Vec::new(), end: Place::default(), expects_long }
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
        if !self.scan_with_vectors(&mut scan, &mut pass_mtc) {
            words::scan(self, &mut scan, pass_mtc);
        }
        self.end = scan.place();
        self.tips[scan.tips as usize] = Tip { target: scan.last_ip, bits_before: scan.bits };
        bytes.len() - scan.rest.len()
    }

    #[cfg(target_arch = "x86_64")]
    fn scan_with_vectors(
        &mut self,
        scan: &mut Scan<'_>,
        pass_mtc: impl FnMut(u8) -> Option<u64>,
    ) -> bool {
        self.expects_long
            && scan.rest.len() >= vectors::BLOCK
            && vectors::scan(self, scan, pass_mtc)
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn scan_with_vectors(&mut self, _: &mut Scan<'_>, _: impl FnMut(u8) -> Option<u64>) -> bool {
        _ = self.expects_long;
        false
    }

    /// After another header than a TIP's, the address stays as it is.
    #[inline(always)]
    fn write_tip(&mut self, scan: &mut Scan<'_>, header: u8, payload: u64, bits_before: u32) {
        let kept = KEPT_BITS[usize::from(header)];
        let payload = ((payload << 16).cast_signed() >> 16).cast_unsigned();
        scan.last_ip = scan.last_ip & kept | payload & !kept;
        self.tips[scan.tips as usize % MAX_TIPS] = Tip { target: scan.last_ip, bits_before };
    }

    #[inline(always)]
    fn write_bits(&mut self, scan: &mut Scan<'_>, bits: u64, count: u32) {
        scan.recent = scan.recent << count | bits;
        let (byte, filled) = (usize::from(scan.bits as u16 / 8), scan.bits % 8 + count);
        self.bits[byte..][..8].copy_from_slice(&scan.recent.rotate_right(filled).to_be_bytes());
        scan.bits += count;
    }

    /// Returns whether the stretch goes on past an MTC. A second time within one run cuts that run,
    /// which is left to the decoder of single packets.
    #[inline(always)]
    fn pass_time(&mut self, place: Place, time: impl FnOnce() -> Option<u64>) -> bool {
        let is_near = |last: &PlacedTime| place.bits() - last.place.bits() < Run::MAX_DECISIONS;
        let time = if self.times.last().is_some_and(is_near) { None } else { time() };
        time.inspect(|&time| self.times.push(PlacedTime { time, place })).is_some()
    }

    /// The 32 bits from a place on, the first at the top. Those past the end mean nothing.
    #[inline(always)]
    pub fn bits_from(&self, place: Place) -> u32 {
        let word = word_at(&self.bits, place.bits() as usize / 8).swap_bytes();
        (word << (place.bits() % 8) >> u32::BITS) as u32
    }

    /// How many bits lie between a place and the next TIP, or else the end.
    #[inline(always)]
    pub fn waiting_at(&self, place: Place) -> u16 {
        (self.tip(place.tips()).bits_before as u16).wrapping_sub(place.bits() as u16)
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

    /// Some rounds have nothing but full TNT packets, or nothing but the shortest TIPs.
    fn random_packets(random: &mut fastrand::Rng, round: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        while bytes.len() < 2 * MAX_BYTES {
            let kind = [random.u32(..400), 399, 1][round % 3];
            // Payloads often look like packets.
            let mut payload = || {
                let any = random.u8(..);
                random.choice([any, any, any, 2, MTC, TIP_16, TIP_32, TIP_48]).unwrap()
            };
            match kind {
                0 => bytes.extend([[2, 0x23], [0x99, 1]][round % 2]),
                1..60 => {
                    let form = kind as u8 % 3 + u8::from(kind.is_multiple_of(3)) * 3;
                    bytes.push(form << 5 | 0x0d);
                    bytes.extend((0..2 * form).map(|_| payload()));
                }
                60..65 => bytes.extend([MTC, payload()]),
                65..100 => bytes.push(0),
                100..399 => bytes.push(random.u8(2..128) << 1),
                _ => bytes.push(random.u8(64..128) << 1),
            }
        }
        bytes
    }

    #[test]
    fn a_stretch_holds_what_the_packet_parser_finds() {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..1200 {
            let (mut stretch, bytes) =
                (Stretch::new(round >= 300), random_packets(&mut random, round));
            let leftover = Leftover { marked: 0b1_011, time: None, last_ip: u64::MAX };
            let length = stretch.scan(&bytes, leftover, |mtc| (mtc != 2).then_some(mtc.into()));

            let (mut bits, mut tips, mut last_ip) = (vec![0, 1, 1], 0, u64::MAX);
            let (mut rest, mut times) = (&bytes[..length], Vec::new());
            while !rest.is_empty() {
                let (packet, length) = Parser::default().parse(rest).unwrap();
                match packet {
                    Packet::Tnt { marked, .. } => {
                        bits.extend((0..marked.ilog2()).rev().map(|bit| marked >> bit & 1));
                    }
                    Packet::Tip(ip) => {
                        last_ip = ip.expand(last_ip).unwrap();
                        let Tip { target, bits_before } = stretch.tip(tips);
                        assert_eq!((target, bits_before as usize), (last_ip, bits.len()));
                        tips += 1;
                    }
                    Packet::Mtc(mtc) => times.push((u64::from(mtc), bits.len() as u32, tips)),
                    _ => assert_eq!(packet, Packet::Pad),
                }
                rest = &rest[length..];
            }
            let found: Vec<_> = (0..stretch.end.bits())
                .map(|at| u64::from(stretch.bits_from(Place::new(at, 0)) >> 31))
                .collect();
            let is_near_a_time = times.last().is_some_and(|time| bits.len() as u32 - time.1 < 32);
            assert_eq!((found, stretch.end.tips(), stretch.last_ip()), (bits, tips, last_ip));
            let placed = |found: &PlacedTime| (found.time, found.place.bits(), found.place.tips());
            assert_eq!(stretch.times.iter().map(placed).collect::<Vec<_>>(), times);
            let must_end = match bytes[length..] {
                [MTC, mtc, ..] => mtc == 2 || is_near_a_time,
                [header, ..] => header == 2 || header == 0x99,
                [] => false,
            };
            assert!(must_end || length > MAX_BYTES - 64, "round {round}");
        }
    }
}
