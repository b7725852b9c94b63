//! One CPU's or one thread's packets, joined from the pieces that the recorder drained.

use super::losses::Ring;
use super::sideband::AuxBuffer;
use crate::model::Cause;
use ptslice_perf::bytes::Bytes;
use ptslice_perf::packet::{PSB, find_psb};
use std::ops::Range;

#[derive(Default)]
pub(crate) struct Stream {
    pub cpu: Option<u32>,
    pub tid: Option<u32>,
    pieces: Vec<Piece>,
    pub length: u64,
    /// In order of offset.
    pub breaks: Vec<Break>,
    /// A TSC from near the trace; TSC packets lack the top byte.
    pub reference_tsc: u64,
}

struct Piece {
    offset: u64,
    bytes: Bytes,
}

/// A place where packets are missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Break {
    pub offset: u64,
    pub cause: Cause,
    /// What follows may start inside a packet, so it is useless until a PSB.
    pub needs_psb: bool,
}

/// The recorder pads each piece to this many bytes.
const ALIGNMENT: u64 = 8;

impl Stream {
    pub fn whole(bytes: Bytes) -> Self {
        let mut stream = Self::default();
        stream.push(bytes);
        stream
    }

    /// Joins the buffers of a ring. `full_at` has the positions where the ring was full.
    pub fn from_buffers(buffers: &[AuxBuffer], full_at: &[u64]) -> Self {
        let mut stream = Self::empty_for(buffers);
        for (index, AuxBuffer { header, bytes }) in buffers.iter().enumerate() {
            let Some(next) = buffers.get(index + 1) else {
                stream.push(bytes.clone());
                break;
            };
            // Where the next buffer starts tells how much of this one is padding.
            let length = next.header.offset.wrapping_sub(header.offset);
            match bytes.part(0, length) {
                Some(unpadded) if bytes.len() as u64 - length < ALIGNMENT => stream.push(unpadded),
                _ => {
                    stream.push(bytes.clone());
                    stream.break_at_end(Cause::Lost);
                }
            }
        }
        for &position in full_at {
            let index = buffers.partition_point(|buffer| buffer.header.offset <= position);
            let index = index.saturating_sub(1);
            let Some(buffer) = buffers.get(index) else { continue };
            let within = position.saturating_sub(buffer.header.offset);
            let offset = stream.pieces[index].offset.saturating_add(within).min(stream.length);
            stream.breaks.push(Break { offset, cause: Cause::Lost, needs_psb: false });
        }
        stream.breaks.sort_by_key(|found| (found.offset, !found.needs_psb));
        stream.breaks.dedup_by_key(|found| found.offset);
        stream
    }

    /// Joins copies of a ring that was being written over, leaving out what they share.
    pub fn from_snapshots(snapshots: &[AuxBuffer]) -> Self {
        let mut stream = Self::empty_for(snapshots);
        let mut previous: &[u8] = &[];
        for AuxBuffer { bytes, .. } in snapshots {
            let fresh = overlap(previous, bytes).unwrap_or_else(|| {
                let wrapped = !bytes.starts_with(&PSB) && bytes.iter().any(|&byte| byte != 0);
                if wrapped || !previous.is_empty() {
                    stream.break_at_end(Cause::Overwritten);
                }
                0
            });
            stream.push(bytes.part(fresh as u64, (bytes.len() - fresh) as u64).unwrap_or_default());
            previous = bytes;
        }
        stream
    }

    fn empty_for(buffers: &[AuxBuffer]) -> Self {
        let first = buffers.first().map(|buffer| buffer.header).unwrap_or_default();
        let cpu = Some(first.cpu).filter(|&cpu| cpu != u32::MAX);
        let tid = Some(first.tid).filter(|&tid| cpu.is_none() && tid != u32::MAX);
        Self { cpu, tid, reference_tsc: first.reference, ..Self::default() }
    }

    /// Where the records that belong to the stream were written.
    pub fn ring(&self) -> Ring {
        self.cpu.map(Ring::Cpu).or(self.tid.map(Ring::Thread)).unwrap_or(Ring::Any)
    }

