//! Cuts streams into jobs at PSBs, and hands their results over in order. The cuts don't depend on
//! the number of threads, so neither does any result.

use super::chunk::Chunk;
use super::header::MAX_HEADER;
use super::leg::Legs;
use super::{Batch, Event, shares};
use crate::capture::Capture;
use crate::capture::schedule::running;
use crate::capture::settings::Settings;
use crate::code::{Code, View};
use crate::{CacheCounts, Engine};
use rustc_hash::FxHashMap;
use std::ops::{Range, RangeInclusive};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

/// How many finished jobs may wait, for each thread.
const AHEAD: usize = 8;

/// What the first stage reads.
pub(crate) struct Source<'a> {
    pub capture: &'a Capture,
    pub settings: &'a Settings,
    pub code: &'a Arc<Code>,
    pub traced_ranges: Option<Vec<Range<u64>>>,
    engine: Engine,
    /// By stream and job.
    shares: Vec<Vec<Range<u64>>>,
}

impl<'a> Source<'a> {
    pub fn new(
        capture: &'a Capture,
        settings: &'a Settings,
        code: &'a Arc<Code>,
        engine: Engine,
    ) -> Self {
        let shares = capture.streams.iter().map(shares::whole).collect();
        Self { capture, settings, code, shares, traced_ranges: settings.traced_ranges(), engine }
    }

    /// Leaves out what lies far from these times, which are in order of start.
    pub fn narrow_to(&mut self, times: &[RangeInclusive<u64>]) {
        let streams = self.capture.streams.iter();
        self.shares = streams.map(|stream| shares::during(stream, self.settings, times)).collect();
    }

    /// The code that a stream sees at a time, and until when.
    pub(super) fn view_at(&self, stream: usize, time: u64) -> (View, u64) {
        let pokes = &self.code.kernel.pokes;
        let version = pokes.partition_point(|poke| poke.time <= time);
        let mut expires = pokes.get(version).map_or(u64::MAX, |poke| poke.time);
        let mut view = View { version: version as u32, ..View::default() };
        let marks = &self.capture.schedule.marks[stream];
        let passed = marks.partition_point(|mark| mark.time <= time);
        if let Some(mark) = running(marks, passed).filter(|_| self.settings.traces_user) {
            let (space, space_expires) = self.code.user.space_at(mark.thread.pid, time);
            view.space = space;
            expires =
                expires.min(space_expires).min(marks.get(passed).map_or(u64::MAX, |m| m.time));
        }
        (view, expires)
    }

    fn jobs_in(&self, stream: usize) -> usize {
        self.shares[stream].len()
    }

    /// A job reaches from the first PSB in its share of the stream to the next job's first.
    fn run(&self, (stream, job): Job, legs: &mut Legs, mut batch: Batch) -> Batch {
        let packets = &self.capture.streams[stream];
        let share = &self.shares[stream][job];
        batch.events.clear();
        (batch.gaps, batch.instructions) = (Vec::new(), 0);
        let skips = job > 0 && self.shares[stream][job - 1].end != share.start;
        batch.events.extend(skips.then_some(Event::Skip));
        let first = if share.start == 0 { Some(0) } else { packets.find_psb(share.clone()) };
        let Some(start) = first else { return batch };
        let end = packets.find_psb(share.end..packets.length).unwrap_or(packets.length);
        self.decode(self.engine, stream, start..end, legs, batch)
    }

    /// Decodes from the stream's start or a PSB to a PSB or the stream's end.
    pub fn decode(
        &self,
        engine: Engine,
        stream: usize,
        Range { start, end }: Range<u64>,
        legs: &mut Legs,
        batch: Batch,
    ) -> Batch {
        let packets = &self.capture.streams[stream];
        let after = |offset| packets.breaks.partition_point(|found| found.offset <= offset);
        let breaks = &packets.breaks[if start == 0 { 0 } else { after(start) }..after(end)];
        let mut spare = Vec::new();
        let bytes = packets.bytes(start..end + MAX_HEADER as u64, &mut spare);
        let length = (end - start) as usize;
        match engine {
            Engine::Own => {
                Chunk::new(self, stream, legs, batch).decode(bytes, start, length, breaks)
            }
            #[cfg(feature = "libipt")]
            Engine::Libipt => super::libipt::Chunk::new(self, stream, legs, batch)
                .decode(bytes, start, length, breaks),
        }
    }
}

/// A stream, and the number of a job in it.
type Job = (usize, usize);

struct Board {
    /// By stream: the jobs that were started and not yet taken.
    pending: Vec<Range<usize>>,
    finished: FxHashMap<Job, Batch>,
    /// Used batches, whose memory is warm.
    spare: Vec<Batch>,
    /// How many jobs of one stream may be pending.
    room: usize,
    is_closed: bool,
    counts: CacheCounts,
    /// Of the threads that have left, the legs of the one that learned most.
    fullest: Option<Legs>,
}

struct Shared<'a> {
    source: &'a Source<'a>,
    board: Mutex<Board>,
    changed: Condvar,
}

