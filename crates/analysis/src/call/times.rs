//! When the positions of a call were reached.

#[derive(Clone, Copy)]
struct Point {
    position: u64,
    time: u64,
}

/// The times that the trace tells, in order. The time between two is shared out by instruction count.
#[derive(Default)]
pub(super) struct Times(Vec<Point>);

impl Times {
    pub fn add(&mut self, position: u64, time: u64) {
        if self.0.last().is_none_or(|last| last.time <= time) {
            self.0.push(Point { position, time });
        }
    }

    /// The time for which the thread is away belongs to no instruction.
    pub fn pause(&mut self, position: u64) {
        if let Some(&last) = self.0.last() {
            self.add(position, last.time);
        }
    }

    pub fn at(&self, position: u64) -> Option<u64> {
        let next = self.0.partition_point(|point| point.position <= position);
        if next == 0 {
            return Some(self.0.first()?.time);
        }
        let before = self.0[next - 1];
        let Some(after) = self.0.get(next) else { return Some(before.time) };
        let (done, length) = (position - before.position, after.position - before.position);
        Some(before.time + ((after.time - before.time) as f64 * done as f64 / length as f64) as u64)
    }

    /// `end` if no position before it was reached after `time`.
    pub fn position_after(&self, time: u64, end: u64) -> u64 {
        let (mut low, mut high) = (0, end);
        while low < high {
            let middle = low.midpoint(high);
            if self.at(middle) <= Some(time) { low = middle + 1 } else { high = middle }
        }
        low
    }
}
