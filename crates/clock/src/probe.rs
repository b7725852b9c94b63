//! The two ways in which the kernel reveals perf's clock: the TSC's scale, and the stamp on a record.

#![allow(unsafe_code)]

use crate::tsc::TscConversion;
use memmap2::{Mmap, MmapMut, MmapOptions};
use perf_event::events::Software;
use perf_event::{Builder, Counter, SampleFlag};
use perf_event_open_sys::bindings::perf_event_mmap_page;
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::sync::atomic::{AtomicBool, Ordering, fence};

const PAGE: usize = 4096;

/// Makes the kernel write a record to this thread's [`Probe`].
pub fn provoke_record() -> io::Result<MmapMut> {
    MmapMut::map_anon(PAGE)
}

/// An event that counts nothing, with its control page and a one-page ring that overwrites itself.
pub struct Probe {
    pages: Mmap,
    _event: Counter,
}

impl Probe {
    pub fn open() -> io::Result<Self> {
        let explain = |error: io::Error| {
            let cure = "perf's clock needs perf_event_open: set kernel.perf_event_paranoid to 2 or less, or run as root";
            io::Error::new(error.kind(), format!("{error}; {cure}"))
        };
        let mut builder = Builder::new(Software::DUMMY);
        // The machine's first per-task event takes milliseconds to open, so one stays open for good.
        static HOLDING_ONE: AtomicBool = AtomicBool::new(false);
        if !HOLDING_ONE.swap(true, Ordering::Relaxed) {
            let _ = builder.build().map_err(explain)?.into_raw_fd();
        }
        builder.enabled(true).mmap_data(true).sample_id_all(true).sample(SampleFlag::TIME);
        let event = builder.build().map_err(explain)?;
        // SAFETY: the kernel changes these pages, so they are only ever read through `load`.
        let pages = unsafe { MmapOptions::new().len(2 * PAGE).map(event.as_raw_fd()) }?;
        Ok(Self { pages, _event: event })
    }

    pub fn tsc_scale(&self) -> Option<TscConversion> {
        TscConversion::from_control_page(|offset| self.load(offset))
    }

    /// The time is the last word of every record.
    pub fn newest_time(&self) -> io::Result<u64> {
        let head = self.load(offset_of!(perf_event_mmap_page, data_head));
        let last_word = head
            .checked_sub(8)
            .ok_or_else(|| io::Error::other("the kernel wrote no perf record"))?;
        Ok(self.load(PAGE + last_word as usize % PAGE))
    }

    fn load(&self, offset: usize) -> u64 {
        assert!(offset.is_multiple_of(8) && offset < 2 * PAGE);
        // SAFETY: the word is aligned and inside the mapping.
        let value = unsafe { self.pages.as_ptr().add(offset).cast::<u64>().read_volatile() };
        fence(Ordering::Acquire);
        value
    }
}
