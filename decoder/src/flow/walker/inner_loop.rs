//! Follows a whole stretch of the common packets at once. It finds the same runs as the walker does
//! packet by packet, and leaves to that whatever is out of the ordinary.

use super::{FlowWalker, LateTime};
use crate::flow::event::Event;
use crate::flow::return_stack::{DEPTH, PUSHED_AT_ONCE, ReturnStack};
use crate::flow::run::Run;
use crate::flow::stretch::{Leftover, Place, PlacedTime, Stretch};
use crate::flow::tnt_path::{Limit, PathEnd, TntPath, TntPathCache, marked};
use std::hint::select_unpredictable;

/// How far a stretch has been followed.
#[derive(Clone, Copy)]
struct Progress {
    address: u64,
    place: Place,
}

impl FlowWalker<'_> {
    /// What a stretch goes on from. `None` while a deferred TIP holds up too many bits.
    pub fn leftover(&self, last_ip: u64) -> Option<Leftover> {
        let placed = |late: &LateTime| PlacedTime {
            time: late.time,
            place: Place::new(late.bits_before, 0),
        };
        let time = self.late_time.as_ref().map(placed);
        (self.count <= Run::MAX_DECISIONS).then_some(Leftover {
            marked: self.waiting,
            time,
            last_ip,
        })
    }

    /// Returns false, with nothing changed, if the stretch doesn't simply fit the code.
    pub fn follow(&mut self, stretch: &Stretch) -> bool {
        let (events, returns) = (self.batch.events.len(), self.returns.clone());
        let fits = self.try_to_follow(stretch).is_some();
        if !fits {
            self.batch.events.truncate(events);
            self.returns = returns;
        }
        fits
    }

    fn try_to_follow(&mut self, stretch: &Stretch) -> Option<()> {
        let mut progress = Progress { address: self.address, place: Place::default() };
        let mut times = &stretch.times[..];
        // The last bits wait, since only a later packet tells how far their path goes.
        let last =
            Place::new(stretch.end.bits().saturating_sub(Run::MAX_DECISIONS), stretch.end.tips());
        loop {
            while let Some(due) = times.first().filter(|time| time.place.is_behind(progress.place))
            {
                self.batch.events.push(Event::Time(due.time));
                times = &times[1..];
            }
            if last.is_behind(progress.place) {
                break;
            }
            let until =
                times.first().map_or(last.order(), |time| time.place.order().min(last.order()));
            let Self { paths, returns, batch, .. } = self;
            if let Some(odd) =
                follow_paths(paths, returns, stretch, &mut progress, until, &mut batch.events)
            {
                self.follow_odd_path(odd, stretch, &mut progress)?;
            }
        }
        let Progress { address, place } = progress;
        // The walker holds only one time back.
        if times.len() > 1 {
            return None;
        }
        self.batch.instructions += place.instructions();
        (self.address, self.count) = (address, stretch.end.bits() - place.bits());
        self.waiting = marked(stretch.bits_from(place), self.count);
        self.late_time = times.first().map(|late| LateTime {
            time: late.time,
            bits_before: late.place.bits() - place.bits(),
        });
        Some(())
    }

    /// `None` if it is one that only the walker can deal with.
    fn follow_odd_path(
        &mut self,
        mut path: TntPath,
        stretch: &Stretch,
        progress: &mut Progress,
    ) -> Option<()> {
        let tip = stretch.tip(progress.place.tips());
        let waiting = u32::from(stretch.waiting_at(progress.place));
        let (start, bits) = (progress.address, stretch.bits_from(progress.place));
        // Only a few bits can come before a deferred TIP.
        if path.end == PathEnd::Stalled
            && path.instructions() == 0
            && waiting < u64::BITS
            && progress.place.tips() < stretch.end.tips()
        {
            path = *self.paths.find(start, marked(bits, Run::MAX_DECISIONS), Limit::NextTip);
        }
        self.returns.push(self.paths.calls_of(&path));
        progress.address = match path.end {
            PathEnd::Continue if path.used() > 0 => path.next,
            PathEnd::Stalled if path.instructions() > 0 => path.next,
            PathEnd::CompressedReturn => self.returns.pop()?,
            PathEnd::Indirect => tip.target,
            PathEnd::UncompressedReturn => {
                self.returns.pop();
                tip.target
            }
            _ => return None,
        };
        progress.place = progress.place.after(path.advance);
        self.batch.events.push(path.run(start).into());
        Some(())
    }
}

/// Follows paths, at least one, up to a place in the order. It stops before one that needs more
/// care, and returns it.
///
/// How a path ends is more than a CPU can predict, so this takes no branch on it.
#[inline(never)]
fn follow_paths(
    paths: &mut TntPathCache,
    returns: &mut ReturnStack,
    stretch: &Stretch,
    progress: &mut Progress,
    until: u32,
    events: &mut Vec<Event>,
) -> Option<TntPath> {
    let Progress { mut address, mut place } = *progress;
    let (mut trail, mut depth) = (paths.known.trail, returns.depth.min(DEPTH));
    let (tag, before) = (paths.user_tag(), events.len());
    let stopped_early = loop {
        let fits =
            |path: &TntPath| path.fits(stretch.bits_from(place), stretch.waiting_at(place), tag);
        let entry = match paths.known.entries().get_mut(trail.next as usize) {
            Some(entry) if entry.key.start == address && fits(&entry.value) => entry,
            _ => {
                trail = paths.correct(trail, address, stretch, place);
                match paths.known.entries().get_mut(trail.next as usize) {
                    Some(entry) if entry.value.is_guessable() => entry,
                    _ => break true,
                }
            }
        };
        let path = &entry.value;
        let next_depth = depth.wrapping_add_signed(path.growth.into());
        let calls =
            paths.pushed.get(path.pushed_at as usize..path.pushed_at as usize + PUSHED_AT_ONCE);
        let Some(calls) = calls.filter(|_| next_depth <= DEPTH && events.len() < events.capacity())
        else {
            break true;
        };
        events.push(path.run(address).into());
        returns.slots[depth + 1..][..PUSHED_AT_ONCE].copy_from_slice(calls);
        address = select_unpredictable(path.growth < 0, returns.slots[depth], path.next);
        address =
            select_unpredictable(path.advance.has_tip(), stretch.tip(place.tips()).target, address);
        (place, depth) = (place.after(path.advance), next_depth);
        trail = entry.take(trail);
        if place.order() >= until {
            break false;
        }
    };
    (*progress, returns.depth, paths.known.trail) = (Progress { address, place }, depth, trail);
    paths.counts.lookups += (events.len() - before) as u64 + u64::from(stopped_early);
    stopped_early.then(|| paths.known.take(trail)).map(|index| *paths.known.value(index))
}
