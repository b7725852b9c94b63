//! Eight short TNT packets or PADs in one word, the first at the bottom.

pub(super) const EACH_BYTE: u64 = u64::MAX / 0xff;

/// By a packet's byte: its bits, and how many they are. A PAD has none.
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

/// Of all even bytes, only 2 starts a longer packet. The lowest bit that is set lies in the first such byte.
#[inline(always)]
pub(super) fn first_extended(packets: u64) -> u64 {
    let zero_if_two = packets ^ (2 * EACH_BYTE);
    zero_if_two.wrapping_sub(EACH_BYTE) & !zero_if_two & (0x80 * EACH_BYTE)
}

/// Their bits, the last at the bottom, and how many those are.
#[inline(always)]
pub(super) fn bits_by_table(packets: u64) -> (u64, u32) {
    packets.to_le_bytes().into_iter().fold((0, 0), |(all, total), byte| {
        let [bits, count] = PACKETS[usize::from(byte)];
        (all << count | u64::from(bits), total + u32::from(count))
    })
}

/// The same, with a function that gathers the bits of a word under a mask, as PEXT does.
#[cfg(any(target_arch = "x86_64", test))]
#[inline(always)]
pub(super) fn bits_by_mask(packets: u64, gather: impl Fn(u64, u64) -> u64) -> (u64, u32) {
    let packets = packets.swap_bytes();
    // Each byte's leading 1 is spread over the bits below it.
    let mut below = packets >> 1 & (0x7f * EACH_BYTE);
    below |= below >> 1 & (0x7f * EACH_BYTE);
    below |= below >> 2 & (0x3f * EACH_BYTE);
    below |= below >> 4 & (0x0f * EACH_BYTE);
    let mask = below & (0x7e * EACH_BYTE);
    (gather(packets, mask), mask.count_ones())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_and_the_mask_give_the_same_bits() {
        let gather = |word: u64, mask: u64| {
            let chosen = (0..u64::BITS).rev().filter(|bit| mask >> bit & 1 != 0);
            chosen.fold(0, |bits, bit| bits << 1 | word >> bit & 1)
        };
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let bytes = [(); 8].map(|()| random.u8(..) >> random.u8(..8) & !1);
            let packets = u64::from_le_bytes(bytes.map(|byte| if byte == 2 { 0 } else { byte }));
            assert_eq!(bits_by_mask(packets, gather), bits_by_table(packets), "{packets:#x}");
        }
    }
}
