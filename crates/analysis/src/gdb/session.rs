//! A debuggee that has been replayed: where it stands, and what the registers and memory are there.

use super::arch::Snapshot;
use super::cursor::{Cursor, Direction, Reach, Stop};
use super::debuggee::Debuggee;
use super::history::{History, Moment};

pub struct Session<'t> {
    pub(super) debuggee: Debuggee<'t>,
    pub(super) cursor: Cursor,
    pub(super) last_stop: Option<Stop>,
    /// Where the user was last told the news.
    pub(super) told_at: Moment,
}

impl<'t> Session<'t> {
    /// Replays the window, as far as its values go.
    pub fn new(debuggee: Debuggee<'t>) -> Self {
        let Debuggee { recording, window, steps, values, .. } = &debuggee;
        let history = History::of(values.replay(window, steps));
        let is_whole = window.is_complete() && history.early_end.is_none();
        let cursor = Cursor::new(history, recording.options.included, is_whole);
        Self { debuggee, told_at: cursor.now, cursor, last_stop: None }
    }

    /// What is missing from the window.
    pub fn warnings(&self) -> Vec<String> {
        let Debuggee { window, warnings, .. } = &self.debuggee;
        let partial = |cause| format!("only a part of window {} is served: {cause}", window.id);
        warnings.iter().cloned().chain(self.cursor.history.early_end.iter().map(partial)).collect()
    }

    pub(super) fn go(&mut self, direction: Direction, reach: &Reach) -> Stop {
        *self.last_stop.insert(self.cursor.go(direction, reach))
    }

    pub(super) fn registers(&self) -> Snapshot {
        let Cursor { history, now, .. } = &self.cursor;
        Snapshot { logged: history.registers(*now), pc: history.place(*now).pc }
    }

    /// Fills `buffer` as far as the bytes are known, and returns how far that is.
    pub(super) fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let known = (address..=u64::MAX).map_while(|address| self.byte(address));
        buffer.iter_mut().zip(known).map(|(slot, byte)| *slot = byte).count()
    }

    fn byte(&self, address: u64) -> Option<u8> {
        let Cursor { history, now, .. } = &self.cursor;
        let Debuggee { recording, read_only, .. } = &self.debuggee;
        let code = || {
            // The copy of the kernel's text may take in data, as it was at another time.
            let view = history.view(*now);
            recording.trace.symbol(view, address)?;
            recording.trace.code(view, address, 1).pop()
        };
        let constant = || read_only.as_ref()?.byte(address);
        history.byte(*now, address).or_else(constant).or_else(code)
    }
}
