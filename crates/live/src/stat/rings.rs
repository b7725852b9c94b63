//! One ring for each CPU, into which all sampling events on that CPU write.

use crate::linux::event::{self, Attr, Event, Scope, abi};
use crate::linux::rights::{explain_map, explain_open};
use crate::linux::ring::Ring;
use anyhow::{Context, Result};
use std::os::fd::{AsFd, BorrowedFd};

/// What any user may lock for each CPU.
const SMALLEST: usize = 128 << 10;
const LARGEST: usize = 8 << 20;
const ALL_TOGETHER: usize = 128 << 20;

#[derive(Default)]
pub struct Rings {
    rings: Vec<CpuRing>,
    /// A record's words, aligned.
    words: Vec<u64>,
}

struct CpuRing {
    cpu: u32,
    ring: Ring,
    owner: Event,
}

/// Events may share a ring only if they share a clock, and this is one that we can read too.
pub fn with_clock(mut attr: Attr) -> Attr {
    attr.set_use_clockid(1);
    attr.clockid = libc::CLOCK_MONOTONIC;
    attr
}

pub fn open_event(name: &str, attr: &Attr, scope: Scope) -> Result<Event> {
    Event::open(attr, scope, None).map_err(|error| explain_open(error, name, attr, scope))
}

impl Rings {
    /// As large as our rights allow.
    pub fn large(cpus: &[u32]) -> Result<Self> {
        let mut size = (1 << (ALL_TOGETHER / cpus.len()).ilog2()).clamp(SMALLEST, LARGEST);
        loop {
            match Self::of_size(cpus, size) {
                Err(_) if size > SMALLEST => size /= 2,
                result => return result,
            }
        }
    }

    pub fn small(cpus: &[u32]) -> Result<Self> {
        Self::of_size(cpus, SMALLEST)
    }

    fn of_size(cpus: &[u32], size: usize) -> Result<Self> {
        let mut attr = with_clock(event::dummy());
        attr.set_disabled(1);
        attr.set_watermark(1);
        attr.wakeup_watermark = (size / 8) as u32;
        let open = |&cpu: &u32| {
            let owner =
                open_event("a ring", &attr, Scope { cpu: Some(cpu), ..Scope::THIS_THREAD })?;
            let ring = Ring::map(&owner, size).map_err(|error| explain_map(error, size))?;
            Ok(CpuRing { cpu, ring, owner })
        };
        Ok(Self { rings: cpus.iter().map(open).collect::<Result<_>>()?, words: Vec::new() })
    }

    pub fn receive(&self, event: &Event, cpu: Option<u32>) -> Result<()> {
        let ring =
            self.rings.iter().find(|ring| Some(ring.cpu) == cpu).context("a CPU has no ring")?;
        event.redirect_to(&ring.owner).context("can't share a ring between events")
    }

    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.rings.iter().map(|ring| ring.owner.as_fd()).collect()
    }

    /// Hands over each unread record as words, header first, with its CPU.
    pub fn drain(&mut self, mut visit: impl FnMut(u32, &[u64])) {
        for CpuRing { cpu, ring, .. } in &mut self.rings {
            ring.for_each_record(|record| {
                self.words.clear();
                self.words.extend(record.as_chunks().0.iter().copied().map(u64::from_le_bytes));
                visit(*cpu, &self.words);
            });
        }
    }
}

pub fn kind_of(record: &[u64]) -> u32 {
    record[0] as u32
}

/// How many records a LOST record stands for.
pub fn lost_in(record: &[u64]) -> u64 {
    if kind_of(record) == abi::PERF_RECORD_LOST { record[2] } else { 0 }
}
