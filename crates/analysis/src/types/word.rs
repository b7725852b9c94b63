//! What a 64-bit word can be in the kernel.

pub const PAGE: u64 = 4096;

/// The kernel's image and its modules lie from here on.
pub const KERNEL_IMAGE: u64 = 0xffff_ffff_8000_0000;

/// Whether it is an address in the kernel's half, even with five levels of paging, and no error.
pub fn is_kernel_pointer(word: u64) -> bool {
    (0xff00_0000_0000_0000..-4095i64 as u64).contains(&word)
}

pub fn low_bits(word: u64, count: u64) -> u64 {
    if count < 64 { word & ((1 << count) - 1) } else { word }
}

/// The low bits as a signed number.
pub fn sign_extended(word: u64, count: u64) -> i64 {
    let unused = 64 - count.clamp(1, 64);
    (word << unused) as i64 >> unused
}
