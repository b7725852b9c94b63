//! The fields of a record, in a few words.

use crate::bytes::Reader;
use crate::layout::{Aux, AuxTrace, Ksymbol, Mmap, Mmap2, Task, TextPoke, misc, record};
use crate::record::Record;

/// Starts with two spaces, unless there is nothing to say. Names are quoted and escaped.
pub fn details(found: &Record<'_>) -> String {
    fields(found).map_or(String::new(), |text| format!("  {text}"))
}

fn fields(found: &Record<'_>) -> Option<String> {
    let mut body = Reader(found.body);
    Some(match found.kind {
        record::MMAP | record::MMAP2 => {
            let Mmap { address, length, file_offset, .. } = body.read()?;
            body.take(if found.kind == record::MMAP2 { size_of::<Mmap2>() as u64 } else { 0 })?;
            format!("{address:#x}+{length:#x} from {file_offset:#x} of {:?}", body.text())
        }
        record::COMM => format!("thread {} is {:?}", body.read::<[u32; 2]>()?[1], body.text()),
        record::FORK | record::EXIT => {
            let Task { pid, tid, parent_pid, parent_tid, .. } = body.read()?;
            format!("{pid}/{tid}, child of {parent_pid}/{parent_tid}")
        }
        record::SWITCH | record::SWITCH_CPU_WIDE => {
            if found.misc & misc::SWITCH_OUT != 0 { "out" } else { "in" }.into()
        }
        record::AUX => {
            let Aux { offset, size, flags } = body.read()?;
            let full = if flags & Aux::TRUNCATED != 0 { ", then full" } else { "" };
            format!("{size} bytes at {offset:#x}{full}")
        }
        record::AUXTRACE => {
            let AuxTrace { size, offset, index, .. } = body.read()?;
            format!("{size} bytes at {offset:#x} of ring {index}")
        }
        record::LOST => format!("{} records", body.read::<[u64; 2]>()?[1]),
        record::KSYMBOL => {
            let Ksymbol { address, length, .. } = body.read()?;
            format!("{address:#x}+{length:#x} is {:?}", body.text())
        }
        record::TEXT_POKE => {
            let TextPoke { address, old_length, new_length } = body.read()?;
            format!("{address:#x}: {old_length} bytes become {new_length}")
        }
        _ => return None,
    })
}
