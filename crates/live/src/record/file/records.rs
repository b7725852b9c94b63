//! The records that the recorder makes itself, for what the kernel doesn't report.

use crate::record::sample::{Origin, Trailer};
use bytemuck::bytes_of;
use ptslice_perf::layout::{Ksymbol, Mmap, Mmap2, RecordHeader, Task, TextPoke, misc, record};
use std::ops::Range;

/// A record's size is 16 bits.
const MAX_POKE: usize = 32 << 10;

#[derive(Default)]
pub struct Records(pub Vec<u8>);

/// Executable memory, of a process or the kernel.
pub struct Mapping<'a> {
    /// `None` for the kernel.
    pub pid: Option<u32>,
    pub range: Range<u64>,
    pub file_offset: u64,
    pub name: &'a [u8],
    pub build_id: Option<Vec<u8>>,
}

impl Records {
    /// A record of perf's own kinds, which has no trailer.
    pub fn push(&mut self, kind: u32, parts: &[&[u8]]) {
        self.push_with(kind, 0, parts, &[]);
    }

    fn push_with(&mut self, kind: u32, misc: u16, parts: &[&[u8]], trailer: &[u8]) {
        let length: usize = parts.iter().map(|part| part.len()).sum();
        let padded = length.next_multiple_of(8);
        let size = (size_of::<RecordHeader>() + padded + trailer.len()) as u16;
        self.0.extend(bytes_of(&RecordHeader { kind, misc, size }));
        parts.iter().for_each(|part| self.0.extend(*part));
        self.0.extend(&[0; 8][..padded - length]);
        self.0.extend(trailer);
    }

    /// Time 0 means that it was so before the recording began.
    fn push_early(&mut self, kind: u32, misc: u16, pid: u32, tid: u32, parts: &[&[u8]]) {
        let mut origin = Origin::default();
        (origin.pid, origin.tid) = (pid, tid);
        self.push_with(kind, misc, parts, bytes_of(&Trailer { origin, id: 0 }));
    }

    pub fn thread(&mut self, pid: u32, tid: u32, name: &[u8]) {
        if tid != pid {
            let task = Task { pid, parent_pid: pid, tid, parent_tid: pid, time: 0 };
            self.push_early(record::FORK, misc::FORK_EXEC, pid, tid, &[bytes_of(&task)]);
        }
        self.push_early(record::COMM, 0, pid, tid, &[bytes_of(&[pid, tid]), name, &[0]]);
    }

    pub fn mapping(&mut self, mapping: &Mapping<'_>) {
        let Mapping { range, file_offset, name, .. } = mapping;
        let (pid, tid) = mapping.pid.map_or((u32::MAX, 0), |pid| (pid, pid));
        let mut mode = if mapping.pid.is_some() { misc::USER } else { misc::KERNEL };
        let (address, length) = (range.start, range.end - range.start);
        let head = Mmap { pid, tid, address, length, file_offset: *file_offset };
        let protection = (libc::PROT_READ | libc::PROT_EXEC) as u32;
        let mut more = Mmap2 { protection, flags: libc::MAP_PRIVATE as u32, ..Default::default() };
        if let Some(id) = mapping.build_id.as_ref().filter(|id| id.len() <= 20) {
            mode |= misc::MMAP_BUILD_ID;
            more.identity[0] = id.len() as u8;
            more.identity[4..4 + id.len()].copy_from_slice(id);
        }
        self.push_early(
            record::MMAP2,
            mode,
            pid,
            tid,
            &[bytes_of(&head), bytes_of(&more), name, &[0]],
        );
    }

    /// As the kernel writes it, when a full ring has room again.
    pub fn lost(&mut self, when: Trailer, count: u64) {
        self.push_with(record::LOST, 0, &[bytes_of(&[when.id, count])], bytes_of(&when));
    }

    /// Announces kernel code at the time of `when`, as the kernel does for its trampolines.
    pub fn code_region(&mut self, when: Trailer, address: u64, length: usize, name: &str) {
        let symbol =
            Ksymbol { address, length: length as u32, kind: Ksymbol::OUT_OF_LINE, flags: 0 };
        self.push_with(
            record::KSYMBOL,
            0,
            &[bytes_of(&symbol), name.as_bytes(), &[0]],
            bytes_of(&when),
        );
    }

    /// The bytes of new kernel code: pokes that replace nothing.
    pub fn code(&mut self, when: Trailer, address: u64, code: &[u8]) {
        for (address, chunk) in (address..).step_by(MAX_POKE).zip(code.chunks(MAX_POKE)) {
            let poke = TextPoke { address, old_length: 0, new_length: chunk.len() as u16 };
            self.push_with(
                record::TEXT_POKE,
                misc::KERNEL,
                &[bytes_of(&poke), chunk],
                bytes_of(&when),
            );
        }
    }
}
