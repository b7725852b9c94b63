//! What a ring of a stopped guest holds beyond the last checkpoint.

use super::checkpoint::RingLayout;
use super::memory::{AddressSpace, PAGE_SIZE, Pages};
use crate::linux::event::abi::perf_event_mmap_page as Control;
use anyhow::{Result, ensure};
use ptslice_clock::tsc::TscConversion;
use ptslice_system::guest::UnstoredTrace;
use std::mem::offset_of;

/// With less room than this, the kernel may have dropped a record and not yet said so.
const NEARLY_FULL: u64 = 512;

pub struct StoppedRing {
    control: Vec<u8>,
    records: Vec<u8>,
    aux: Option<Pages>,
}

/// Bytes from a ring, in their order.
pub struct Unread {
    /// Their position in the ring's stream.
    pub offset: u64,
    pub bytes: Vec<u8>,
}

impl StoppedRing {
    pub fn read(layout: &RingLayout, memory: &mut AddressSpace) -> Result<Self> {
        let mut control = memory.read(layout.records.clone())?.bytes;
        ensure!(control.len() as u64 > PAGE_SIZE, "it is empty");
        let records = control.split_off(PAGE_SIZE as usize);
        let aux = layout.aux.clone().map(|aux| memory.read(aux)).transpose()?;
        let ring = Self { control, records, aux };
        let aux_size = ring.aux.as_ref().map_or(0, |aux| aux.bytes.len() as u64);
        let is_intact = ring.word(offset_of!(Control, data_size)) == ring.records.len() as u64
            && ring.word(offset_of!(Control, aux_size)) == aux_size
            && ring.aux.as_ref().is_none_or(|aux| !aux.bytes.is_empty());
        ensure!(is_intact, "its control page is overwritten");
        Ok(ring)
    }

    pub fn tsc_conversion(&self) -> Option<TscConversion> {
        TscConversion::from_control_page(|offset| self.word(offset))
    }

    /// The records from `tail` on, or if some of those are overwritten, the ones still unread.
    pub fn records_since(&self, tail: u64) -> Unread {
        let head = self.word(offset_of!(Control, data_head));
        since(&self.records, [tail, self.word(offset_of!(Control, data_tail))], head)
    }

    pub fn may_have_dropped_records(&self) -> bool {
        let head = self.word(offset_of!(Control, data_head));
        let used = head.wrapping_sub(self.word(offset_of!(Control, data_tail)));
        used > self.records.len() as u64 - NEARLY_FULL
    }

    /// As `records_since` for the trace, up to the last packet that the unit made.
    pub fn trace_since(&self, tail: u64, unstored: Option<&UnstoredTrace>) -> Option<Unread> {
        let aux = self.aux.as_ref()?;
        let tails = [tail, self.word(offset_of!(Control, aux_tail))];
        let (head, packets) = self.true_head(aux, unstored);
        let mut trace = since(&aux.bytes, tails, head);
        trace.bytes.extend(packets);
        Some(trace)
    }

    /// All of an AUX area that is overwritten. The offset is 0 until it has wrapped.
    pub fn last_trace(&self, unstored: Option<&UnstoredTrace>) -> Option<Unread> {
        let aux = self.aux.as_ref()?;
        let (head, packets) = self.true_head(aux, unstored);
        let (newer, older) = aux.bytes.split_at(head as usize % aux.bytes.len());
        // The area starts out zeroed, and a trace is never all padding.
        Some(if older.iter().all(|&byte| byte == 0) {
            Unread { offset: 0, bytes: [newer, packets].concat() }
        } else {
            let offset = (aux.bytes.len() + newer.len()) as u64;
            Unread { offset, bytes: [older, newer, packets].concat() }
        })
    }

