//! The scan that any CPU can do, eight bytes at a time.

use super::{KEPT_BITS, MTC, Scan, Stretch, word_at};

/// Eight short packets, and the packet after them.
const GROUP: usize = 8 + 1 + 8;
const EACH_BYTE: u64 = u64::MAX / 0xff;

/// By a short packet's byte: its bits, and how many they are. A PAD has none.
static PACKETS: [[u8; 2]; 256] = {
    let mut packets = [[0; 2]; _];
    let mut byte = 4usize;
    while byte < 256 {
        let count = byte.ilog2() as u8 - 1;
        packets[byte] = [(byte >> 1) as u8 ^ 1 << count, count];
        byte += 2;
    }
    packets
};

#[inline(never)]
pub(super) fn scan(
    stretch: &mut Stretch,
    scan: &mut Scan<'_>,
    mut pass_mtc: impl FnMut(u8) -> Option<u64>,
) {
    loop {
        scan_groups(stretch, scan);
        match scan.rest {
            [MTC, mtc, rest @ ..] if stretch.pass_time(scan.place(), || pass_mtc(*mtc)) => {
                scan.rest = rest;
            }
            _ => return,
        }
    }
}

/// A group is eight short packets, or fewer and a TIP.
fn scan_groups(stretch: &mut Stretch, scanned: &mut Scan<'_>) {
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
        let extended = first_extended(packets);
        if (extended != 0) | (header & 1 != 0) & (KEPT_BITS[usize::from(header)] == u64::MAX) {
            let shorts = shorts.min(extended.trailing_zeros() as usize / 8);
            let (bits, count) = bits_of(packets & !u64::MAX.unbounded_shl(8 * shorts as u32));
            stretch.write_bits(&mut scan, bits, count);
            scan.rest = &scan.rest[shorts..];
            break;
        }
        let (bits, count) = bits_of(packets);
        stretch.write_bits(&mut scan, bits, count);
        let bits_before = scan.bits;
        stretch.write_tip(&mut scan, header, word_at(group, shorts + 1), bits_before);
        scan.tips += u32::from(header & 1);
        scan.rest = &scan.rest[shorts + length..];
    }
    *scanned = scan;
}

/// Of all even bytes, only 2 starts a longer packet. The lowest bit that is set lies in the first such byte.
#[inline(always)]
fn first_extended(packets: u64) -> u64 {
    let zero_if_two = packets ^ (2 * EACH_BYTE);
    zero_if_two.wrapping_sub(EACH_BYTE) & !zero_if_two & (0x80 * EACH_BYTE)
}

/// The bits of eight short packets, the last at the bottom, and how many those are.
#[inline(always)]
fn bits_of(packets: u64) -> (u64, u32) {
    packets.to_le_bytes().into_iter().fold((0, 0), |(all, total), byte| {
        let [bits, count] = PACKETS[usize::from(byte)];
        (all << count | u64::from(bits), total + u32::from(count))
    })
}
