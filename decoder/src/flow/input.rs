//! What the first stage reads.

use super::errata::Errata;
use super::psb::{MAX_PSB_HEADER, PsbHeader};
use crate::capture::Capture;
use crate::capture::pt_config::PtConfig;
use crate::capture::schedule::running_at;
use crate::capture::stream::Stream;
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
    /// Whether what runs in a virtual machine is left out. Its code is not the recorded one.
    pub skips_guests: bool,
}

/// The code that a stream sees, and until when.
pub(super) struct TimedView {
    pub view: View,
    pub expires: u64,
}

impl<'a> Input<'a> {
    pub fn new(capture: &'a Capture, config: &'a PtConfig, code: &'a Arc<Code>) -> Self {
        let starts_outside_guests = |stream: &Stream| {
            let Some(psb) = stream.find_psb(0..stream.length) else { return false };
            let mut spare = Vec::new();
            let bytes = stream.bytes(psb..psb + MAX_PSB_HEADER as u64, &mut spare);
            PsbHeader::read(bytes, Errata::of(config.cpu)).in_guest != Some(true)
        };
        // A recorder that itself ran in a virtual machine has that machine's code. So may a bare stream.
        let skips_guests = !config.is_raw && capture.streams.iter().any(starts_outside_guests);
        Self { capture, config, code, traced_ranges: config.traced_ranges(), skips_guests }
    }

    pub(super) fn view_at(&self, stream: usize, time: u64) -> TimedView {
        let changes = &self.code.kernel.history.changes;
        let version = changes.partition_point(|change| change.time <= time);
        let mut expires = changes.get(version).map_or(u64::MAX, |change| change.time);
        let mut view = View { version: version as u32, ..View::default() };
        if self.config.traces_user
            && let (Some(record), next) = running_at(self.capture.all_records_of(stream), time)
        {
            let space = self.code.user.space_at(record.thread.pid, time);
            let next_record = next.map_or(u64::MAX, |next| next.time);
            view.space = space.id;
            expires = expires.min(space.expires).min(next_record);
        }
        TimedView { view, expires }
    }
}
