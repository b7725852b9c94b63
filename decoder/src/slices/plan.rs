//! Cuts a recording into slices: spans of epochs, each with the packets of that time.

use crate::capture::stream::Stream;
use crate::flow::input::Input;
use crate::flow::ranges;
use crate::model::{Cut, Options};
use crate::window::calls::triggers::Triggers;
use std::ops::Range;

/// Each thread learns the kernel's paths for itself, which pays off only on a trace of this size.
const MIN_TRACE: u64 = 64 << 20;
/// For each stream. A slice reads about one PSB period of each beyond its own.
const SLICE_BYTES: u64 = 2 << 20;
/// With fewer, the calls are so long that many would reach beyond their slice.
const MIN_EPOCHS: usize = 8;
const MIN_SLICES: usize = 8;

pub(super) struct Slice {
    /// Its calls start in these.
    pub epochs: Range<usize>,
    /// It reads no record from before this time.
    pub earliest: u64,
    /// By stream: it counts the instructions and gaps of the PSB periods that start here.
    pub own: Vec<Range<u64>>,
}

pub(super) struct Slices<'a> {
    input: &'a Input<'a>,
    epochs_in_each: usize,
    next_epoch: usize,
    /// By stream: where the last slice's own range ends.
    ends: Vec<u64>,
}

impl<'a> Slices<'a> {
    /// `None` if the trace is short, or if a call can't be followed without all that came before it.
    pub fn new(
        input: &'a Input<'a>,
        triggers: &Triggers<'_>,
        cut: &Cut,
        options: &Options,
    ) -> Option<Self> {
        let capture = input.capture;
        let can_start_anywhere = cut.uses_samples()
            && options.only.is_none()
            && triggers.count_without_pairing().is_some_and(|calls| calls > 0)
            && input.config.has_time()
            && capture.can_skip_epochs()
            && capture.sideband.switching.is_recorded
            && !capture.setup.covers_entry
            && !capture.losses.in_any_ring(0, u64::MAX);
        let epochs = capture.epochs.len();
        let count = options.slices.or_else(|| {
            let bytes: u64 = capture.streams.iter().map(|stream| stream.length).sum();
            let longest = capture.streams.iter().map(|stream| stream.length).max()?;
            let count = ((longest / SLICE_BYTES) as usize).min(epochs / MIN_EPOCHS);
            (bytes >= MIN_TRACE && count >= MIN_SLICES).then_some(count)
        });
        let count = count.filter(|&count| count > 1 && can_start_anywhere)?;
        let ends = vec![0; capture.streams.len()];
        Some(Self { input, epochs_in_each: epochs.div_ceil(count), next_epoch: 0, ends })
    }
}

impl Iterator for Slices<'_> {
    type Item = Slice;

    fn next(&mut self) -> Option<Slice> {
        let (all, first) = (&self.input.capture.epochs, self.next_epoch);
        all.start_of(first)?;
        self.next_epoch = all.len().min(first + self.epochs_in_each);
        let own = |(stream, end): (&Stream, &mut u64)| {
            let start = *end;
            *end = match all.start_of(self.next_epoch) {
                Some(time) => ranges::until(stream, self.input.config, start, time),
                None => stream.length.max(1),
            };
            start..*end
        };
        Some(Slice {
            epochs: first..self.next_epoch,
            earliest: all.start_of(first.saturating_sub(self.epochs_in_each))?,
            own: self.input.capture.streams.iter().zip(&mut self.ends).map(own).collect(),
        })
    }
}
