//! The events of a perf.data file, and its records as they lie in it.

use crate::bytes::Reader;
use crate::layout::{Attr, RecordHeader, record};
use crate::notes::Role;
use crate::tracepoint::Format;

#[derive(Clone, Default)]
pub struct EventInfo {
    pub attr: Attr,
    pub name: String,
    pub format: Option<Format>,
    /// What ptslice's recorder meant the event for.
    pub role: Option<Role>,
    pub function: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SyscallTracepoint<'a> {
    /// In `raw_syscalls`, for every call.
    Raw,
    /// In `syscalls`, for the call of this name.
    Named(&'a str),
}

impl EventInfo {
    /// For a syscall tracepoint, which end of a call it marks, and of which calls.
    pub fn syscall(&self) -> Option<(Role, SyscallTracepoint<'_>)> {
        let name =
            self.name.strip_prefix("raw_").unwrap_or(&self.name).strip_prefix("syscalls:sys_")?;
        let (end, call) = match name.split_once('_') {
            Some((end, call)) => (end, SyscallTracepoint::Named(call)),
            None => (name, SyscallTracepoint::Raw),
        };
        Some((if end == "enter" { Role::Start } else { Role::Stop }, call))
    }

    pub fn is_syscall_entry(&self) -> bool {
        matches!(self.syscall(), Some((Role::Start, _)))
    }
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    /// Inflated records count as if they followed the file.
    pub offset: u64,
    pub kind: u32,
    pub misc: u16,
    pub body: &'a [u8],
    /// What follows outside the size in the header. The file may end inside it.
    pub payload: &'a [u8],
}

impl Record<'_> {
    #[inline]
    pub fn body_offset(&self) -> u64 {
        self.offset + size_of::<RecordHeader>() as u64
    }

    #[inline]
    pub fn payload_offset(&self) -> u64 {
        self.body_offset() + self.body.len() as u64
    }
}

pub(crate) struct Records<'a> {
    rest: Reader<'a>,
    offset: u64,
    /// Where a record was broken, if the reading ended at one.
    pub cut_at: Option<u64>,
}

impl<'a> Records<'a> {
    pub fn new(bytes: &'a [u8], offset: u64) -> Self {
        Self { rest: Reader(bytes), offset, cut_at: None }
    }

    #[inline(always)]
    fn read(&mut self) -> Option<Record<'a>> {
        let header: RecordHeader = self.rest.read()?;
        let length = u64::from(header.size).checked_sub(size_of::<RecordHeader>() as u64)?;
        let body = self.rest.take(length)?;
        let declared = match header.kind {
            record::AUXTRACE => Reader(body).read::<u64>()?,
            record::HEADER_TRACING_DATA => Reader(body).read::<u32>()?.into(),
            _ => 0,
        };
        let payload = self.rest.take(declared.min(self.rest.0.len() as u64))?;
        let found =
            Record { offset: self.offset, kind: header.kind, misc: header.misc, body, payload };
        self.offset = found.payload_offset() + payload.len() as u64;
        if (payload.len() as u64) < declared {
            self.cut_at = Some(self.offset);
        }
        Some(found)
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Record<'a>> {
        if self.rest.0.is_empty() {
            return None;
        }
        let found = self.read();
        if found.is_none() {
            (self.cut_at, self.rest) = (Some(self.offset), Reader(&[]));
        }
        found
    }
}
