//! Replays a window's values beside the walk over its steps.

use super::lines::{DataLines, is_users};
use super::requests::{Requests, lock_name};
use super::sharing::{LineId, Sharing, Turn, Use};
use crate::cost::flow::Walk;
use crate::cost::item::Item;
use crate::cost::ledger::{Amount, Charge, Site};
use crate::cost::services::Size;
use crate::cost::tally::{Key, Spot, function_of, step_ids};
use crate::types::{Labels, Types};
use crate::values::{AccessKind, Event, Missing, Replay, Values};
use ptslice_decoder::{FoldedSteps, Step, Window};
use std::sync::Arc;

/// A recording's values, and the types that name them.
pub struct Source<'a> {
    pub values: Values<'a>,
    pub types: Arc<Types>,
}

/// What one window's values show.
pub struct Priced<'a> {
    steps: &'a [Step],
    process: Option<u32>,
    turn: Turn,
    labels: Labels<'a>,
    requests: Requests,
    read: DataLines,
    written: DataLines,
}

impl Source<'_> {
    /// Takes `walk` through all steps, unless it fails.
    pub fn replay<'a>(
        &'a self,
        window: &Window,
        steps: &'a FoldedSteps,
        walk: &mut Walk<'_>,
    ) -> Result<Priced<'a>, Missing> {
        let mut priced = Priced {
            steps: steps.distinct(),
            process: window.pid,
            turn: Turn::of(window),
            labels: Labels::new(&self.types),
            requests: Requests::default(),
            read: DataLines::default(),
            written: DataLines::default(),
        };
        let (mut replay, mut ids) = (self.values.replay(window, steps), step_ids(steps));
        while let Some(event) = replay.advance()? {
            priced.labels.observe(&event, &replay);
            let Event::Step(step) = event else {
                priced.add_accesses(&replay, walk);
                continue;
            };
            let id = ids.next().expect("the replay has the same steps");
            match (step, walk.take(id)) {
                (Step::Enter { function, .. }, Some(key)) if key.item == Item::Allocations => {
                    priced.requests.allocate(key, Size::of(function), walk.depth(), &replay);
                }
                (_, Some(key)) if key.item == Item::Locks => priced.requests.lock(key, &replay),
                (Step::Leave, _) => priced.requests.leave(walk.depth(), &replay, &self.types),
                _ => {}
            }
        }
        Ok(priced)
    }
}

impl Priced<'_> {
    fn add_accesses(&mut self, replay: &Replay<'_>, walk: &Walk<'_>) {
        let executed = replay.current();
        let Some(function) = walk.included_function() else { return };
        let site = Some(Site { view: executed.view, address: executed.instruction.ip() });
        let spot = Spot { function, site };
        for access in &executed.accesses {
            // A locked instruction always reads, though the emulator may not tell of it.
            if access.kind == AccessKind::Load || executed.instruction.has_lock_prefix() {
                self.read.add(executed, access, spot);
            }
            if access.kind == AccessKind::Store {
                self.written.add(executed, access, spot);
            }
        }
    }

    pub fn knows_all_sizes(&self) -> bool {
        !self.requests.has_unknown_size
    }

    /// The locks, now with their names, and the items that need values.
    pub fn entries(&self, mut sharing: Option<&mut Sharing>) -> Vec<(Charge, Amount)> {
        let mut entries = Vec::new();
        for (&(key, address), taken) in &self.requests.locks {
            let object = lock_name(&key, address, taken.index, &self.labels);
            entries.push((Charge { object, ..key.charge(self.steps) }, Amount::of(taken.count)));
        }
        for (key, &bytes) in &self.requests.bytes {
            entries.push((key.charge(self.steps), Amount::of(bytes)));
        }
        for (item, lines) in
            [(Item::DataLinesRead, &self.read), (Item::DataLinesWritten, &self.written)]
        {
            self.add_lines(item, lines, sharing.as_deref_mut(), &mut entries);
        }
        entries
    }

    fn add_lines(
        &self,
        item: Item,
        lines: &DataLines,
        mut sharing: Option<&mut Sharing>,
        entries: &mut Vec<(Charge, Amount)>,
    ) {
        let charge = |spot| Key::new(item, "", spot).charge(self.steps);
        for (&number, line) in &lines.named {
            let contents = line.contents(number, &self.labels);
            let (object, holder) = (contents.fields.clone(), contents.holder.clone());
            entries.push((Charge { object, holder, ..charge(line.first[0].1) }, Amount::of(1)));
            let Some(sharing) = &mut sharing else { continue };
            let id = LineId { number, process: if is_users(number) { self.process } else { None } };
            for &(cpu, Spot { function, site }) in &line.first {
                let function = function_of(self.steps, function).clone();
                let is_write = item == Item::DataLinesWritten;
                let contents = contents.clone();
                sharing.add(id, self.turn, Use { cpu, is_write, function, site, contents });
            }
        }
        entries
            .extend(lines.unnamed.iter().map(|(&spot, &count)| (charge(spot), Amount::of(count))));
        if let Some(sharing) = sharing {
            sharing.is_partial |= !lines.unnamed.is_empty();
        }
    }
}
