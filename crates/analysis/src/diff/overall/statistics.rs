//! Tells a change from noise, in one number that was measured in each call of two recordings.
//!
//! Calls are compared like for like: each belongs to a group, and its *excess* is what it has above
//! the median of that group's calls in the first recording. The bounds are set so that chance
//! passes one about once in a thousand comparisons or less.

/// Standard errors that chance exceeds once in 10,000 times.
const Z: f64 = 3.7;
/// The share of all calls by which the long ones must have become more.
const SHARE_OF_LONG_CALLS: f64 = 1.0 / 7.0;

/// Where a change per call lies.
#[derive(Clone, Copy)]
pub(super) struct Interval {
    pub low: f64,
    pub high: f64,
}

/// For each recording, something about each call in order of start. Neither list is empty.
pub(super) type PerCall<T> = [Vec<T>; 2];

pub(super) struct Series<'a> {
    values: PerCall<f64>,
    groups: &'a PerCall<usize>,
    excess: PerCall<f64>,
    /// By group: what few of the first recording's calls exceed.
    ceilings: Vec<f64>,
}

/// Both are per call of the whole recording.
struct LongCalls {
    share: f64,
    excess: f64,
}

impl<'a> Series<'a> {
    /// The groups count from 0, and each has a call in the first recording.
    pub fn new(values: PerCall<f64>, groups: &'a PerCall<usize>) -> Self {
        let mut members = vec![Vec::new(); groups[0].iter().max().map_or(0, |last| last + 1)];
        for (&value, &group) in values[0].iter().zip(&groups[0]) {
            members[group].push(value);
        }
        let members: Vec<_> = members.into_iter().map(Sorted::new).collect();
        let excess = [0, 1].map(|side| {
            let calls = values[side].iter().zip(&groups[side]);
            calls.map(|(value, &group)| value - members[group].quantile(0.5)).collect()
        });
        let median = Sorted::new(values[0].clone()).quantile(0.5);
        let ceilings = members.iter().map(|group| group.quantile(0.9).max(median)).collect();
        Self { values, groups, excess, ceilings }
    }

    pub fn means(&self) -> [f64; 2] {
        self.values.each_ref().map(|values| mean(values))
    }

    /// The greatest value in the first recording.
    pub fn greatest_before(&self) -> f64 {
        self.values[0].iter().copied().fold(0.0, f64::max)
    }

    /// Of each call of the second recording.
    pub fn excess_after(&self) -> &[f64] {
        &self.excess[1]
    }

    /// What most calls have gained at least. It goes by ranks, so a few odd calls don't disturb it.
    pub fn gain_of_most_calls(&self) -> f64 {
        let [before, after] = self.excess.clone().map(Sorted::new);
        let low = after.0[after.outer_rank()];
        let high = before.0[before.0.len() - 1 - before.outer_rank()];
        let unpaired = (low - high) * after.share_from(low);
        self.gain_call_by_call().map_or(unpaired, |paired| paired.max(unpaired))
    }

    /// A sign test, for two runs of one sequence of calls. It sees a gain that is small beside the
    /// differences among the calls.
    fn gain_call_by_call(&self) -> Option<f64> {
        let ([before, after], count) = (&self.values, self.values[0].len() as f64);
        let rank = (count / 2.0 - 1.55 * count.sqrt()).min(count / 4.0);
        if self.groups[0] != self.groups[1] || rank < 0.0 {
            return None;
        }
        let gains = Sorted::new(after.iter().zip(before).map(|(a, b)| a - b).collect());
        let gain = gains.0[rank as usize];
        Some(gain * gains.share_from(gain))
    }

    /// What the long calls add, if there are many more of them. `limit` is told what few calls of a
    /// group used to exceed, and says above what a call is long. Three in fifteen are too few for
    /// any test of significance, so this relies on the incidental work being left out of the values.
    pub fn gain_from_long_calls(&self, limit: impl Fn(f64) -> f64) -> f64 {
        // An odd call of the first recording must not make up for one that is far longer still.
        let gain_beyond = |scale: f64| {
            let [before, after] = [0, 1].map(|side| self.long_calls(side, |c| scale * limit(c)));
            let are_many_more = after.share - before.share >= SHARE_OF_LONG_CALLS;
            if are_many_more { after.excess - before.excess } else { 0.0 }
        };
        [1.0, 2.0, 4.0].map(gain_beyond).into_iter().fold(0.0, f64::max)
    }

    fn long_calls(&self, side: usize, limit: impl Fn(f64) -> f64) -> LongCalls {
        let (values, groups) = (&self.values[side], &self.groups[side]);
        let long =
            (0..values.len()).filter(|&call| values[call] > limit(self.ceilings[groups[call]]));
        let excess: Vec<_> = long.map(|call| self.excess[side][call]).collect();
        let count = values.len() as f64;
        LongCalls { share: excess.len() as f64 / count, excess: excess.iter().sum::<f64>() / count }
    }

    /// The change of the mean, had each group kept its share of the calls.
    pub fn like_for_like(&self) -> Interval {
        change_of_mean(&self.excess)
    }

    /// The change of the mean, with that of the groups' shares.
    pub fn with_mix(&self) -> Interval {
        change_of_mean(&self.values)
    }
}

/// Welch's interval. Student's quantile is approximated from the smaller side.
fn change_of_mean(sides: &PerCall<f64>) -> Interval {
    let [before, after] = sides.each_ref().map(|values| variance_per_call(values));
    // A lone call is taken to vary as the other side's do.
    let variances = [before.or(after), after.or(before)].map(|variance| variance.unwrap_or(0.0));
    let counts = sides.each_ref().map(|values| values.len() as f64);
    let error = (variances[0] / counts[0] + variances[1] / counts[1]).sqrt();
    let freedom = (counts[0].min(counts[1]) - 1.0).max(1.0);
    let reach = error * Z * (1.0 + (Z * Z + 1.0) / (4.0 * freedom));
    let change = mean(&sides[1]) - mean(&sides[0]);
    Interval { low: change - reach, high: change + reach }
}

/// Slow calls come in bursts, which tell less than as many lone ones. The means of batches show that.
fn variance_per_call(values: &[f64]) -> Option<f64> {
    let size = values.len().isqrt();
    let batches: Vec<_> = values.chunks_exact(size).map(mean).collect();
    Some(variance(values)?.max(variance(&batches)? * size as f64))
}

fn variance(values: &[f64]) -> Option<f64> {
    let centre = mean(values);
    let squares: f64 = values.iter().map(|value| (value - centre).powi(2)).sum();
    if values.len() > 1 { Some(squares / (values.len() - 1) as f64) } else { None }
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

struct Sorted(Vec<f64>);

impl Sorted {
    fn new(mut values: Vec<f64>) -> Self {
        values.sort_unstable_by(f64::total_cmp);
        Self(values)
    }

    fn quantile(&self, share: f64) -> f64 {
        self.0[((self.0.len() - 1) as f64 * share) as usize]
    }

    /// How many values at one end are passed over: a quarter, or fewer if only then the median
    /// surely lies further in.
    fn outer_rank(&self) -> usize {
        let count = self.0.len() as f64;
        (count / 2.0 - count.sqrt()).clamp(0.0, count / 4.0) as usize
    }

    /// The share of the values that are at least this one.
    fn share_from(&self, least: f64) -> f64 {
        1.0 - self.0.partition_point(|&value| value < least) as f64 / self.0.len() as f64
    }
}

#[cfg(test)]
mod tests;