    /// The kernel moves `aux_head` only when it stops the event, so the unit is often further.
    /// Returns where it is, and the packets that belong there.
    fn true_head<'a>(&self, aux: &Pages, unstored: Option<&'a UnstoredTrace>) -> (u64, &'a [u8]) {
        let published = self.word(offset_of!(Control, aux_head));
        let Some(unstored) = unstored else { return (published, &[]) };
        let Some(page) = aux.frames.iter().position(|&frame| frame == unstored.region) else {
            return (published, &[]);
        };
        let position = (page as u64 * PAGE_SIZE).wrapping_add(unstored.offset);
        // The size is a power of two.
        let unpublished = position.wrapping_sub(published) % aux.bytes.len() as u64;
        (published.wrapping_add(unpublished), &unstored.packets)
    }

    fn word(&self, offset: usize) -> u64 {
        bytemuck::pod_read_unaligned(&self.control[offset..offset + 8])
    }
}

/// The bytes up to `head`, from the first of `tails` that the ring still holds.
fn since(ring: &[u8], tails: [u64; 2], head: u64) -> Unread {
    let size = ring.len() as u64;
    let offset = tails.into_iter().find(|&tail| head.wrapping_sub(tail) <= size).unwrap_or(head);
    let (before, after) = ring.split_at((offset % size) as usize);
    let bytes = after.iter().chain(before).take(head.wrapping_sub(offset) as usize);
    Unread { offset, bytes: bytes.copied().collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: u64 = 2 * PAGE_SIZE;

    fn byte_at(position: u64) -> u8 {
        (position % 251) as u8 + 1
    }

    /// A ring whose unit has written `written` bytes in all, to the frames 0x9000 and 0x5000.
    fn ring(tail: u64, published: u64, written: u64) -> StoppedRing {
        let mut control = vec![0; PAGE_SIZE as usize];
        control[offset_of!(Control, aux_tail)..][..8].copy_from_slice(&tail.to_le_bytes());
        control[offset_of!(Control, aux_head)..][..8].copy_from_slice(&published.to_le_bytes());
        let mut bytes = vec![0; SIZE as usize];
        for position in 0..written {
            bytes[(position % SIZE) as usize] = byte_at(position);
        }
        StoppedRing {
            control,
            records: Vec::new(),
            aux: Some(Pages { bytes, frames: vec![0x9000, 0x5000] }),
        }
    }

    fn unit_at(position: u64) -> UnstoredTrace {
        let region = if position % SIZE < PAGE_SIZE { 0x9000 } else { 0x5000 };
        UnstoredTrace { region, offset: position % PAGE_SIZE, packets: vec![byte_at(position)] }
    }

    #[track_caller]
    fn assert_stream(trace: Option<Unread>, start: u64, end: u64) {
        let trace = trace.unwrap();
        assert_eq!(trace.offset, start);
        assert!(trace.bytes == (start..end).map(byte_at).collect::<Vec<_>>());
    }

    #[test]
    fn the_trace_goes_on_past_the_published_head_and_around_the_ring() {
        assert_stream(ring(7000, 8000, 9000).trace_since(6000, Some(&unit_at(9000))), 6000, 9001);
        assert_stream(ring(0, 0, 5000).trace_since(0, Some(&unit_at(5000))), 0, 5001);
    }

    #[test]
    fn a_unit_that_writes_elsewhere_adds_nothing() {
        let elsewhere = UnstoredTrace { region: 0x7000, ..unit_at(9000) };
        assert_stream(ring(7000, 8000, 8000).trace_since(7000, Some(&elsewhere)), 7000, 8000);
    }

    #[test]
    fn bytes_that_were_overwritten_since_the_checkpoint_are_left_out() {
        assert_stream(ring(7000, 8000, 9000).trace_since(100, Some(&unit_at(9000))), 7000, 9001);
    }

    #[test]
    fn a_flight_recording_has_the_newest_bytes() {
        assert_stream(ring(0, 100, 300).last_trace(Some(&unit_at(300))), 0, 301);
        let trace = ring(0, 100, 9000).last_trace(Some(&unit_at(9000))).unwrap();
        assert!(trace.bytes == (9000 - SIZE..9001).map(byte_at).collect::<Vec<_>>());
    }
}
