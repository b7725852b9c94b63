//! Bins of whole numbers.

const BINS: u64 = 40;
/// Values that span more than this factor get bins that grow.
const LINEAR_UP_TO: u64 = 16;

/// Each bin's least and greatest possible value, and its count. They leave no value between them.
pub fn bins(values: &[u64]) -> Vec<[u64; 3]> {
    let Some((&least, &greatest)) = values.iter().min().zip(values.iter().max()) else {
        return Vec::new();
    };
    let (span, base) = (greatest - least, least.max(1) as f64);
    let end = |bin: u64| {
        if span < BINS || greatest / LINEAR_UP_TO <= least {
            least.saturating_add((span / BINS + 1).saturating_mul(bin) - 1)
        } else {
            (base * (greatest as f64 / base).powf(bin as f64 / BINS as f64)) as u64
        }
    };
    let mut ends: Vec<_> =
        (1..BINS).map(|bin| end(bin).clamp(least, greatest)).chain([greatest]).collect();
    ends.dedup();
    let starts = [least].into_iter().chain(ends.iter().map(|end| end.saturating_add(1)));
    let mut bins: Vec<_> = starts.zip(&ends).map(|(start, &end)| [start, end, 0]).collect();
    for &value in values {
        bins[ends.partition_point(|&end| end < value)][2] += 1;
    }
    bins
}

#[cfg(test)]
mod tests {
    use super::bins;

    #[test]
    fn near_values_get_a_bin_each() {
        assert_eq!(bins(&[161, 159, 161]), [[159, 159, 1], [160, 160, 0], [161, 161, 2]]);
    }

    #[test]
    fn each_bin_counts_the_values_in_its_bounds() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let shift = random.u32(..64);
            let values: Vec<_> = (0..20).map(|_| random.u64(..) >> random.u32(shift..64)).collect();
            let bins = bins(&values);
            for [start, end, count] in &bins {
                let inside = values.iter().filter(|value| (start..=end).contains(value));
                assert_eq!(inside.count() as u64, *count);
            }
            assert_eq!(bins.iter().map(|bin| bin[2]).sum::<u64>(), 20);
        }
    }
}
