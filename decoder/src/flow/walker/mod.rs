//! Follows the code as far as the packets so far prove, and writes down the runs.

mod inner_loop;

use super::block::CodeBlock;
use super::event::{Batch, Event};
use super::loop_detector::LoopDetector;
use super::return_stack::ReturnStack;
use super::run::Run;
use super::tnt_path::{Limit, PathEnd, TntPath, TntPathCache};
use crate::model::{Branch, Cause};
use std::ops::Range;

/// Why the flow was lost. [`FlowWalker::address`] says where.
pub(super) type WalkResult = Result<(), Cause>;

pub(super) struct FlowWalker<'a> {
    pub paths: &'a mut TntPathCache,
    pub batch: Batch,
    pub address: u64,
    /// TNT bits that wait to be used, oldest first, under a leading 1. They are saved up until
    /// another packet comes, so that runs don't depend on where TNT packets happen to end.
    waiting: u64,
    /// How many bits wait.
    count: u32,
    late_time: Option<LateTime>,
    returns: ReturnStack,
    /// Watches the latest paths that took no bit.
    loop_detector: LoopDetector,
    /// How many events the batch had after the last of those paths.
    events_after_loop_step: usize,
}

/// A time that is written once the bits before it have been used.
struct LateTime {
    time: u64,
    bits_before: u32,
}

/// What becomes of the instructions that a walk passed, if it misses its target.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OnMiss {
    Keep,
    Discard,
}

/// Where a walk without bits stops.
pub(super) enum Target<'a> {
    /// Before the instruction at this address.
    Address(u64),
    /// At the branch that turned tracing off.
    Disable {
        to: Option<u64>,
        /// The ranges of the address filter.
        traced: Option<&'a [Range<u64>]>,
        /// How many writes to CR3 had a PIP. The next turned tracing off. `None` if none can have.
        page_switches: Option<u32>,
    },
}

impl<'a> FlowWalker<'a> {
    pub fn new(paths: &'a mut TntPathCache, batch: Batch) -> Self {
        Self {
            paths,
            batch,
            address: 0,
            waiting: 1,
            count: 0,
            late_time: None,
            returns: ReturnStack::new(),
            loop_detector: LoopDetector::default(),
            events_after_loop_step: 0,
        }
    }

    pub fn forget(&mut self) {
        (self.waiting, self.count, self.late_time) = (1, 0, None);
        self.returns.clear();
    }

    /// Notes a time at the end of the run in which it falls. Cutting the run there would be more
    /// exact, but would make runs that are never seen again, and those cost a hundred times more.
    /// Only a second time within one run does cut it.
    pub fn pass_time(&mut self, time: u64) -> WalkResult {
        if self.late_time.is_some() {
            self.use_bits_above(0)?;
        }
        match self.count {
            0 => self.batch.events.push(Event::Time(time)),
            bits => self.late_time = Some(LateTime { time, bits_before: bits }),
        }
        Ok(())
    }

    /// Takes a TNT packet's bits, under their leading 1.
    pub fn add_bits(&mut self, marked: u64) -> WalkResult {
        let count = marked.ilog2();
        if self.count + count >= u64::BITS {
            self.use_all_bits()?;
        }
        (self.waiting, self.count) = (((self.waiting - 1) << count) + marked, self.count + count);
        self.use_bits_above(Run::MAX_DECISIONS)
    }

    /// Goes as far as the bits do, unless a deferred TIP holds them up.
    pub fn use_bits_above(&mut self, keep: u32) -> WalkResult {
        while self.count > keep {
            let path = self.take_path(Limit::LastBit)?;
            if path.end == PathEnd::Stalled {
                break;
            }
        }
        Ok(())
    }

    pub fn use_all_bits(&mut self) -> WalkResult {
        self.use_bits_above(0)?;
        if self.waiting == 1 { Ok(()) } else { Err(Cause::Mismatch) }
    }

    /// Goes through the next branch that needs a TIP. Bits may be left, if the TIP was deferred.
    pub fn branch_to(&mut self, target: u64) -> WalkResult {
        loop {
            match self.take_path(Limit::NextTip)?.end {
                PathEnd::Indirect | PathEnd::UncompressedReturn => break,
                PathEnd::Undecided => return Err(Cause::Mismatch),
                _ => {}
            }
        }
        self.address = target;
        Ok(())
    }

    fn take_path(&mut self, mut limit: Limit) -> Result<TntPath, Cause> {
        let count = self.count;
        let beyond = count.saturating_sub(Run::MAX_DECISIONS);
        let mut path = *self.paths.find(self.address, self.waiting >> beyond, limit);
        if beyond > 0 && limit == Limit::NextTip && path.used() == Run::MAX_DECISIONS {
            // That path saw only the first bits, and went on as if no more were waiting.
            limit = Limit::LastBit;
            path = *self.paths.find(self.address, self.waiting >> beyond, limit);
        }
        let start = self.address;
        self.write(path.run(start));
        self.count = count - path.used();
        let left = 1 << self.count;
        self.waiting = self.waiting & (left - 1) | left;
        self.address = path.next;
        if let Some(LateTime { time, bits_before }) = &mut self.late_time {
            *bits_before = bits_before.saturating_sub(path.used());
            if *bits_before == 0 {
                self.batch.events.push(Event::Time(*time));
                self.late_time = None;
            }
        }
        self.returns.push(self.paths.calls_of(&path));
        match path.end {
            PathEnd::UncompressedReturn => _ = self.returns.pop(),
            PathEnd::CompressedReturn => {
                self.address = self.returns.pop().ok_or(Cause::Mismatch)?
            }
            PathEnd::Failed(cause) => return Err(cause),
            PathEnd::Continue if path.used() == 0 => {
                self.check_for_endless_loop(start, path.instructions())?
            }
            _ => {}
        }
        Ok(path)
    }

