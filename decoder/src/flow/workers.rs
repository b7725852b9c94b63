//! Runs jobs on several threads, and hands their batches over in order.

use super::event::Batch;
use super::jobs::{Job, Jobs};
use super::tnt_path::TntPathCache;
use crate::model::{CacheCounts, Caching};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

/// How many finished jobs may wait, for each thread.
const AHEAD: usize = 8;
/// More would only wait for the one that takes the batches, and each fills a cache of its own.
const MAX_THREADS: usize = 8;

#[derive(Default)]
struct JobQueue {
    /// By stream: the jobs that were started and not yet taken.
    pending: Vec<Range<usize>>,
    finished: FxHashMap<Job, Batch>,
    /// Used batches. Their memory is allocated already, and likely in the CPU's cache.
    spare: Vec<Batch>,
    /// How many jobs of one stream may be pending.
    room: usize,
    is_closed: bool,
    counts: CacheCounts,
    /// The fullest cache of the threads that have left.
    fullest: Option<TntPathCache>,
}

struct Shared<'a> {
    jobs: &'a Jobs<'a>,
    queue: Mutex<JobQueue>,
    changed: Condvar,
}

/// Where the window stage takes batches from. Its thread decodes too, whenever the batch that it needs isn't ready.
pub(crate) struct Batches<'s, 'a> {
    shared: &'s Shared<'a>,
    paths: TntPathCache,
}

/// What is left when all threads are done.
pub(crate) struct Finished<T> {
    pub result: T,
    /// Of all threads' caches together.
    pub counts: CacheCounts,
    /// The cache that learned most.
    pub fullest_cache: Option<TntPathCache>,
}

/// Calls `consume`, which starts with `paths`, while up to `threads - 1` others decode ahead of it.
pub(crate) fn with_batches<'a, T>(
    jobs: &'a Jobs<'a>,
    threads: usize,
    paths: TntPathCache,
    consume: impl FnOnce(&mut Batches<'_, 'a>) -> T,
) -> Finished<T> {
    let caching = paths.caching;
    let streams = jobs.input.capture.streams.len();
    let job_count: usize = (0..streams).map(|stream| jobs.count_in(stream)).sum();
    let helpers = threads.min(job_count).min(MAX_THREADS).saturating_sub(1);
    let long_streams = (0..streams).filter(|&stream| jobs.count_in(stream) > AHEAD).count();
    let queue = JobQueue {
        pending: vec![0..0; streams],
        room: (AHEAD * helpers).div_ceil(long_streams.max(1)),
        ..JobQueue::default()
    };
    let shared = Shared { jobs, queue: Mutex::new(queue), changed: Condvar::new() };
    let result = std::thread::scope(|scope| {
        for _ in 0..helpers {
            // If a thread can't be started, the others do its work.
            _ = std::thread::Builder::new().spawn_scoped(scope, || shared.help(caching));
        }
        consume(&mut Batches { shared: &shared, paths })
    });
    let mut queue = shared.lock();
    Finished { result, counts: queue.counts, fullest_cache: queue.fullest.take() }
}

impl<'a> Shared<'a> {
    fn lock(&self) -> MutexGuard<'_, JobQueue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait<'g>(&self, queue: MutexGuard<'g, JobQueue>) -> MutexGuard<'g, JobQueue> {
        self.changed.wait(queue).unwrap_or_else(PoisonError::into_inner)
    }

    fn help(&self, caching: Caching) {
        let mut worker =
            Batches { shared: self, paths: TntPathCache::new(self.jobs.input.code, caching) };
        let mut queue = self.lock();
        while !queue.is_closed {
            queue = match self.choose(&queue) {
                Some(stream) => worker.work(queue, stream),
                None => self.wait(queue),
            };
        }
        drop(queue);
    }

    /// The stream that has the least decoded ahead, if there is room for more.
    fn choose(&self, queue: &JobQueue) -> Option<usize> {
        let ahead = |&stream: &usize| queue.pending[stream].len();
        let streams =
            (0..queue.pending.len()).filter(|&s| queue.pending[s].end < self.jobs.count_in(s));
        streams.min_by_key(ahead).filter(|stream| ahead(stream) < queue.room)
    }
}

impl<'s> Batches<'s, '_> {
    /// The next batch of a stream. `used` is one that is no longer needed.
    pub fn next(&mut self, stream: usize, used: Option<Batch>) -> Option<Batch> {
        let mut queue = self.shared.lock();
        queue.spare.extend(used);
        let job = Job { stream, number: queue.pending[stream].start };
        if job.number == self.shared.jobs.count_in(stream) {
            return None;
        }
        loop {
            if let Some(batch) = queue.finished.remove(&job) {
                queue.pending[stream].start += 1;
                self.shared.changed.notify_all();
                return Some(batch);
            }
            assert!(!queue.is_closed, "a decoding thread failed");
            let is_started = !queue.pending[stream].is_empty();
            let to_decode = if is_started { self.shared.choose(&queue) } else { Some(stream) };
            queue = match to_decode {
                Some(stream) => self.work(queue, stream),
                None => self.shared.wait(queue),
            };
        }
    }

    /// How many bytes of trace were handed over.
    pub fn progress(&self) -> u64 {
        let queue = self.shared.lock();
        let next_job = |stream: usize| Job { stream, number: queue.pending[stream].start };
        (0..queue.pending.len()).map(|stream| self.shared.jobs.bytes_before(next_job(stream))).sum()
    }

    fn work(
        &mut self,
        mut queue: MutexGuard<'s, JobQueue>,
        stream: usize,
    ) -> MutexGuard<'s, JobQueue> {
        let job = Job { stream, number: queue.pending[stream].end };
        queue.pending[stream].end += 1;
        let spare = queue.spare.pop().unwrap_or_default();
        drop(queue);
        let batch = self.shared.jobs.run(job, &mut self.paths, spare);
        let mut queue = self.shared.lock();
        queue.finished.insert(job, batch);
        self.shared.changed.notify_all();
        queue
    }
}

/// Whichever thread leaves first, even by a panic, lets the others go.
impl Drop for Batches<'_, '_> {
    fn drop(&mut self) {
        let mut queue = self.shared.lock();
        queue.is_closed = true;
        queue.counts += self.paths.take_counts();
        if queue.fullest.as_ref().is_none_or(|fullest| fullest.len() <= self.paths.len()) {
            let empty = TntPathCache::new(self.shared.jobs.input.code, Caching::Off);
            queue.fullest = Some(std::mem::replace(&mut self.paths, empty));
        }
        self.shared.changed.notify_all();
    }
}
