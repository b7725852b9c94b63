//! The log's file, which all CPUs share: chunks of records, and then a mark of its end.

use std::fs::File;
use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

const MAX_CHUNK: u64 = 1 << 20;
/// In place of a CPU's number, this marks the end.
const END: u32 = u32::MAX;

pub struct LogFile {
    /// `None` after an error. The file then lacks its end, which tells a reader that it is cut.
    file: Mutex<Option<File>>,
    limit: u64,
    /// How many bytes the CPUs have asked for.
    claimed: AtomicU64,
}

impl LogFile {
    pub fn new(file: File, limit: u64) -> Self {
        Self { file: Mutex::new(Some(file)), limit, claimed: AtomicU64::new(0) }
    }

    /// Small enough that each CPU gets its share of a small limit.
    pub fn chunk_size(&self) -> usize {
        (self.limit / 64).clamp(1 << 10, MAX_CHUNK) as usize
    }

    /// Takes the room for a chunk before it is filled, so that no CPU loses what it has logged.
    pub fn claim_chunk(&self) -> bool {
        let size = self.chunk_size() as u64;
        self.claimed.fetch_add(size, Relaxed) + size <= self.limit
    }

    /// `since` is the TSC of that CPU's last anchor before the chunk.
    pub fn write_chunk(&self, cpu: u32, since: u64, records: &[u8]) {
        let length = records.len() as u32;
        let parts = [&cpu.to_le_bytes()[..], &length.to_le_bytes(), &since.to_le_bytes(), records];
        let mut file = self.lock();
        let Some(open) = &mut *file else { return };
        if let Err(error) = parts.iter().try_for_each(|part| open.write_all(part)) {
            eprintln!("softpt: the log of values is cut short: {error}");
            *file = None;
        }
    }

    /// The end holds the limit if that was reached, and else 0.
    pub fn finish(&self) {
        let is_full = self.claimed.load(Relaxed) > self.limit;
        self.write_chunk(END, if is_full { self.limit } else { 0 }, &[]);
    }

    fn lock(&self) -> MutexGuard<'_, Option<File>> {
        self.file.lock().expect("a panic aborts")
    }
}