    fn push(&mut self, bytes: Bytes) {
        let offset = self.length;
        self.length += bytes.len() as u64;
        self.pieces.push(Piece { offset, bytes });
    }

    /// Packets are missing after what was pushed so far.
    pub fn break_at_end(&mut self, cause: Cause) {
        if self.breaks.last().is_none_or(|last| last.offset != self.length) {
            self.breaks.push(Break { offset: self.length, cause, needs_psb: true });
        }
    }

    /// The bytes of a range. They are copied into `spare` only if they span pieces.
    pub fn bytes<'a>(&'a self, range: Range<u64>, spare: &'a mut Vec<u8>) -> &'a [u8] {
        let first = self.pieces.partition_point(|piece| piece.offset <= range.start);
        let pieces = self.pieces[first.saturating_sub(1)..].iter();
        let mut parts = pieces.take_while(|piece| piece.offset < range.end).map(|piece| {
            let within =
                |at: u64| (at.saturating_sub(piece.offset) as usize).min(piece.bytes.len());
            &piece.bytes[within(range.start)..within(range.end)]
        });
        let only = parts.next().unwrap_or_default();
        let Some(second) = parts.next() else { return only };
        spare.clear();
        [only, second].into_iter().chain(parts).for_each(|part| spare.extend_from_slice(part));
        spare
    }

    /// The first PSB that starts in a range.
    pub fn find_psb(&self, range: Range<u64>) -> Option<u64> {
        const STEP: u64 = 16 << 10;
        let mut spare = Vec::new();
        let found = range.clone().step_by(STEP as usize).find_map(|start| {
            let bytes = self.bytes(start..start + STEP + 2 * PSB.len() as u64, &mut spare);
            find_psb(bytes).filter(|&at| (at as u64) < STEP).map(|at| start + at as u64)
        });
        found.filter(|at| range.contains(at))
    }
}

/// Where `newer` passes the end of `older`, if both hold the same stretch of trace. The TSC after
/// a PSB makes a match unique.
fn overlap(older: &[u8], newer: &[u8]) -> Option<usize> {
    const PROBE: usize = 64;
    let start = find_psb(newer)?;
    let padding = older.iter().rev().take(ALIGNMENT as usize - 1).take_while(|&&b| b == 0).count();
    let probe = &newer[start..newer.len().min(start + PROBE)];
    let shared = &older[memchr::memmem::find(older, probe)?..];
    let same = shared.iter().zip(&newer[start..]).take_while(|(old, new)| old == new).count();
    (same + padding >= shared.len()).then_some(start + same)
}

#[cfg(test)]
mod tests {
    use super::*;
    use ptslice_perf::layout::AuxTrace;

    fn piece(offset: u64, bytes: &[u8]) -> AuxBuffer {
        AuxBuffer {
            header: AuxTrace { offset, ..AuxTrace::default() },
            bytes: bytes.to_vec().into(),
        }
    }

    fn all(stream: &Stream) -> Vec<u8> {
        stream.bytes(0..stream.length, &mut Vec::new()).to_vec()
    }

    #[test]
    fn padding_is_dropped_and_losses_are_placed() {
        let buffers = [piece(0, b"abc\0\0\0\0\0"), piece(3, b"defghijk"), piece(99, b"l")];
        let stream = Stream::from_buffers(&buffers, &[5]);
        assert_eq!(all(&stream), b"abcdefghijkl");
        let breaks: Vec<_> = stream.breaks.iter().map(|b| (b.offset, b.needs_psb)).collect();
        assert_eq!(breaks, [(5, false), (11, true)]);
    }

    #[test]
    fn overlapping_snapshots_give_each_byte_once() {
        let period = |n: u8| [&PSB[..], &[n; 80]].concat();
        let trace = [period(1), period(3), period(5)].concat();
        let stream = Stream::from_snapshots(&[piece(0, &trace[..200]), piece(0, &trace[50..])]);
        assert_eq!((all(&stream), stream.breaks.len()), (trace.clone(), 0));
        let apart = Stream::from_snapshots(&[piece(0, &trace[..96]), piece(0, &trace[150..])]);
        assert_eq!(apart.breaks[0].offset, 96);
    }
}
