//! The page that uprobes add to a process. Nobody can read it, so it is built again here.
//!
//! Its first slot holds the trampoline that probed functions return to. In any other, a thread
//! steps through a copy of a probed instruction.

use super::kcore::LiveKernel;
use crate::linux::kallsyms::Kallsyms;
use crate::linux::ring::PAGE;
use anyhow::Result;
use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Mnemonic};
use ptslice_perf::file;
use ptslice_system::output::Directory;
use std::io::Write;
use std::path::Path;

const SLOT: usize = 128;

/// `sites` has the bytes at each probe.
pub fn save(
    sites: &[Vec<u8>],
    kernel: &LiveKernel,
    kallsyms: &Kallsyms,
    directory: &Directory,
) -> Result<()> {
    if sites.is_empty() {
        return Ok(());
    }
    let start = kallsyms.address_of("uretprobe_trampoline_entry");
    let end = kallsyms.address_of("uretprobe_trampoline_end");
    let (Some(start), Some(end)) = (start, end) else { return Ok(()) };
    let page = build(&kernel.read(start..end)?, sites);
    Ok(directory.create(Path::new(file::SYMFS).join("[uprobes]"))?.write_all(&page)?)
}

/// Which probe used a slot is unknown. Where that would matter to a decoder, the page ends after
/// the trampoline, and the decoder reports a gap.
fn build(trampoline: &[u8], sites: &[Vec<u8>]) -> Vec<u8> {
    let mut stepped = sites.iter().filter_map(|bytes| {
        let instruction = Decoder::new(64, bytes, DecoderOptions::NONE).decode();
        let is_emulated = instruction.code() == Code::Push_r64
            || instruction.mnemonic() == Mnemonic::Nop
            || instruction.near_branch_target() != 0;
        (!is_emulated).then(|| (&bytes[..instruction.len()], instruction.flow_control()))
    });
    let slot =
        |code: &[u8]| code.iter().copied().chain([0xcc; SLOT]).take(SLOT).collect::<Vec<_>>();
    let mut page = slot(trampoline);
    if let Some((code, flow)) = stepped.next()
        && stepped.all(|other| {
            other.0 == code
                || (other.0.len(), other.1, flow) == (code.len(), flow, FlowControl::Next)
        })
    {
        page.extend(slot(code).repeat(PAGE / SLOT - 1));
    }
    page
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_are_filled_only_when_every_probe_would_decode_alike() {
        let (push, endbr, sub) =
            (vec![0x55, 0], vec![0xf3, 0x0f, 0x1e, 0xfa, 0], vec![0x48, 0x83, 0xec, 8]);
        let page = build(&[0xc3], &[push, endbr.clone(), sub]);
        assert_eq!((page.len(), page[0], &page[PAGE - SLOT..][..4]), (PAGE, 0xc3, &endbr[..4]));
        assert_eq!(build(&[0xc3], &[endbr, vec![0x89, 0xf8]]).len(), SLOT);
    }
}
