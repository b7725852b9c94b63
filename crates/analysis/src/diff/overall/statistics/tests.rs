use super::*;
use fastrand::Rng;

const COST: f64 = 5000.0;
const BOUND: f64 = 0.02 * COST;

/// Calls of a dear and a cheap group that come in bursts. Each varies by 1%, and one in 20 is far longer.
fn run(random: &mut Rng, calls: usize) -> (Vec<f64>, Vec<usize>) {
    let mut group = 0;
    let call = |index| {
        // The first two give each group a call.
        group = if index < 2 { index } else { group ^ usize::from(random.u8(..6) == 0) };
        let outlier = if random.u8(..20) == 0 { 0.4 * COST } else { 0.0 };
        ([COST, COST / 3.0][group] + 0.01 * COST * random.f64() + outlier, group)
    };
    (0..calls).map(call).unzip()
}

/// In how many of 300 comparisons `gain` exceeds 2%, with `added` on the second run's calls.
fn alarms(calls: usize, added: fn(usize) -> f64, gain: fn(&Series<'_>) -> f64) -> usize {
    let mut random = Rng::with_seed(1);
    let is_alarm = |_: &usize| {
        let [before, mut after] = [(); 2].map(|()| run(&mut random, calls));
        after.0.iter_mut().enumerate().for_each(|(index, value)| *value += added(index));
        gain(&Series::new([before.0, after.0], &[before.1, after.1])) > BOUND
    };
    (0..300).filter(is_alarm).count()
}

fn like_for_like(series: &Series<'_>) -> f64 {
    let of_some = series.gain_from_long_calls(|usual| 2.0 * usual).max(series.like_for_like().low);
    series.gain_of_most_calls().max(of_some)
}

#[test]
fn noise_raises_no_alarm() {
    for calls in [15, 100, 400] {
        assert_eq!(alarms(calls, |_| 0.0, like_for_like), 0, "{calls} calls");
    }
}

#[test]
fn bursts_are_not_taken_for_a_new_mix() {
    assert!(alarms(400, |_| 0.0, |series| series.with_mix().low) <= 1);
}

#[test]
fn five_percent_in_every_call_shows_through_the_noise() {
    assert!(alarms(15, |_| 0.05 * COST, like_for_like) >= 285);
    assert_eq!(alarms(100, |_| 0.05 * COST, like_for_like), 300);
}

#[test]
fn a_fifth_of_the_calls_is_enough_if_they_are_much_longer() {
    let much = |index| if index % 5 == 2 { 10.0 * COST } else { 0.0 };
    assert_eq!(alarms(15, much, like_for_like), 300);
    let somewhat = |index| if index % 5 == 2 { 0.8 * COST } else { 0.0 };
    assert_eq!(alarms(400, somewhat, like_for_like), 300);
}

#[test]
fn a_gain_is_weighed_by_the_share_of_the_calls_that_have_it() {
    let after = (0..1000).map(|index| if index % 5 == 0 { 100.0 } else { 110.0 }).collect();
    let groups = [vec![0; 1000], vec![0; 1000]];
    let series = Series::new([vec![100.0; 1000], after], &groups);
    assert_eq!(series.gain_of_most_calls(), 8.0);
}

#[test]
fn unlike_calls_are_compared_with_their_twins() {
    let before: Vec<f64> = (1..=15).map(|size| f64::from(size) * 1000.0).collect();
    let after = before.iter().map(|value| value + 400.0).collect();
    let groups = [vec![0; 15], vec![0; 15]];
    assert_eq!(Series::new([before, after], &groups).gain_of_most_calls(), 400.0);
}

#[test]
fn more_calls_of_a_dearer_group_are_a_change_of_the_mix_alone() {
    let groups = [10, 2].map(|period| (0..200).map(|i| usize::from(i % period == 0)).collect());
    let cost = |groups: &Vec<usize>| groups.iter().map(|&group| [1e3, 5e3][group]).collect();
    let series = Series::new(groups.each_ref().map(cost), &groups);
    assert_eq!(like_for_like(&series), 0.0);
    let Interval { low, high } = series.with_mix();
    assert!(500.0 < low && low < 1600.0 && 1600.0 < high, "{low} to {high}");
}
