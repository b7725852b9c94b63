//! Which of the statistics may be believed for which calls, and with what allowance.

use super::matching::Matching;
use super::profile::{ByPart, Exchange, Part, Profile};
use super::statistics::Series;
use crate::cost::Item;

/// With fewer calls in both recordings, nothing tells how much they vary.
const ENOUGH_CALLS: usize = 5;
/// What such calls may grow by if their code is the same.
const ALLOWANCE_FOR_FEW_CALLS: f64 = 0.1;
/// The share of the work on page tables by which ASLR makes one run of a program differ from the next.
const ALLOWANCE_FOR_ASLR: f64 = 0.15;
/// The share of an item by which it may grow if the code is the same.
const ALLOWANCE_FOR_ITEMS: f64 = 0.02;
/// An item must grow by more than this much per call.
const LEAST_ITEM: f64 = 0.1;
/// Less is the rounding of sums.
const NOTHING: f64 = 1e-6;

/// A growth per call that chance does not explain.
#[derive(Clone, Copy)]
pub struct Growth {
    pub at_least: f64,
    pub cause: Cause,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    MostCalls,
    /// Some calls became much longer.
    LongCalls,
    /// Calls of the same shapes are dearer on average.
    Mean,
    /// The dearer shapes became more common.
    Mix,
    /// The incidental work added as much as the whole call had.
    Incidental,
}

/// Why a growth can't be ruled out.
#[derive(Clone, Copy, PartialEq)]
pub enum Doubt {
    FewCalls,
    /// The calls vary so much that they may have grown by this much.
    Spread(f64),
    /// They did grow by this much, but another task's timing may explain that.
    Timing(f64),
}

/// How far a measure is free of the timing of other tasks.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Trust {
    /// That decides which shapes occur, and how much a call finds waiting for it.
    Receiving,
    /// It decides which shapes occur, and which call sends what earlier ones have queued.
    Sending,
    /// It decides only how common each shape is.
    LikeForLike,
    Full,
}

impl Trust {
    fn of(profile: &Profile) -> Self {
        match profile.exchange {
            Some(Exchange::Receives) => Self::Receiving,
            Some(Exchange::Sends) => Self::Sending,
            None => Self::Full,
        }
    }
}

pub(super) struct Judge<'a> {
    matching: &'a Matching<'a>,
    /// The least of any call.
    trust: Trust,
    pub has_edits: bool,
}

impl<'a> Judge<'a> {
    pub fn new(matching: &'a Matching<'a>) -> Self {
        Self {
            matching,
            trust: matching.profiles().map(Trust::of).min().unwrap_or(Trust::Full),
            has_edits: matching.profiles().any(|profile| profile.instructions[Part::Patched] > 0.0),
        }
    }

    pub fn has_few_calls(&self) -> bool {
        self.matching.counts().iter().all(|&count| count < ENOUGH_CALLS)
    }

