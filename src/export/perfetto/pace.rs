//! When each step of a window happened. The trace tells the time only now and then, so the time
//! between is shared out by instruction count.

use ptslice_decoder::Step;

/// As much of a step as bears on time.
#[derive(Clone, Copy)]
pub enum Beat {
    Instructions(u64),
    Time(u64),
    Pause,
}

impl From<&Step> for Beat {
    fn from(step: &Step) -> Self {
        match step {
            Step::Block(block) => Self::Instructions(block.instructions.into()),
            Step::Time(time) => Self::Time(*time),
            Step::Pause => Self::Pause,
            _ => Self::Instructions(0),
        }
    }
}

/// The time at which each beat begins, and then the end. They never go back or leave the window.
pub fn times(beats: &[Beat], start: u64, end: Option<u64>) -> Vec<u64> {
    let mut times = Vec::with_capacity(beats.len() + 1);
    let mut now = start;
    // Nanoseconds an instruction, where they were last measured.
    let mut pace = 1.0;
    let size = |beat: &Beat| if let Beat::Instructions(count) = beat { *count } else { 0 };
    for stretch in beats.split_inclusive(|beat| matches!(beat, Beat::Time(_))) {
        let instructions: u64 = stretch.iter().map(size).sum();
        let expected = (instructions as f64 * pace) as u64;
        let until = match stretch.last() {
            Some(Beat::Time(time)) => end.map_or(*time, |end| end.min(*time)),
            _ => end.unwrap_or(now.saturating_add(expected)),
        };
        let length = until.saturating_sub(now);
        // What runs beside a pause keeps its pace, and the pause takes the rest.
        let pause = stretch.iter().position(|beat| matches!(beat, Beat::Pause));
        let running = if pause.is_some() { expected.min(length) } else { length };
        if pause.is_none() && instructions > 0 && length > 0 {
            pace = length as f64 / instructions as f64;
        }
        let mut done = 0;
        for (index, beat) in stretch.iter().enumerate() {
            let ran = u128::from(running) * u128::from(done) / u128::from(instructions.max(1));
            let paused = if pause.is_some_and(|at| at < index) { length - running } else { 0 };
            times.push(now + ran as u64 + paused);
            done += size(beat);
        }
        now += length;
    }
    times.push(end.map_or(now, |end| end.max(now)));
    times
}

#[cfg(test)]
mod tests {
    use super::Beat::{Instructions, Pause, Time};
    use super::times;

    #[test]
    fn time_is_shared_by_instructions_and_a_sleep_takes_none_of_theirs() {
        let beats =
            [Instructions(1), Instructions(3), Time(140), Instructions(2), Pause, Time(900)];
        assert_eq!(times(&beats, 100, Some(950)), [100, 110, 140, 140, 160, 900, 950]);
    }

    #[test]
    fn times_stay_in_the_window() {
        let beats = [Time(90), Instructions(1), Time(300), Instructions(1)];
        assert_eq!(times(&beats, 100, Some(200)), [100, 100, 200, 200, 200]);
    }
}
