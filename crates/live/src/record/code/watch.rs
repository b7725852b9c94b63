//! Classic BPF filters and modules' thunks come and go without any record. So the pages that may hold
//! them are compared with the recording's copy from time to time.

use super::kcore::{LiveKernel, is_blank};
use crate::linux::ring::PAGE;
use ptslice_perf::code_notes::CodeNote;

/// The unit in which the kernel hands out room for BPF programs.
const CHUNK: usize = 64;

pub struct Watch {
    pages: Vec<Page>,
    /// When the last comparison began.
    compared_at: u64,
}

struct Page {
    address: u64,
    /// A chunk that has changed is made blank here, so that it is noted once.
    bytes: Vec<u8>,
}

impl Watch {
    pub fn new(kernel: &LiveKernel, pages: impl Iterator<Item = u64>) -> Self {
        let mut bytes = [0; PAGE];
        let read = |address| {
            kernel.read_into(address, &mut bytes).ok()?;
            (!is_blank(&bytes)).then(|| Page { address, bytes: bytes.into() })
        };
        Self { pages: pages.filter_map(read).collect(), compared_at: 0 }
    }

    /// Notes the code that is no longer as it was.
    pub fn compare(&mut self, kernel: &LiveKernel, now: u64, notes: &mut Vec<CodeNote>) {
        let time = std::mem::replace(&mut self.compared_at, now);
        for page in &mut self.pages {
            let current = kernel.page(page.address).unwrap_or(vec![0; PAGE]);
            let chunks = page.bytes.chunks_mut(CHUNK).zip(current.chunks(CHUNK));
            for (start, (first, current)) in (page.address..).step_by(CHUNK).zip(chunks) {
                if first != current && !is_blank(first) {
                    first.fill(0);
                    notes.push(CodeNote::Changed { time, range: start..start + CHUNK as u64 });
                }
            }
        }
    }
}
