//! Encoding packets, with the state that compresses them.

use super::control::TSC_PER_CTC;
use crate::machine::Context;
use crate::options::Options;

/// The packets that carry an address, by their opcodes.
#[derive(Clone, Copy, PartialEq)]
pub enum Ip {
    Tip = 0x0d,
    Enable = 0x11,
    Disable = 0x01,
    Fup = 0x1d,
}

const SHORT_TNT_BITS: u32 = 6;
const LONG_TNT_BITS: u32 = 47;
const MAX_DEFERRED_TIPS: usize = 4;

#[derive(Default)]
pub struct Encoder {
    /// Packets that are not yet in the guest's memory.
    pub bytes: Vec<u8>,
    /// The manual's PacketByteCnt: bytes since the last PSB began.
    pub since_psb: u64,
    /// The TSC of the event being reported.
    pub now: u64,
    /// With CYC packets on, the TSC up to which they have counted.
    pub cycles_until: Option<u64>,
    last_ip: u64,
    tnt_bits: u64,
    tnt_count: u32,
    deferred_tips: Vec<u64>,
    long_tnt: bool,
    quirks: bool,
    noise: bool,
    random: u64,
}

impl Encoder {
    pub fn new(options: Options) -> Self {
        Self { quirks: options.quirks, noise: options.noise, ..Self::default() }
    }

    /// Whether to do, this time, what silicon does about once in `times`.
    pub fn once_in(&mut self, times: u64) -> bool {
        self.noise && self.roll(times) == 0
    }

    pub fn tnt(&mut self, taken: bool) {
        self.tnt_bits = self.tnt_bits << 1 | u64::from(taken);
        self.tnt_count += 1;
        if self.tnt_count == if self.long_tnt { LONG_TNT_BITS } else { SHORT_TNT_BITS } {
            self.flush_tnt();
        }
    }

    /// The TIP of an indirect jump or call, which some parts hold back until the open TNT is full.
    pub fn deferrable_tip(&mut self, target: u64) {
        if self.quirks && self.tnt_count > 0 && self.deferred_tips.len() < MAX_DEFERRED_TIPS {
            self.deferred_tips.push(target);
        } else {
            self.ip(Ip::Tip, target);
        }
    }

    pub fn flush_tnt(&mut self) {
        if self.tnt_count == 0 {
            return;
        }
        let count = std::mem::take(&mut self.tnt_count);
        let with_stop_bit = 1 << count | std::mem::take(&mut self.tnt_bits);
        self.cyc();
        if count > SHORT_TNT_BITS {
            self.put(&[0x02, 0xa3], with_stop_bit, 6);
        } else {
            self.put(&[], with_stop_bit << 1, 1);
        }
        if self.quirks {
            for target in std::mem::take(&mut self.deferred_tips) {
                self.ip(Ip::Tip, target);
            }
            self.pad_once_in(5);
            self.long_tnt ^= self.once_in(64);
        }
    }

    pub fn ip(&mut self, packet: Ip, address: u64) {
        self.flush_tnt();
        if packet != Ip::Fup {
            self.cyc();
        }
        self.pad_once_in(3);
        let changed = address ^ std::mem::replace(&mut self.last_ip, address);
        let sign_extends = (address << 16) as i64 >> 16 == address as i64;
        let unusual = self.quirks && self.once_in(7);
        let (format, size) = match packet {
            _ if unusual && changed >> 48 == 0 && self.once_in(2) => (4, 6),
            Ip::Tip | Ip::Disable if !unusual && changed >> 16 == 0 => (1, 2),
            Ip::Tip | Ip::Disable if !unusual && changed >> 32 == 0 => (2, 4),
            _ if !unusual && sign_extends => (3, 6),
            _ => (6, 8),
        };
        self.put(&[format << 5 | packet as u8], address, size);
    }

    /// TIP.PGD for a target that is out of context, and so must not be revealed.
    pub fn disable_without_ip(&mut self) {
        self.flush_tnt();
        self.cyc();
        self.put(&[Ip::Disable as u8], 0, 0);
    }

    pub fn mode_exec(&mut self, context: Context) {
        self.after_tnt(&[0x99], if context.compat { 0b10 } else { 0b01 }, 1);
    }

    pub fn mode_tsx(&mut self) {
        self.after_tnt(&[0x99], 0x20, 1);
    }

    pub fn pip(&mut self, cr3: u64) {
        self.after_tnt(&[0x02, 0x43], (cr3 & 0x000f_ffff_ffff_f000) >> 5 << 1, 6);
    }

    pub fn tsc(&mut self) {
        self.after_tnt(&[0x19], self.now, 7);
        if let Some(until) = &mut self.cycles_until {
            *until = self.now;
        }
    }

    pub fn tma(&mut self) {
        let (crystal, fast) = (self.now / TSC_PER_CTC, self.now % TSC_PER_CTC);
        self.after_tnt(&[0x02, 0x73], fast << 24 | crystal & 0xffff, 5);
    }

    pub fn mtc(&mut self, period: u64) {
        self.flush_tnt();
        self.cyc();
        self.put(&[0x59], period, 1);
    }

    pub fn cbr(&mut self, ratio: u8) {
        self.after_tnt(&[0x02, 0x03], ratio.into(), 2);
    }

