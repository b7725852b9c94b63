//! Counts the items that control flow shows, in one pass over a window's steps.

use super::instructions::{BlockEffects, Effect, Notable};
use super::interrupts::{InterruptFlag, SavedFlag};
use super::item::Item;
use super::ledger::Site;
use super::prepared::{Prepared, Preparer};
use super::services::Service;
use super::tally::{Key, Spot, StepId, Tally};
use crate::step_cache::StepFacts;
use ptslice_decoder::{Block, Branch, Class, Classes, Entry, FoldedSteps, Step};

const UNLOCKED: &str = "the kernel ran on one CPU, and had taken the lock prefixes off its atomics; \
    they are counted all the same";
const LEFT_OFF: &str = "a window's own work ended with interrupts off; if it began so too, what is \
    counted as its first section was part of its caller's";

/// A running function.
struct Frame {
    entered: StepId,
    class: Class,
    /// The end of its latest block, thunks aside.
    site: Option<Site>,
    is_wrapper: bool,
    is_freeing: bool,
    serving: Serving,
    /// For a handler, what its return brings back.
    interrupted: Option<Interrupted>,
}

/// The services that a function runs under. What they ask of each other isn't counted again.
#[derive(Clone, Copy, Default)]
struct Serving {
    lock: bool,
    /// Where the outermost lock function was called.
    lock_spot: Option<Spot>,
    memory: bool,
    copy: bool,
}

impl Serving {
    /// Returns whether it is the outermost of its kind.
    fn begin(&mut self, item: Item) -> bool {
        let flag = match item {
            Item::Locks => &mut self.lock,
            Item::UserCopies => &mut self.copy,
            _ => &mut self.memory,
        };
        !std::mem::replace(flag, true)
    }
}

struct Interrupted {
    flag: SavedFlag,
    awaited: Awaited,
}

/// Items that count only if what follows bears them out.
#[derive(Default)]
struct Awaited {
    /// Whether the latest branch outside a thunk was a call.
    has_called: bool,
    indirect: Option<Indirect>,
    /// A free that stores nothing was given a null pointer.
    free: Option<(Key, Class)>,
}

/// An indirect branch whose target is still to come.
#[derive(Clone, Copy)]
struct Indirect {
    spot: Spot,
    is_call: bool,
}

#[derive(PartialEq, Eq)]
enum Phase {
    Unstarted,
    BeforeBody,
    /// And all after it.
    Body,
}

pub struct Walk<'a> {
    steps: &'a [Step],
    prepared: StepFacts<'a, Prepared>,
    included: Classes,
    stack: Vec<Frame>,
    /// The instructions of the included classes so far.
    now: u64,
    flag: InterruptFlag,
    phase: Phase,
    left_own_in_section: bool,
    awaited: Awaited,
    tally: Tally,
}

impl<'a> Walk<'a> {
    pub fn new(steps: &'a FoldedSteps, included: Classes, preparer: &'a mut Preparer<'_>) -> Self {
        Self {
            steps: steps.distinct(),
            prepared: preparer.prepare(steps),
            included,
            stack: Vec::new(),
            now: 0,
            flag: InterruptFlag::default(),
            phase: Phase::Unstarted,
            left_own_in_section: false,
            awaited: Awaited::default(),
            tally: Tally::default(),
        }
    }

    /// If the step enters a function that an item counts for, it returns what is charged.
    #[inline]
    pub fn take(&mut self, id: StepId) -> Option<Key> {
        match (self.prepared.get(id), &self.steps[id as usize]) {
            (Prepared::Block(effects), Step::Block(block)) => self.run(id, block, effects),
            (&Prepared::Enter { entry, class, service }, _) => {
                return self.enter(id, entry, class, service);
            }
            (Prepared::Leave, _) => self.leave(),
            _ => {}
        }
        None
    }

    /// How many functions are running.
    pub fn depth(&self) -> usize {
        self.stack.len()
    }

    /// The running function, if its class is included.
    pub fn included_function(&self) -> Option<StepId> {
        let frame = self.stack.last()?;
        self.included.contains(frame.class).then_some(frame.entered)
    }

    pub fn finish(mut self) -> Tally {
        self.flag.enable(self.now, &mut self.tally);
        if self.left_own_in_section {
            self.tally.doubts.insert(LEFT_OFF);
        }
        self.tally
    }

    #[inline]
    fn run(&mut self, id: StepId, block: &Block, effects: &BlockEffects) {
        if let Some(indirect) = self.awaited.indirect.take_if(|_| !block.is_thunk) {
            self.arrive(indirect, id, block);
        }
        let proves = |&mut (_, class): &mut (Key, Class)| effects.stores && class == block.class;
        if let Some((free, _)) = self.awaited.free.take_if(proves) {
            self.tally.count(free);
        }
        effects.notable().iter().for_each(|notable| self.apply(block, notable));
        let Some(frame) = self.stack.last_mut() else { return };
        if !block.is_thunk {
            frame.site = Some(Site { view: block.view, address: block.last });
            self.awaited.has_called = matches!(block.branch, Branch::Call | Branch::IndirectCall);
        }
        if self.included.contains(block.class) {
            self.now += u64::from(block.instructions);
            if matches!(block.branch, Branch::IndirectCall | Branch::IndirectJump) {
                self.awaited.indirect =
                    Some(Indirect { spot: frame.spot(), is_call: self.awaited.has_called });
            }
        }
    }

