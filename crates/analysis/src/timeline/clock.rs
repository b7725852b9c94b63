//! The clocks that times can be given on, and how one of them runs against perf's.

use ptslice_decoder::format::layout::TimeConv;
use ptslice_decoder::format::notes::ClockSample;
use std::fmt;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Clock {
    #[default]
    Perf,
    Monotonic,
    MonotonicRaw,
    Boottime,
    Realtime,
    Tsc,
}

impl Clock {
    pub const ALL: [Self; 6] = [
        Self::Perf,
        Self::Monotonic,
        Self::MonotonicRaw,
        Self::Boottime,
        Self::Realtime,
        Self::Tsc,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Perf => "perf",
            Self::Monotonic => "monotonic",
            Self::MonotonicRaw => "monotonic-raw",
            Self::Boottime => "boottime",
            Self::Realtime => "realtime",
            Self::Tsc => "tsc",
        }
    }

    /// A time on this clock as people read it: seconds with nine decimals, or ticks.
    pub fn format(self, time: u64) -> String {
        match self {
            Self::Tsc => time.to_string(),
            _ => format!("{}.{:09}", time / 1_000_000_000, time % 1_000_000_000),
        }
    }

    fn reading(self, sample: &ClockSample) -> u64 {
        match self {
            Self::Perf => sample.perf,
            Self::Monotonic => sample.monotonic,
            Self::MonotonicRaw => sample.monotonic_raw,
            Self::Boottime => sample.boottime,
            Self::Realtime => sample.realtime,
            Self::Tsc => sample.tsc,
        }
    }
}

impl fmt::Display for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Converts between perf's clock and another, linearly from one known instant to the next.
#[derive(Clone, Debug)]
pub struct Relation {
    /// Pairs of perf's time and the other clock's, in order. There is at least one.
    points: Vec<[i128; 2]>,
    /// The clocks' relative pace beyond the known instants and around a step.
    pace: [i128; 2],
}

const PERF: usize = 0;
const OTHER: usize = 1;

impl Default for Relation {
    fn default() -> Self {
        Self { points: vec![[0, 0]], pace: [1, 1] }
    }
}

impl Relation {
    /// `None` if the recording doesn't say how `clock` ran.
    pub fn new(clock: Clock, samples: &[ClockSample], tsc: Option<&TimeConv>) -> Option<Self> {
        let mut points: Vec<_> =
            samples.iter().map(|s| [s.perf, clock.reading(s)].map(i128::from)).collect();
        points.sort_unstable();
        points.dedup_by_key(|point| point[PERF]);
        let scale = tsc.filter(|tsc| tsc.shift < 63 && (1..1 << 32).contains(&tsc.mult));
        let pace = match (clock, scale) {
            (Clock::Perf, _) => return Some(Self::default()),
            (Clock::Tsc, Some(tsc)) => {
                // The zero is usually before boot, and so has wrapped.
                points = vec![[(tsc.zero as i64).into(), 0]];
                [tsc.mult.into(), 1 << tsc.shift]
            }
            (Clock::Tsc, None) => distance(*points.first()?, *points.last()?),
            _ => [1, 1],
        };
        (!points.is_empty() && pace.iter().all(|&part| part > 0)).then_some(Self { points, pace })
    }

    pub fn time_at(&self, perf: u64) -> u64 {
        self.convert(perf, PERF, OTHER)
    }

    pub fn perf_at(&self, time: u64) -> u64 {
        self.convert(time, OTHER, PERF)
    }

    /// Whether the other clock was set, or the machine slept, between two known instants.
    pub fn has_step(&self) -> bool {
        self.points.windows(2).any(|pair| self.is_step(distance(pair[0], pair[1])))
    }

    fn convert(&self, time: u64, from: usize, to: usize) -> u64 {
        let time = i128::from(time);
        let next = self.points.partition_point(|point| point[from] <= time);
        let before = self.points[next.saturating_sub(1)];
        let after = self.points[next.min(self.points.len() - 1)];
        let (base, pace) = match distance(before, after) {
            span if span[from] > 0 && !self.is_step(span) => (before, span),
            _ if time - before[from] <= after[from] - time => (before, self.pace),
            _ => (after, self.pace),
        };
        let scaled = (time - base[from]).saturating_mul(pace[to]);
        let moved = scaled.saturating_add(pace[from] / 2).div_euclid(pace[from]);
        base[to].saturating_add(moved).clamp(0, u64::MAX.into()) as u64
    }

    /// No time daemon slews by more than a tenth; the constant allows for the readings' own error.
    fn is_step(&self, span: [i128; 2]) -> bool {
        let expected = span[PERF].saturating_mul(self.pace[OTHER]) / self.pace[PERF];
        span[OTHER].abs_diff(expected) > expected.unsigned_abs() / 10 + 100_000
    }
}

fn distance(from: [i128; 2], to: [i128; 2]) -> [i128; 2] {
    [to[PERF] - from[PERF], to[OTHER] - from[OTHER]]
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    fn realtime(points: &[(u64, u64)]) -> Relation {
        let sample = |&(perf, realtime)| ClockSample { perf, realtime, ..Default::default() };
        Relation::new(Clock::Realtime, &points.iter().map(sample).collect::<Vec<_>>(), None)
            .unwrap()
    }

    #[test]
    fn drift_is_followed_between_samples_and_the_offset_holds_beyond_them() {
        // 500 ppm fast for a second, then 500 ppm slow.
        let relation = realtime(&[
            (SECOND, 10 * SECOND),
            (2 * SECOND, 11 * SECOND + 500_000),
            (3 * SECOND, 12 * SECOND),
        ]);
        for (perf, time) in [
            (SECOND - 7, 10 * SECOND - 7),
            (1_500_000_000, 10_500_250_000),
            (2_800_000_000, 11_800_100_000),
            (4 * SECOND, 13 * SECOND),
        ] {
            assert_eq!((relation.time_at(perf), relation.perf_at(time)), (time, perf));
        }
        assert!(!relation.has_step());
    }

    #[test]
    fn a_step_is_not_smeared() {
        let relation = realtime(&[(SECOND, 10 * SECOND), (2 * SECOND, 3611 * SECOND)]);
        assert!(relation.has_step());
        assert_eq!(relation.time_at(SECOND + 5), 10 * SECOND + 5);
        assert_eq!(relation.time_at(2 * SECOND - 5), 3611 * SECOND - 5);
    }

    #[test]
    fn without_samples_only_the_tsc_is_known() {
        // A 2 GHz TSC that started 3 seconds before perf's clock.
        let zero = (3 * SECOND).wrapping_neg();
        let tsc = TimeConv { shift: 31, mult: 1 << 30, zero, ..Default::default() };
        let relation = Relation::new(Clock::Tsc, &[], Some(&tsc)).unwrap();
        assert_eq!(relation.time_at(SECOND), 8 * SECOND);
        assert_eq!(relation.perf_at(8 * SECOND), SECOND);
        assert!(Relation::new(Clock::Monotonic, &[], Some(&tsc)).is_none());
        assert!(Relation::new(Clock::Tsc, &[], Some(&TimeConv::default())).is_none());
    }
}