    pub fn psb(&mut self) {
        self.flush_tnt();
        (self.since_psb, self.last_ip) = (0, 0);
        self.put(&[0x02, 0x82].repeat(8), 0, 0);
    }

    pub fn psb_end(&mut self) {
        self.put(&[0x02, 0x23], 0, 0);
    }

    pub fn overflow(&mut self) {
        self.after_tnt(&[0x02, 0xf3], 0, 0);
        self.last_ip = 0;
    }

    /// Forgets what a full buffer has no room for.
    pub fn discard(&mut self) {
        (self.tnt_bits, self.tnt_count) = (0, 0);
        self.deferred_tips.clear();
        self.bytes.clear();
    }

    fn cyc(&mut self) {
        let Some(until) = &mut self.cycles_until else { return };
        let cycles = self.now.saturating_sub(std::mem::replace(until, self.now));
        let mut rest = cycles >> 5;
        self.put(&[], cycles << 3 | u64::from(rest != 0) << 2 | 0b11, 1);
        while rest != 0 {
            self.put(&[], rest << 1 | u64::from(rest >> 7 != 0), 1);
            rest >>= 7;
        }
    }

    fn pad_once_in(&mut self, times: u64) {
        if self.once_in(times) {
            let size = 1 + self.roll(4) as usize;
            self.put(&[], 0, size);
        }
    }

    /// A pseudo-random number below `sides`. The seed is fixed, so the same trace gets the same noise.
    fn roll(&mut self, sides: u64) -> u64 {
        self.random = self.random.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.random ^ self.random >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        ((mixed >> 32) * sides) >> 32
    }

    fn after_tnt(&mut self, header: &[u8], payload: u64, size: usize) {
        self.flush_tnt();
        self.put(header, payload, size);
    }

    fn put(&mut self, header: &[u8], payload: u64, size: usize) {
        self.bytes.extend_from_slice(header);
        self.bytes.extend_from_slice(&payload.to_le_bytes()[..size]);
        self.since_psb += (header.len() + size) as u64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(write: impl FnOnce(&mut Encoder)) -> Vec<u8> {
        let mut encoder = Encoder::default();
        write(&mut encoder);
        encoder.flush_tnt();
        encoder.bytes
    }

    #[test]
    fn the_oldest_decision_lies_next_to_the_stop_bit() {
        let decisions = [true, false, false, true, true, false, true];
        let write = |encoder: &mut Encoder| decisions.into_iter().for_each(|bit| encoder.tnt(bit));
        assert_eq!(encoded(write), [0b1100_1100, 0b110]);
        let long = encoded(|encoder| {
            encoder.long_tnt = true;
            write(encoder);
        });
        assert_eq!(long, [0x02, 0xa3, 0b1100_1101, 0, 0, 0, 0, 0]);
    }

    #[test]
    fn an_address_sends_only_the_bytes_that_changed() {
        let mut encoder = Encoder::default();
        for (address, bytes) in [
            (0xffff_ffff_8100_1234, &[0x6d, 0x34, 0x12, 0x00, 0x81, 0xff, 0xff][..]),
            (0xffff_ffff_8100_5678, &[0x2d, 0x78, 0x56]),
            (0xffff_ffff_c000_0001, &[0x4d, 0x01, 0x00, 0x00, 0xc0]),
            (0x0000_7f00_0000_0002, &[0x6d, 0x02, 0, 0, 0, 0, 0x7f]),
            (0x00ff_0000_0000_0003, &[0xcd, 0x03, 0, 0, 0, 0, 0, 0xff, 0]),
        ] {
            encoder.ip(Ip::Tip, address);
            assert_eq!(std::mem::take(&mut encoder.bytes), bytes, "{address:x}");
        }
    }

    #[test]
    fn psb_and_overflow_restart_address_compression() {
        for reset in [Encoder::psb, Encoder::overflow] {
            let bytes = encoded(|encoder| {
                encoder.ip(Ip::Tip, 0x40_1000);
                reset(encoder);
                encoder.ip(Ip::Tip, 0x40_1008);
            });
            assert!(bytes.ends_with(&[0x4d, 0x08, 0x10, 0x40, 0x00]), "{bytes:02x?}");
        }
    }

    #[test]
    fn a_deferred_tip_follows_the_decisions_made_after_it() {
        let bytes = encoded(|encoder| {
            encoder.quirks = true;
            encoder.tnt(true);
            encoder.deferrable_tip(0x1234);
            encoder.tnt(false);
        });
        assert_eq!(bytes, [0b1100, 0x2d, 0x34, 0x12]);
    }

    #[test]
    fn timing_packets_split_the_tsc() {
        let bytes = encoded(|encoder| {
            encoder.now = 0x1_2345 * 500 + 0x1f3;
            encoder.tsc();
            encoder.tma();
            encoder.cycles_until = Some(encoder.now - 0x1021);
            encoder.mtc(0x1ab);
        });
        assert_eq!(bytes[..8], [0x19, 0xb7, 0xe4, 0x38, 0x02, 0, 0, 0]);
        assert_eq!(bytes[8..15], [0x02, 0x73, 0x45, 0x23, 0x00, 0xf3, 0x01]);
        assert_eq!(bytes[15..], [0x0f, 0x03, 0x02, 0x59, 0xab]);
    }
}
