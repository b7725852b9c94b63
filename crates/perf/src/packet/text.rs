//! Packets as text, in the notation of Intel's `ptdump` so that the two can be compared.

use super::{Ip, Packet};
use std::fmt::{Display, Formatter, Result};

impl Packet {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Pad => "pad",
            Self::Psb => "psb",
            Self::PsbEnd => "psbend",
            Self::Overflow => "ovf",
            Self::Stop => "stop",
            Self::Tnt { long: false, .. } => "tnt.8",
            Self::Tnt { long: true, .. } => "tnt.64",
            Self::Tip(_) => "tip",
            Self::Enable(_) => "tip.pge",
            Self::Disable(_) => "tip.pgd",
            Self::Fup(_) => "fup",
            Self::ModeExec { .. } => "mode.exec",
            Self::ModeTsx { .. } => "mode.tsx",
            Self::Pip { .. } => "pip",
            Self::Vmcs(_) => "vmcs",
            Self::Tsc(_) => "tsc",
            Self::Tma { .. } => "tma",
            Self::Cbr(_) => "cbr",
            Self::Mtc(_) => "mtc",
            Self::Cyc(_) => "cyc",
            Self::Maintenance(_) => "mnt",
            Self::ExStop { .. } => "exstop",
            Self::Mwait { .. } => "mwait",
            Self::PowerEntry(_) => "pwre",
            Self::PowerExit(_) => "pwrx",
            Self::Ptwrite { .. } => "ptw",
            Self::Cfe { .. } => "cfe",
            Self::Evd { .. } => "evd",
            Self::Trigger { .. } => "trig",
            Self::BlockBegin { .. } => "bbp",
            Self::BlockItem { .. } => "bip",
            Self::BlockEnd { .. } => "bep",
        }
    }
}

/// The payload alone.
impl Display for Packet {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let also = |set: bool, word: &'static str| if set { word } else { "" };
        match *self {
            Self::Pad | Self::Psb | Self::PsbEnd | Self::Overflow | Self::Stop => Ok(()),
            Self::Tnt { marked, .. } => (0..marked.ilog2())
                .rev()
                .try_for_each(|bit| f.write_str(if marked >> bit & 1 != 0 { "!" } else { "." })),
            Self::Tip(ip) | Self::Enable(ip) | Self::Disable(ip) | Self::Fup(ip) => ip.fmt(f),
            Self::ModeExec { long, default_32, interrupts } => {
                flags(f, &[(default_32, "cs.d"), (long, "cs.l"), (interrupts, "if")])
            }
            Self::ModeTsx { inside, aborted } => flags(f, &[(inside, "intx"), (aborted, "abrt")]),
            Self::Pip { cr3, guest } => write!(f, "{cr3:x}{}", also(guest, ", nr")),
            Self::Vmcs(value) | Self::Tsc(value) | Self::Cyc(value) => write!(f, "{value:x}"),
            Self::Maintenance(value) | Self::PowerExit(value) => write!(f, "{value:x}"),
            Self::Cbr(value) | Self::Mtc(value) => write!(f, "{value:x}"),
            Self::PowerEntry(value) => write!(f, "{value:x}"),
            Self::Tma { ctc, fast } => write!(f, "{ctc:x}, {fast:x}"),
            Self::ExStop { has_ip } | Self::BlockEnd { has_ip } => f.write_str(also(has_ip, "ip")),
            Self::Mwait { hints, extensions } => write!(f, "{hints:08x}, {extensions:08x}"),
            Self::Ptwrite { value, wide, has_ip } => {
                write!(f, "{}: {value:x}{}", u8::from(wide), also(has_ip, ", ip"))
            }
            Self::Cfe { kind, vector, has_ip } => {
                write!(f, "{kind}: {vector}{}", also(has_ip, ", ip"))
            }
            Self::Evd { kind, value } => write!(f, "{kind}: {value:x}"),
            Self::Trigger { sources, instructions, has_ip } => {
                write!(f, "{sources:x}{}", also(has_ip, ", ip"))?;
                instructions.map_or(Ok(()), |count| write!(f, ", icnt: {count}"))
            }
            Self::BlockBegin { kind, item_size } => write!(f, "{kind:x}, {item_size} bytes"),
            Self::BlockItem { id, value } => write!(f, "{id:x}: {value:x}"),
        }
    }
}

fn flags(f: &mut Formatter<'_>, flags: &[(bool, &str)]) -> Result {
    let set: Vec<_> = flags.iter().filter(|flag| flag.0).map(|flag| flag.1).collect();
    f.write_str(&set.join(", "))
}

impl Display for Ip {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let known = match self.form {
            Self::SIGN_EXTENDED => 16,
            form => 2 * Self::LENGTHS[form as usize],
        };
        let digits = format!("{:016x}", self.expand(0).unwrap_or(0));
        write!(f, "{}: {:?>16}", self.form, &digits[16 - known..])
    }
}
