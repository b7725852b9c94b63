//! When each step of a window happened. The trace tells the time only now and then, so the time
//! between is shared out by instruction count.

use crate::Recording;
use ptslice_decoder::{FoldedSteps, Step, Window};

/// The window's start, that of each step, and its end, on the chosen clock.
pub fn times(
    recording: &Recording,
    window: &Window,
    steps: &FoldedSteps,
) -> impl Iterator<Item = u64> {
    let start = window.start_ns.unwrap_or(0);
    let beats = steps.iter().map(|step| Beat::from(&*step));
    // The chosen clock may be set back.
    let mut latest = 0;
    [start].into_iter().chain(place_beats(beats, start, window.end_ns)).map(move |time| {
        latest = recording.timeline.convert(time).max(latest);
        latest
    })
}

/// The same on an axis that counts the instructions of the included classes from `start`.
pub fn offsets(
    recording: &Recording,
    steps: &FoldedSteps,
    start: u64,
) -> impl Iterator<Item = u64> {
    let mut now = start;
    let after = steps.iter().map(move |step| {
        if let Step::Block(block) = &*step
            && recording.options.included.contains(block.class)
        {
            now += u64::from(block.instructions);
        }
        now
    });
    [start, start].into_iter().chain(after)
}

/// As much of a step as bears on time.
#[derive(Clone, Copy)]
enum Beat {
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

/// The beats from one time that the trace tells to the next.
#[derive(Default)]
struct Stretch {
    beats_left: usize,
    instructions: u64,
    /// How many of them have been placed.
    done: u64,
    /// The time that the instructions take, and that which the first pause takes.
    running: u64,
    paused: u64,
    is_past_pause: bool,
}

struct Pacer {
    /// When the stretch began.
    now: u64,
    end: Option<u64>,
    /// Nanoseconds an instruction, where they were last measured.
    pace: f64,
    stretch: Stretch,
}

/// The time at which each beat begins, and then the end. They never go back or leave the window.
fn place_beats(
    mut beats: impl Iterator<Item = Beat> + Clone,
    start: u64,
    end: Option<u64>,
) -> impl Iterator<Item = u64> {
    let mut pacer = Pacer { now: start, end, pace: 1.0, stretch: Stretch::default() };
    let mut has_ended = false;
    std::iter::from_fn(move || {
        if pacer.stretch.beats_left == 0 {
            pacer.begin_stretch(beats.clone());
        }
        match beats.next() {
            Some(beat) => Some(pacer.place(beat)),
            None if std::mem::replace(&mut has_ended, true) => None,
            None => Some(end.map_or(pacer.now, |end| end.max(pacer.now))),
        }
    })
}

impl Pacer {
    fn begin_stretch(&mut self, ahead: impl Iterator<Item = Beat>) {
        self.now += self.stretch.running + self.stretch.paused;
        let (mut stretch, mut has_pause, mut told) = (Stretch::default(), false, None);
        for beat in ahead {
            stretch.beats_left += 1;
            match beat {
                Beat::Instructions(count) => stretch.instructions += count,
                Beat::Pause => has_pause = true,
                Beat::Time(time) => {
                    told = Some(time);
                    break;
                }
            }
        }
        let expected = (stretch.instructions as f64 * self.pace) as u64;
        let until =
            told.into_iter().chain(self.end).min().unwrap_or(self.now.saturating_add(expected));
        let length = until.saturating_sub(self.now);
        // What runs beside a pause keeps its pace, and the pause takes the rest.
        stretch.running = if has_pause { expected.min(length) } else { length };
        stretch.paused = length - stretch.running;
        if !has_pause && stretch.instructions > 0 && length > 0 {
            self.pace = length as f64 / stretch.instructions as f64;
        }
        self.stretch = stretch;
    }

    fn place(&mut self, beat: Beat) -> u64 {
        let stretch = &mut self.stretch;
        let ran = u128::from(stretch.running) * u128::from(stretch.done)
            / u128::from(stretch.instructions.max(1));
        let time = self.now + ran as u64 + if stretch.is_past_pause { stretch.paused } else { 0 };
        stretch.beats_left -= 1;
        match beat {
            Beat::Instructions(count) => stretch.done += count,
            Beat::Pause => stretch.is_past_pause = true,
            Beat::Time(_) => {}
        }
        time
    }
}

#[cfg(test)]
mod tests {
    use super::Beat::{Instructions, Pause, Time};
    use super::place_beats;

    #[test]
    fn time_is_shared_by_instructions_and_a_sleep_takes_none_of_theirs() {
        let beats =
            [Instructions(1), Instructions(3), Time(140), Instructions(2), Pause, Time(900)];
        assert_eq!(
            place_beats(beats.into_iter(), 100, Some(950)).collect::<Vec<_>>(),
            [100, 110, 140, 140, 160, 900, 950]
        );
    }

    #[test]
    fn times_stay_in_the_window() {
        let beats = [Time(90), Instructions(1), Time(300), Instructions(1)];
        assert_eq!(
            place_beats(beats.into_iter(), 100, Some(200)).collect::<Vec<_>>(),
            [100, 100, 200, 200, 200]
        );
    }
}
