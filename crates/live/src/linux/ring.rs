//! The two rings that the kernel shares with us: records, and the PT unit's bytes (AUX).
#![allow(unsafe_code)]

use super::event::{Event, abi};
use memmap2::{MmapOptions, MmapRaw};
use ptslice_clock::tsc::TscConversion;
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicU64, Ordering};

pub const PAGE: usize = 4096;
type Control = abi::perf_event_mmap_page;

/// The unread part of a ring: one slice, or two where it wraps.
pub type Parts<'a> = [&'a [u8]; 2];

/// An event's ring of records, and its AUX area once that is mapped.
pub struct Ring {
    // Declared first because the kernel wants it unmapped first.
    aux: Option<MmapRaw>,
    map: MmapRaw,
}

/// Who frees the space in an AUX area.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AuxMode {
    /// We do, by draining it. The trace stops while it is full.
    Drained,
    /// Nobody does: the hardware overwrites the oldest bytes.
    Overwritten,
}

impl Ring {
    /// Maps a ring of `size` bytes, a power of two of at least a page.
    /// [`super::rights::explain_map`] explains a failure.
    pub fn map(event: &Event, size: usize) -> io::Result<Self> {
        let map = MmapOptions::new().len(PAGE + size).map_raw(event.as_fd().as_raw_fd())?;
        Ok(Self { aux: None, map })
    }

    /// Adds the AUX area.
    pub fn map_aux(&mut self, event: &Event, size: usize, mode: AuxMode) -> io::Result<()> {
        let offset = self.map.len() as u64;
        self.word(offset_of!(Control, aux_offset)).store(offset, Ordering::Relaxed);
        self.word(offset_of!(Control, aux_size)).store(size as u64, Ordering::Relaxed);
        let mut options = MmapOptions::new();
        options.offset(offset).len(size);
        let fd = event.as_fd().as_raw_fd();
        self.aux = Some(match mode {
            AuxMode::Drained => options.map_raw(fd)?,
            AuxMode::Overwritten => options.map_raw_read_only(fd)?,
        });
        Ok(())
    }

    /// Hands over all unread records as bytes, then frees their space.
    pub fn drain<T>(&mut self, consume: impl FnOnce(Parts<'_>) -> T) -> T {
        let tail = self.word(offset_of!(Control, data_tail));
        let head = self.word(offset_of!(Control, data_head)).load(Ordering::Acquire);
        let result = consume(span(&self.map, PAGE, tail.load(Ordering::Relaxed), head));
        tail.store(head, Ordering::Release);
        result
    }

    /// Hands over each unread record, its 8-byte header included, then frees their space.
    pub fn for_each_record(&mut self, visit: impl FnMut(&[u8])) {
        self.drain(|parts| split_records(parts, visit));
    }

    /// The trace that has not been freed, without what the unit has run over.
    pub fn unread_trace(&self) -> UnreadTrace<'_> {
        let ([_, tail], head) = (self.tails(), self.aux_head());
        let Some(aux) = &self.aux else { return UnreadTrace::default() };
        let overwritten = head.wrapping_sub(tail).saturating_sub(aux.len() as u64);
        let offset = tail.wrapping_add(overwritten);
        UnreadTrace { offset, parts: span(aux, 0, offset, head), overwritten }
    }

    /// Lets the unit write over the trace before this offset.
    pub fn free_trace(&mut self, end: u64) {
        self.word(offset_of!(Control, aux_tail)).store(end, Ordering::Release);
    }

    /// With less than a page free, the PT driver sets its stop mark behind the unit, which then
    /// runs over unread bytes and gives no sign of it.
    pub fn may_be_overrun(&self) -> bool {
        self.aux.as_ref().is_some_and(|aux| self.unread_trace().length() + PAGE > aux.len())
    }