    fn series(&self, of: impl Fn(&Profile) -> &ByPart, parts: &[Part]) -> Series<'a> {
        self.matching.series(|profile| of(profile).sum(parts))
    }

    /// One write to a pipe must not hide what happened to a hundred writes to a file.
    fn growth(&self, measure: impl Fn(&Profile) -> f64) -> Option<Growth> {
        let of_all = growth(&self.matching.series(&measure), self.trust);
        let is_alone = |profile: &Profile| profile.exchange.is_none();
        if self.trust == Trust::Full || !self.matching.both_have(is_alone) {
            return of_all;
        }
        let alone = self.matching.series(|one| if is_alone(one) { measure(one) } else { 0.0 });
        greatest(of_all.into_iter().chain(growth(&alone, Trust::LikeForLike)))
    }

    pub fn instructions(&self) -> Option<Growth> {
        use Part::*;
        let series = |parts: &[Part]| self.series(|profile| &profile.instructions, parts);
        let all = series(&[Patched, Steady, PageTables, Incidental]);
        let for_aslr = ALLOWANCE_FOR_ASLR * series(&[PageTables]).means()[0];
        let with_tables = self.growth(|one| one.instructions.sum(&[Patched, Steady, PageTables]));
        let mut found = vec![
            self.counted(|profile| &profile.instructions),
            with_tables.and_then(|growth| growth.less(for_aslr)),
        ];
        if self.trust == Trust::Full {
            let growth = Growth { at_least: all.gain_of_most_calls(), cause: Cause::Incidental };
            found.push(growth.less(all.means()[0]));
        }
        greatest(found.into_iter().flatten())?.beyond(self.allowance(all.means()[0], 0.0))
    }

    pub fn item(&self, item: Item) -> Option<Growth> {
        let before = self.series(|profile| &profile.items[item as usize], Part::COUNTED).means()[0];
        let allowance = self.allowance(before, ALLOWANCE_FOR_ITEMS).max(LEAST_ITEM);
        self.counted(|profile| &profile.items[item as usize])?.beyond(allowance)
    }

    /// Whether a measure surely went up or down.
    pub fn has_changed(&self, measure: impl Fn(&Profile) -> f64) -> bool {
        let negated = self.matching.series(|profile| -measure(profile));
        negated.gain_of_most_calls() > NOTHING
            || self.trust == Trust::Full && negated.with_mix().low > NOTHING
            || self.growth(measure).is_some()
    }

    /// Whether the instructions may have grown by more than `allowed` all the same.
    pub fn doubt(&self, allowed: f64) -> Option<Doubt> {
        let series = self.series(|profile| &profile.instructions, Part::COUNTED);
        let ([before, after], allowed) = (series.means(), allowed + NOTHING);
        let at_most = match self.trust {
            Trust::Full => series.with_mix().high,
            _ => series.like_for_like().high,
        };
        if self.has_few_calls() {
            Some(Doubt::FewCalls)
        } else if self.trust != Trust::Full && after - before > allowed {
            Some(Doubt::Timing(after - before))
        } else if at_most > allowed {
            Some(Doubt::Spread(at_most))
        } else {
            None
        }
    }

    /// The patched part alone has less noise than the whole. But code may only have moved into it,
    /// so it is believed only as far as the whole allows.
    fn counted(&self, of: impl Fn(&Profile) -> &ByPart + Copy) -> Option<Growth> {
        let whole = self.series(of, Part::COUNTED);
        let patched = growth(&self.series(of, &[Part::Patched]), Trust::LikeForLike);
        let capped = patched.and_then(|Growth { at_least, cause }| {
            Growth { at_least: at_least.min(whole.like_for_like().high), cause }.beyond(0.0)
        });
        greatest(self.growth(|profile| of(profile).sum(Part::COUNTED)).into_iter().chain(capped))
    }

    /// What a measure of this size may grow by. With enough calls, that is a `share` of it.
    fn allowance(&self, size: f64, share: f64) -> f64 {
        match (self.has_edits, self.has_few_calls()) {
            (true, _) => 0.0,
            (false, true) => size * ALLOWANCE_FOR_FEW_CALLS,
            (false, false) => size * share,
        }
    }
}

impl Growth {
    /// Itself, if it is more than `allowed`.
    pub fn beyond(self, allowed: f64) -> Option<Self> {
        if self.at_least > allowed + NOTHING { Some(self) } else { None }
    }

    fn less(self, allowance: f64) -> Option<Self> {
        Self { at_least: self.at_least - allowance, ..self }.beyond(0.0)
    }
}

fn growth(series: &Series<'_>, trust: Trust) -> Option<Growth> {
    let mut gains = vec![
        (Cause::MostCalls, series.gain_of_most_calls()),
        (Cause::LongCalls, gain_from_long_calls(series, trust)),
    ];
    if trust >= Trust::LikeForLike {
        gains.push((Cause::Mean, series.like_for_like().low));
    }
    if trust == Trust::Full {
        gains.push((Cause::Mix, series.with_mix().low));
    }
    greatest(gains.into_iter().map(|(cause, at_least)| Growth { at_least, cause }))?.beyond(0.0)
}

fn gain_from_long_calls(series: &Series<'_>, trust: Trust) -> f64 {
    if trust >= Trust::LikeForLike {
        return series.gain_from_long_calls(|usual| 2.0 * usual);
    }
    let beyond_timing = series.gain_from_long_calls(|usual| 10.0 * usual.max(1.0));
    if trust == Trust::Receiving {
        return beyond_timing;
    }
    // What one call sends for others, those have saved. So the plain mean must have grown too.
    let ([before, after], longest) = (series.means(), series.greatest_before().max(1.0));
    beyond_timing.max(series.gain_from_long_calls(|_| 2.0 * longest).min(after - before))
}

/// A later one must be clearly greater, since the earlier causes say more.
fn greatest(all: impl Iterator<Item = Growth>) -> Option<Growth> {
    all.reduce(|best, next| next.beyond(best.at_least).unwrap_or(best))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Both runs repeat these calls three times, all of one shape.
    fn grows(before: [f64; 5], after: [f64; 5], trust: Trust) -> bool {
        let groups = [vec![0; 15], vec![0; 15]];
        growth(&Series::new([before.repeat(3), after.repeat(3)], &groups), trust).is_some()
    }

    #[test]
    fn a_long_call_may_have_found_more_to_receive_but_not_more_to_send() {
        let (even, some_long) = ([100.0; 5], [100.0, 100.0, 400.0, 100.0, 100.0]);
        assert!(!grows(even, some_long, Trust::Receiving));
        assert!(grows(even, some_long, Trust::Sending));
        assert!(grows(even, [100.0, 100.0, 3000.0, 100.0, 100.0], Trust::Receiving));
    }

    #[test]
    fn a_call_that_sends_what_others_queued_is_no_growth() {
        assert!(!grows([100.0; 5], [25.0, 25.0, 25.0, 25.0, 400.0], Trust::Sending));
    }
}