    /// Uses up the bits, then goes on through direct branches alone. If the target is not on that
    /// way, nothing proves that what was passed has run.
    pub fn walk(&mut self, mut target: Target<'_>, on_miss: OnMiss) -> WalkResult {
        self.use_all_bits()?;
        let (events, instructions) = (self.batch.events.len(), self.batch.instructions);
        let (start, mut run) = (self.address, Run::empty(self.address));
        let (mut idle, mut is_endless) = (LoopDetector::default(), false);
        let result = loop {
            if target.address() == Some(self.address) {
                break Ok(());
            }
            let Some(block) = self.paths.blocks.at(self.address) else { break Err(Cause::NoCode) };
            if let Some(address) = target.address()
                && address.wrapping_sub(block.address) < block.bytes.into()
                && let Some(before) =
                    self.paths.blocks.addresses(&block).position(|at| at == address)
            {
                self.address = address;
                run.instructions += before as u16;
                break Ok(());
            }
            run.instructions += u16::from(block.instructions);
            match self.pass_direct(&block, &mut target, &mut run) {
                None if idle.step(block.address, self.address, block.instructions.into()) => {
                    is_endless = true;
                    break Err(Cause::Mismatch);
                }
                None if run.instructions >= Run::LONG => {
                    self.write(std::mem::replace(&mut run, Run::empty(self.address)));
                }
                None => {}
                Some(result) => break result,
            }
        };
        self.write(run);
        if result == Err(Cause::Mismatch) && (is_endless || on_miss == OnMiss::Discard) {
            self.batch.events.truncate(events);
            (self.batch.instructions, self.address) = (instructions, start);
        }
        result
    }

    /// Steps over a block, and returns the walk's result if it ends there.
    fn pass_direct(
        &mut self,
        block: &CodeBlock,
        target: &mut Target<'_>,
        run: &mut Run,
    ) -> Option<WalkResult> {
        let is_direct = matches!(block.branch, Branch::Jump | Branch::Call);
        let falls_through = matches!(block.branch, Branch::None | Branch::PageSwitch);
        self.address = if is_direct { block.target } else { block.end() };
        if block.pushes() {
            self.returns.push(&[block.end()]);
        }
        let Target::Disable { to, traced, page_switches } = target else {
            return if is_direct || falls_through { None } else { Some(Err(Cause::Mismatch)) };
        };
        let leaves = match block.branch {
            Branch::None => false,
            Branch::PageSwitch => page_switches.as_mut().is_some_and(|reported| {
                let is_silent = *reported == 0 && to.is_none();
                *reported = reported.saturating_sub(1);
                is_silent
            }),
            // Erratum SKL014: a direct branch out of the filter's range may go without an address.
            Branch::Jump | Branch::Call => {
                traced.is_some_and(|ranges| !ranges.iter().any(|r| r.contains(&block.target)))
            }
            Branch::Conditional => {
                run.decisions = u32::from(*to != Some(block.end())) << (Run::MAX_DECISIONS - 1);
                true
            }
            Branch::Return => {
                self.returns.pop();
                true
            }
            _ => true,
        };
        leaves.then_some(Ok(()))
    }

    /// Fails if the path just written, which took no bit, is part of an endless loop.
    #[cold]
    fn check_for_endless_loop(&mut self, start: u64, instructions: u16) -> WalkResult {
        let events = self.batch.events.len();
        let mut idle = std::mem::take(&mut self.loop_detector);
        if std::mem::take(&mut self.events_after_loop_step) + 1 != events {
            idle = LoopDetector::default();
        }
        if idle.step(start, self.address, instructions) {
            self.take_back(idle.instructions);
            return Err(Cause::Mismatch);
        }
        self.loop_detector = idle;
        self.events_after_loop_step = events;
        Ok(())
    }

    /// Removes the last runs: nothing proves how often a loop without packets went round.
    fn take_back(&mut self, mut count: u32) {
        while let Some(&Event::Run { instructions, .. }) = self.batch.events.last() {
            let Some(left) = count.checked_sub(instructions.into()) else { return };
            self.batch.events.pop();
            self.batch.instructions -= u64::from(instructions);
            count = left;
        }
    }

    #[inline]
    fn write(&mut self, run: Run) {
        if run.instructions > 0 {
            self.batch.instructions += u64::from(run.instructions);
            self.batch.events.push(Event::from(run));
        }
    }
}

impl Target<'_> {
    fn address(&self) -> Option<u64> {
        match *self {
            Self::Address(address) => Some(address),
            Self::Disable { to, .. } => to,
        }
    }
}