    /// A whole overwritten AUX area, oldest byte first. The event must be disabled.
    pub fn aux_snapshot(&self) -> Parts<'_> {
        let Some(aux) = &self.aux else { return [&[], &[]] };
        let head = self.aux_head();
        let [older, newer] = span(aux, 0, head, head.wrapping_add(aux.len() as u64));
        if newer.is_empty() { [&[], older] } else { [older, newer] }
    }

    /// The memory that it locks.
    pub fn size(&self) -> usize {
        self.map.len() + self.aux.as_ref().map_or(0, MmapRaw::len)
    }

    /// The control page with the records after it, and the AUX area.
    pub fn mappings(&self) -> (&MmapRaw, Option<&MmapRaw>) {
        (&self.map, self.aux.as_ref())
    }

    /// How far the records and the AUX area have been read.
    pub fn tails(&self) -> [u64; 2] {
        [offset_of!(Control, data_tail), offset_of!(Control, aux_tail)]
            .map(|offset| self.word(offset).load(Ordering::Relaxed))
    }

    pub fn aux_head(&self) -> u64 {
        self.word(offset_of!(Control, aux_head)).load(Ordering::Acquire)
    }

    /// `None` where the kernel doesn't trust the TSC. Only an event that has run has the values.
    pub fn tsc_conversion(&self) -> Option<TscConversion> {
        TscConversion::from_control_page(|offset| self.word(offset).load(Ordering::Acquire))
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: callers pass offsets of aligned words in the control page, which `self` keeps mapped.
        unsafe { AtomicU64::from_ptr(self.map.as_mut_ptr().add(offset).cast()) }
    }
}

/// The bytes from position `tail` to `head` of the ring that begins `skip` bytes into `map`.
fn span(map: &MmapRaw, skip: usize, tail: u64, head: u64) -> Parts<'_> {
    let size = map.len() - skip;
    let start = tail as usize % size;
    let length = (head.wrapping_sub(tail) as usize).min(size);
    let first = length.min(size - start);
    // SAFETY: both ranges lie inside the mapping, and the kernel leaves them alone until the tail
    // moves or, for an overwritten area, the event is enabled again.
    unsafe {
        let base = map.as_ptr().add(skip);
        [(base.add(start), first), (base, length - first)]
            .map(|(data, length)| std::slice::from_raw_parts(data, length))
    }
}

/// What an AUX area holds that has not been read.
#[derive(Default)]
pub struct UnreadTrace<'a> {
    /// Of the first byte, in the stream.
    pub offset: u64,
    pub parts: Parts<'a>,
    /// How many unread bytes before it are lost.
    pub overwritten: u64,
}

impl UnreadTrace<'_> {
    pub fn length(&self) -> usize {
        self.parts[0].len() + self.parts[1].len()
    }
}

/// Visits each record of a drained ring, joining the one that wraps.
pub fn split_records([first, second]: Parts<'_>, mut visit: impl FnMut(&[u8])) {
    let cut = visit_whole(first, &mut visit);
    let mut rest = second;
    // Records are multiples of 8 bytes, so a header never wraps.
    if let Some((end, after)) =
        record_size(cut).and_then(|n| second.split_at_checked(n - cut.len()))
    {
        visit(&[cut, end].concat());
        rest = after;
    }
    visit_whole(rest, &mut visit);
}

fn visit_whole<'a>(mut bytes: &'a [u8], visit: &mut impl FnMut(&[u8])) -> &'a [u8] {
    while let Some((record, rest)) = record_size(bytes).and_then(|n| bytes.split_at_checked(n)) {
        visit(record);
        bytes = rest;
    }
    bytes
}

fn record_size(bytes: &[u8]) -> Option<usize> {
    let header: &[u8; 8] = bytes.first_chunk()?;
    Some(usize::from(u16::from_le_bytes([header[6], header[7]])).max(header.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_come_out_whole_wherever_the_ring_wraps() {
        let record = |fill: u8, size: u8| {
            let mut bytes = vec![fill; size.into()];
            bytes[6..8].copy_from_slice(&[size, 0]);
            bytes
        };
        let records = [record(1, 24), record(2, 8), record(3, 40)];
        let bytes = records.concat();
        for wrap in (0..=bytes.len()).step_by(8) {
            let mut seen = Vec::new();
            split_records([&bytes[..wrap], &bytes[wrap..]], |record| seen.push(record.to_vec()));
            assert_eq!(seen, records, "wrapped at {wrap}");
        }
    }
}
