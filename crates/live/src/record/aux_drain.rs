//! Moves the trace from an AUX area into the file.

use super::file::writer::DataFile;
use super::session::{CpuRing, Session};
use anyhow::{Context, Result};
use ptslice_clock::tsc::read_tsc;
use ptslice_perf::layout::AuxTrace;

pub struct Drained {
    pub bytes: usize,
    /// The area was so full that its groups were disabled. The caller starts them again.
    pub was_stopped: bool,
    /// The unit ran over bytes that had not been read.
    pub was_overrun: bool,
    /// The offset in the stream after the last byte.
    end: u64,
}

pub fn drain(session: &mut Session, ring: usize, data: &mut DataFile) -> Result<Drained> {
    let mut drained = copy(&session.rings[ring], ring, data)?;
    // The head moves only when the unit stops. Until then nothing shows whether it was running
    // over the bytes while they were copied.
    let was_stopped = session.rings[ring].ring.may_be_overrun();
    if was_stopped {
        session.disable_leaders(ring)?;
        if drained.bytes > 0 {
            data.retract_trace().context("can't write the trace")?;
        }
        drained = copy(&session.rings[ring], ring, data)?;
    }
    session.rings[ring].ring.free_trace(drained.end);
    Ok(Drained { was_stopped, ..drained })
}

fn copy(cpu: &CpuRing, ring: usize, data: &mut DataFile) -> Result<Drained> {
    let unread = cpu.ring.unread_trace();
    let bytes = unread.length();
    if bytes > 0 {
        let header = AuxTrace { offset: unread.offset, ..header(cpu, ring) };
        data.append_trace(header, unread.parts).context("can't write the trace")?;
    }
    let end = unread.offset.wrapping_add(bytes as u64);
    Ok(Drained { bytes, was_stopped: false, was_overrun: unread.overwritten > 0, end })
}

/// The start of an AUXTRACE record, without the offset and the size.
pub fn header(cpu: &CpuRing, ring: usize) -> AuxTrace {
    AuxTrace {
        reference: read_tsc(),
        index: ring as u32,
        tid: cpu.scope.task.map_or(u32::MAX, |tid| tid as u32),
        cpu: cpu.scope.cpu.unwrap_or(u32::MAX),
        ..AuxTrace::default()
    }
}
