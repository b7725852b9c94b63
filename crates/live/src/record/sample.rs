//! The few fields that the recorder reads from the kernel's records, in the layout that it asked for.

use bytemuck::{Pod, Zeroable};
use ptslice_perf::layout::{RecordHeader, sample};

/// Every event has these, so that one layout fits all.
pub const COMMON_FIELDS: u64 =
    sample::IDENTIFIER | sample::IP | sample::TID | sample::TIME | sample::CPU | sample::PERIOD;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct SampleHead {
    pub id: u64,
    ip: u64,
    pub origin: Origin,
    period: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Origin {
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    pub cpu: u32,
    reserved: u32,
}

/// What ends every kernel record but a sample.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Trailer {
    pub origin: Origin,
    pub id: u64,
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub header: RecordHeader,
    /// With the header.
    pub bytes: &'a [u8],
}

impl<'a> Record<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { header: split(bytes).0, bytes }
    }

    /// The start of the body, and the bytes after it.
    pub fn body<T: Pod>(self) -> (T, &'a [u8]) {
        split(split::<RecordHeader>(self.bytes).1)
    }

    pub fn trailer(self) -> Trailer {
        split(&self.bytes[self.bytes.len().saturating_sub(size_of::<Trailer>())..]).0
    }

    /// A sample's tracepoint data, and the bytes after it.
    pub fn raw(self) -> (&'a [u8], &'a [u8]) {
        let (size, rest) = split::<u32>(self.body::<SampleHead>().1);
        rest.split_at(rest.len().min(size as usize))
    }

    /// For a sample with user registers.
    pub fn is_from_32_bit_task(self) -> bool {
        const ABI_32: u64 = 1;
        split::<u64>(self.raw().1).0 == ABI_32
    }
}

/// Zeros stand in for what is too short, which the kernel never writes.
pub fn split<T: Pod>(bytes: &[u8]) -> (T, &[u8]) {
    match bytes.split_at_checked(size_of::<T>()) {
        Some((head, rest)) => (bytemuck::pod_read_unaligned(head), rest),
        None => (T::zeroed(), &[]),
    }
}

pub fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}
