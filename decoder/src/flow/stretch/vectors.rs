//! The scan with AVX2, which finds all packets of a block at once, and PEXT, which gathers the bits
//! of eight TNT packets in one instruction.
#![allow(unsafe_code)]

use super::{MTC, Scan, Stretch, TIP_16, TIP_32, TIP_48, word_at};
use bytemuck::cast;
use std::arch::is_x86_feature_detected as has;
use std::arch::x86_64::*;
use std::sync::LazyLock;

/// The packets that start in so many bytes are taken together.
const STARTS: usize = 56;
/// They end within so many.
pub(super) const BLOCK: usize = 64;

/// AMD's CPUs before Zen 3, which have SSE4a and no VAES, take hundreds of cycles for PEXT.
static IS_FAST: LazyLock<bool> = LazyLock::new(|| {
    let has_all = has!("avx2") && has!("bmi1") && has!("bmi2") && has!("movbe") && has!("popcnt");
    has_all && (!has!("sse4a") || has!("vaes"))
});

/// Returns false, with nothing done, on a CPU that can't do it fast.
pub(super) fn scan(
    stretch: &mut Stretch,
    scan: &mut Scan<'_>,
    pass_mtc: impl FnMut(u8) -> Option<u64>,
) -> bool {
    if *IS_FAST {
        // SAFETY: the CPU has the features that the function is compiled for.
        unsafe { scan_blocks(stretch, scan, pass_mtc) };
    }
    *IS_FAST
}

#[target_feature(enable = "avx2,bmi1,bmi2,movbe,popcnt")]
#[inline(never)]
fn scan_blocks(
    stretch: &mut Stretch,
    scanned: &mut Scan<'_>,
    mut pass_mtc: impl FnMut(u8) -> Option<u64>,
) {
    let mut scan = *scanned;
    'blocks: while let Some(block) = scan.rest.first_chunk::<BLOCK>() {
        let halves: [__m256i; 2] = cast(*block);
        let Packets { short, mut headers, length } = find_packets(halves);
        let masks = masks_of_bits(halves, short);
        let mut bits_after = [0; BLOCK / 8];
        for word in 0..STARTS / 8 {
            let bits = _pext_u64(word_at(block, 8 * word).swap_bytes(), masks[word]);
            stretch.write_bits(&mut scan, bits, masks[word].count_ones());
            bits_after[word] = scan.bits;
        }
        while headers != 0 {
            let at = (headers.trailing_zeros() as usize).min(STARTS - 1);
            let later_bits = masks[at / 8].wrapping_shl(8 * at as u32).count_ones();
            let bits = bits_after[at / 8] - later_bits;
            if block[at] != MTC {
                stretch.write_tip(&mut scan, block[at], word_at(block, at + 1), bits);
                scan.tips += 1;
            } else if !stretch.pass_time(Scan { bits, ..scan }.place(), || pass_mtc(block[at + 1]))
            {
                (scan.rest, scan.bits) = (&scan.rest[at..], bits);
                break 'blocks;
            }
            headers &= headers - 1;
        }
        scan.rest = &scan.rest[length..];
        if length < STARTS {
            break;
        }
    }
    *scanned = scan;
}

/// The packets of a block, up to the first rare one. Each bit stands for a byte.
struct Packets {
    /// Short TNT packets and PADs.
    short: u64,
    /// The first bytes of TIPs and MTCs.
    headers: u64,
    length: usize,
}

#[target_feature(enable = "avx2,bmi1,bmi2")]
#[inline]
fn find_packets(halves: [__m256i; 2]) -> Packets {
    let top_bits = |low: __m256i, high: __m256i| {
        let bits = |half| u64::from(_mm256_movemask_epi8(half).cast_unsigned());
        bits(low) | bits(high) << 32
    };
    let [low, high] = halves;
    let equal = |half, byte: u8| _mm256_cmpeq_epi8(half, _mm256_set1_epi8(byte.cast_signed()));
    let places_of = |byte| top_bits(equal(low, byte), equal(high, byte));
    let is_long = |half| _mm256_or_si256(_mm256_slli_epi16::<7>(half), equal(half, 2));
    let long = top_bits(is_long(low), is_long(high));
    let (mtc, tip_16, tip_32, tip_48) =
        (places_of(MTC), places_of(TIP_16), places_of(TIP_32), places_of(TIP_48));

    let mut headers = (mtc | tip_16 | tip_32 | tip_48) % (1 << STARTS);
    // A payload's byte may look like a header. What lies below the first such byte is right.
    let payloads = loop {
        let ends = (headers & mtc) << 2
            | (headers & tip_16) << 3
            | (headers & tip_32) << 5
            | (headers & tip_48) << 7;
        let payloads = ends.wrapping_sub(headers << 1);
        match headers & payloads {
            0 => break payloads,
            mistaken => headers ^= mistaken & mistaken.wrapping_neg(),
        }
    };
    let rare_or_later = long | u64::MAX << STARTS;
    let length = (rare_or_later & !(headers | payloads)).trailing_zeros();
    let taken = _bzhi_u64(u64::MAX, length);
    Packets {
        short: taken & !(headers | payloads),
        headers: headers & taken,
        length: length as usize,
    }
}

/// For each word, with its bytes swapped: where the bits of its short packets lie.
#[target_feature(enable = "avx2")]
#[inline]
fn masks_of_bits([low, high]: [__m256i; 2], short: u64) -> [u64; BLOCK / 8] {
    // The bits lie between a packet's leading 1 and its last bit.
    const BY_LOW_NIBBLE: [u8; 16] = [0, 0, 0, 0, 2, 2, 2, 2, 6, 6, 6, 6, 6, 6, 6, 6];
    const BY_HIGH_NIBBLE: [u8; 16] =
        [0, 14, 30, 30, 62, 62, 62, 62, 126, 126, 126, 126, 126, 126, 126, 126];
    const SWAPPED: [u8; 16] = [7, 6, 5, 4, 3, 2, 1, 0, 15, 14, 13, 12, 11, 10, 9, 8];
    const BYTE_OF_WORD: [[u8; 8]; 4] = [[0; 8], [1; 8], [2; 8], [3; 8]];
    const BIT_OF_BYTE: [[u8; 8]; 4] = [[128, 64, 32, 16, 8, 4, 2, 1]; 4];
    let masks = |half, short: u32| {
        let bytes = _mm256_shuffle_epi8(half, cast([SWAPPED; 2]));
        let high_nibbles = _mm256_and_si256(_mm256_srli_epi16::<4>(bytes), _mm256_set1_epi8(0xf));
        let masks = _mm256_max_epu8(
            _mm256_shuffle_epi8(cast([BY_LOW_NIBBLE; 2]), bytes),
            _mm256_shuffle_epi8(cast([BY_HIGH_NIBBLE; 2]), high_nibbles),
        );
        let short = _mm256_shuffle_epi8(_mm256_set1_epi32(short.cast_signed()), cast(BYTE_OF_WORD));
        let own_bit = _mm256_and_si256(short, cast(BIT_OF_BYTE));
        _mm256_and_si256(masks, _mm256_cmpeq_epi8(own_bit, cast(BIT_OF_BYTE)))
    };
    cast([masks(low, short as u32), masks(high, (short >> 32) as u32)])
}
