//! A full trace buffer stops the groups that write to it. This starts them again.

use super::session::Session;
use crate::linux::version;
use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

/// The kernel disables a group some time after its buffer filled, which may undo our first restart.
/// So we restart it again and again for this long.
const RESTART_TIME: Duration = Duration::from_millis(50);

/// What a drain found in a trace buffer.
#[derive(PartialEq, Eq)]
pub enum Fill {
    /// It may have filled while we drained it.
    OverHalf,
    Full,
}

#[derive(Default)]
pub struct Restarts {
    /// By ring, until when to restart its groups.
    until: BTreeMap<usize, Instant>,
    /// The rings that have been full since their last restart.
    full: BTreeSet<usize>,
}

impl Restarts {
    pub fn note(&mut self, ring: usize, fill: Fill) {
        self.until.insert(ring, Instant::now() + RESTART_TIME);
        if fill == Fill::Full {
            self.full.insert(ring);
        }
    }

    pub fn are_pending(&self) -> bool {
        !self.until.is_empty()
    }

    pub fn apply(&mut self, session: &mut Session) -> Result<()> {
        for ring in std::mem::take(&mut self.full) {
            // An older kernel may stop the unit and leave its event enabled, and then ignores an
            // enable. A disable would cut the windows of a group that still runs, so only a full
            // buffer gets one.
            if !version::is_at_least(6, 16) {
                session.disable_leaders(ring)?;
            }
        }
        for &ring in self.until.keys() {
            session.enable_leaders(ring)?;
        }
        self.until.retain(|_, until| Instant::now() <= *until);
        Ok(())
    }
}
