//! The CPU errata that would mislead a decoder and can't be told from the packets and the code alone.
//! Those that can (BDM70, SKD010, SKD022, SKL014, APL11) are allowed for on every CPU.

use crate::capture::pt_config::CpuModel;
use ptslice_perf::packet::{Malformed, Packet, Parser};

/// Intel's names, from its specification updates.
#[derive(Clone, Copy, Default)]
pub(crate) struct Errata {
    /// The branch before a transaction's abort may carry a wrong target.
    pub bdm64: bool,
    /// An overflow may begin inside a CYC packet.
    skd007: bool,
    /// An overflow that ends while tracing is off may still send a FUP.
    pub apl12: bool,
    /// In a guest whose TSC is offset or scaled, a TMA packet is garbled and one byte too long.
    skz84: bool,
}

impl Errata {
    pub fn of(cpu: Option<CpuModel>) -> Self {
        let model = match cpu {
            Some(CpuModel { family: 6, model }) => model,
            _ => 0,
        };
        Self {
            bdm64: matches!(model, 0x3d | 0x47 | 0x4f | 0x56),
            skd007: matches!(model, 0x4e | 0x5e | 0x8e | 0x9e | 0xa5 | 0xa6),
            apl12: matches!(model, 0x5c | 0x5f),
            skz84: matches!(model, 0x55 | 0x6a | 0x6c | 0x8f | 0xad | 0xae | 0xcf)
                || cpu == Some(CpuModel { family: 0x13, model: 1 }),
        }
    }

    /// The packet that the CPU meant to send, and how many bytes it took.
    #[inline(always)]
    pub fn parse(self, parser: &mut Parser, bytes: &[u8]) -> Result<(Packet, usize), Malformed> {
        match *bytes {
            // A CYC of two bytes has swallowed the first of an overflow.
            [cyc, 0x02, 0xf3, ..] if self.skd007 && cyc & 7 == 7 => Ok((Packet::Overflow, 3)),
            // A garbled TMA is told by its reserved bits being set.
            [0x02, 0x73, _, _, reserved, _, top, _, ..]
                if self.skz84 && (reserved != 0 || top > 1) =>
            {
                Ok((Packet::Pad, 8))
            }
            _ => parser.parse(bytes),
        }
    }
}
