//! What the first stage reads.

use crate::capture::Capture;
use crate::capture::pt_config::PtConfig;
use crate::capture::schedule::running_thread;
use crate::code::Code;
use crate::model::View;
use std::ops::Range;
use std::sync::Arc;

pub(crate) struct Input<'a> {
    pub capture: &'a Capture,
    pub config: &'a PtConfig,
    pub code: &'a Arc<Code>,
    /// The ranges of the address filter, if all are known.
    pub traced_ranges: Option<Vec<Range<u64>>>,
}

/// The code that a stream sees, and until when.
pub(super) struct TimedView {
    pub view: View,
    pub expires: u64,
}

impl<'a> Input<'a> {
    pub fn new(capture: &'a Capture, config: &'a PtConfig, code: &'a Arc<Code>) -> Self {
        Self { capture, config, code, traced_ranges: config.traced_ranges() }
    }

    pub(super) fn view_at(&self, stream: usize, time: u64) -> TimedView {
        let pokes = &self.code.kernel.pokes;
        let version = pokes.partition_point(|poke| poke.time <= time);
        let mut expires = pokes.get(version).map_or(u64::MAX, |poke| poke.time);
        let mut view = View { version: version as u32, ..View::default() };
        let records = &self.capture.schedule.records[stream];
        let passed = records.partition_point(|record| record.time <= time);
        if self.config.traces_user
            && let Some(record) = running_thread(records, passed)
        {
            let space = self.code.user.space_at(record.thread.pid, time);
            let next_record = records.get(passed).map_or(u64::MAX, |next| next.time);
            view.space = space.id;
            expires = expires.min(space.expires).min(next_record);
        }
        TimedView { view, expires }
    }
}