    /// A jump counts if it starts a function. Others are those of `switch` statements.
    fn arrive(&mut self, Indirect { spot, is_call }: Indirect, id: StepId, target: &Block) {
        let is_start =
            target.address == target.symbol_start && !target.symbol.name.contains(".cold");
        if is_call || is_start {
            let kind = if is_call { "call" } else { "tail call" };
            self.tally.count(Key {
                callee: is_start.then_some(id),
                ..Key::new(Item::IndirectCalls, kind, spot)
            });
        }
    }

    fn apply(&mut self, block: &Block, &Notable { address, done, effect }: &Notable) {
        let Some(frame) = self.stack.last() else { return };
        let spot = Spot { function: frame.entered, site: Some(Site { view: block.view, address }) };
        let is_included = self.included.contains(block.class);
        let now = if is_included { self.now + u64::from(done) } else { self.now };
        match effect {
            Effect::DisablesInterrupts => {
                let spot = frame.serving.lock_spot.unwrap_or(spot);
                self.flag.disable(is_included.then_some(Key::new(Item::IrqsOff, "cli", spot)), now);
            }
            Effect::EnablesInterrupts => self.flag.enable(now, &mut self.tally),
            // Probes save and restore the flags without changing them.
            Effect::RestoresFlags if block.class == Class::Tracer => {}
            Effect::RestoresFlags => self.flag.pop_flags(now, &mut self.tally),
            _ if !is_included => {}
            Effect::Counts(item, kind) => self.tally.count(Key::new(item, kind, spot)),
            Effect::Unlocked => drop(self.tally.doubts.insert(UNLOCKED)),
            Effect::OpensUserAccess if frame.serving.copy => {}
            Effect::OpensUserAccess => {
                let spot = if frame.is_wrapper { self.caller().unwrap_or(spot) } else { spot };
                self.tally.count(Key::new(Item::UserCopies, "inlined", spot));
            }
        }
    }

    fn enter(
        &mut self,
        id: StepId,
        entry: Entry,
        class: Class,
        service: Option<Service>,
    ) -> Option<Key> {
        let caller = self.stack.last().filter(|caller| caller.class == class);
        let mut frame = Frame {
            entered: id,
            class,
            site: None,
            is_wrapper: service == Some(Service::Wrapper),
            is_freeing: false,
            serving: caller.map(|caller| caller.serving).unwrap_or_default(),
            interrupted: None,
        };
        self.begin(&frame);
        let mut charged = None;
        match (entry, service) {
            (Entry::Interrupt, _) => {
                frame.serving = Serving::default();
                frame.interrupted = Some(self.interrupt(&frame));
            }
            (_, Some(Service::Counts(item, kind))) => {
                let is_outermost = frame.serving.begin(item);
                if is_outermost && entry != Entry::Return && self.included.contains(class) {
                    charged = Some(self.serve(&mut frame, item, kind));
                }
            }
            (_, Some(Service::Reserves)) => frame.serving.memory = true,
            _ => {}
        }
        self.stack.push(frame);
        charged
    }

    /// Sets the flag to what it is known to be where a window and its body start.
    fn begin(&mut self, frame: &Frame) {
        if self.phase == Phase::Unstarted {
            self.phase = Phase::BeforeBody;
            if frame.class == Class::Entry {
                let key = Key::new(Item::IrqsOff, "syscall", frame.spot());
                self.flag.disable(self.included.contains(frame.class).then_some(key), self.now);
            }
        }
        if self.phase == Phase::BeforeBody && frame.class == Class::Own {
            self.phase = Phase::Body;
            // The trace may start in a handler of the tracer, whose return restores the flag.
            self.flag.enable(self.now, &mut self.tally);
        }
    }

    fn serve(&mut self, frame: &mut Frame, item: Item, kind: &'static str) -> Key {
        let key = Key::new(item, kind, self.caller().unwrap_or(frame.spot()));
        if item == Item::Frees {
            frame.is_freeing = true;
            self.awaited.free = Some((key, frame.class));
        } else {
            self.tally.count(key);
        }
        if item == Item::Locks {
            frame.serving.lock_spot = Some(key.spot);
        }
        key
    }

    /// The CPU enters every handler with interrupts off.
    fn interrupt(&mut self, handler: &Frame) -> Interrupted {
        let flag = self.flag.save();
        let key = Key::new(Item::IrqsOff, "handler", handler.spot());
        self.flag.disable(self.included.contains(handler.class).then_some(key), self.now);
        Interrupted { flag, awaited: std::mem::take(&mut self.awaited) }
    }

    fn leave(&mut self) {
        let Some(frame) = self.stack.pop() else { return };
        if let Some(Interrupted { flag, awaited }) = frame.interrupted {
            self.flag.restore(flag, self.now, &mut self.tally);
            self.awaited = awaited;
        } else if frame.is_freeing {
            self.awaited.free = None;
        }
        if frame.class == Class::Own {
            self.left_own_in_section = self.flag.is_in_section();
        }
    }

    /// The innermost running function that is no wrapper.
    fn caller(&self) -> Option<Spot> {
        self.stack.iter().rfind(|frame| !frame.is_wrapper).map(Frame::spot)
    }
}

impl Frame {
    fn spot(&self) -> Spot {
        Spot { function: self.entered, site: self.site }
    }
}