/// The taking end. Its thread decodes too, whenever the batch that it needs isn't ready.
pub(crate) struct Batches<'s, 'a> {
    shared: &'s Shared<'a>,
    legs: Legs,
}

/// Calls `consume`, which starts with `legs`, while up to `threads - 1` other threads decode ahead of it.
pub(crate) fn with_batches<'a, T>(
    source: &'a Source<'a>,
    threads: usize,
    legs: Legs,
    consume: impl FnOnce(&mut Batches<'_, 'a>) -> T,
) -> (T, CacheCounts, Option<Legs>) {
    let is_caching = legs.is_caching;
    let streams = source.capture.streams.len();
    let jobs: usize = (0..streams).map(|stream| source.jobs_in(stream)).sum();
    let helpers = threads.min(jobs).saturating_sub(1);
    let (finished, spare, is_closed, counts, fullest) = Default::default();
    let long_streams = (0..streams).filter(|&stream| source.jobs_in(stream) > AHEAD).count();
    let (pending, room) = (vec![0..0; streams], (AHEAD * helpers).div_ceil(long_streams.max(1)));
    let board = Mutex::new(Board { pending, finished, spare, room, is_closed, counts, fullest });
    let shared = Shared { source, board, changed: Condvar::new() };
    let result = std::thread::scope(|scope| {
        for _ in 0..helpers {
            // Fewer threads only make it slower.
            _ = std::thread::Builder::new().spawn_scoped(scope, || shared.help(is_caching));
        }
        consume(&mut Batches { shared: &shared, legs })
    });
    let mut board = shared.lock();
    (result, board.counts, board.fullest.take())
}

impl<'a> Shared<'a> {
    fn lock(&self) -> MutexGuard<'_, Board> {
        self.board.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait<'g>(&self, board: MutexGuard<'g, Board>) -> MutexGuard<'g, Board> {
        self.changed.wait(board).unwrap_or_else(PoisonError::into_inner)
    }

    fn help(&self, is_caching: bool) {
        let mut worker = Batches { shared: self, legs: Legs::new(self.source.code, is_caching) };
        let mut board = self.lock();
        while !board.is_closed {
            board = match self.choose(&board) {
                Some(stream) => worker.work(board, stream),
                None => self.wait(board),
            };
        }
        drop(board);
    }

    /// The stream that has the least decoded ahead, if there is room for more.
    fn choose(&self, board: &Board) -> Option<usize> {
        let ahead = |&stream: &usize| board.pending[stream].len();
        let streams =
            (0..board.pending.len()).filter(|&s| board.pending[s].end < self.source.jobs_in(s));
        streams.min_by_key(ahead).filter(|stream| ahead(stream) < board.room)
    }
}

impl<'s> Batches<'s, '_> {
    /// The next batch of a stream. `used` is one that is no longer needed.
    pub fn next(&mut self, stream: usize, used: Option<Batch>) -> Option<Batch> {
        let mut board = self.shared.lock();
        board.spare.extend(used);
        let job = board.pending[stream].start;
        if job == self.shared.source.jobs_in(stream) {
            return None;
        }
        loop {
            if let Some(batch) = board.finished.remove(&(stream, job)) {
                board.pending[stream].start += 1;
                self.shared.changed.notify_all();
                return Some(batch);
            }
            assert!(!board.is_closed, "a decoding thread failed");
            let not_started = board.pending[stream].is_empty().then_some(stream);
            board = match not_started.or_else(|| self.shared.choose(&board)) {
                Some(stream) => self.work(board, stream),
                None => self.shared.wait(board),
            };
        }
    }

    /// How many bytes of trace were handed over.
    pub fn progress(&self) -> u64 {
        let (board, source) = (self.shared.lock(), self.shared.source);
        let next =
            board.pending.iter().zip(&source.shares).map(|(jobs, shares)| shares.get(jobs.start));
        next.zip(&source.capture.streams)
            .map(|(next, all)| next.map_or(all.length, |share| share.start))
            .sum()
    }

    fn work(&mut self, mut board: MutexGuard<'s, Board>, stream: usize) -> MutexGuard<'s, Board> {
        let job = (stream, board.pending[stream].end);
        board.pending[stream].end += 1;
        let spare = board.spare.pop().unwrap_or_default();
        drop(board);
        let batch = self.shared.source.run(job, &mut self.legs, spare);
        let mut board = self.shared.lock();
        board.finished.insert(job, batch);
        self.shared.changed.notify_all();
        board
    }
}

/// Whichever thread leaves first, even by a panic, lets the others go.
impl Drop for Batches<'_, '_> {
    fn drop(&mut self) {
        let mut board = self.shared.lock();
        board.is_closed = true;
        let counts = self.legs.take_counts();
        board.counts.lookups += counts.lookups;
        board.counts.misses += counts.misses;
        let legs = std::mem::replace(&mut self.legs, Legs::new(self.shared.source.code, false));
        board.fullest = board.fullest.take().into_iter().chain([legs]).max_by_key(Legs::len);
        self.shared.changed.notify_all();
    }
}
