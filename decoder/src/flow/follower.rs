//! Follows the code as far as the packets so far prove, and writes down the runs.

use super::block::{Block, Branch};
use super::idle::Idle;
use super::leg::{End, Leg, Legs, Reach};
use super::returns::Returns;
use super::run::Run;
use super::{Batch, Event};
use crate::Cause;
use std::ops::Range;

/// How many bits a byte holds, and those bits, if it is a short TNT packet or a PAD. Any other byte
/// has more than there is ever room for.
const SHORT_PACKETS: [(u8, u8); 256] = {
    let (mut packets, mut byte) = ([(u64::BITS as u8, 0); 256], 4usize);
    packets[0] = (0, 0);
    while byte < 256 {
        let count = byte.ilog2() as u8 - 1;
        packets[byte] = (count, (byte >> 1) as u8 ^ 1 << count);
        byte += 2;
    }
    packets
};

/// Why the flow was lost. [`Follower::address`] says where.
pub(super) type Followed = Result<(), Cause>;

pub(super) struct Follower<'a> {
    pub legs: &'a mut Legs,
    pub batch: Batch,
    pub address: u64,
    /// TNT bits that wait to be used, oldest first, under a leading 1. They are saved up until
    /// another packet comes, so that runs don't depend on where TNT packets happen to end.
    waiting: u64,
    count: u32,
    /// A time that comes after this many of the waiting bits.
    late_time: Option<(u64, u32)>,
    returns: Returns,
    /// The latest legs that took no bit, and how many events there were after them.
    idle: (Idle, usize),
}

/// Where a walk without bits stops.
pub(super) enum Goal<'a> {
    /// Before the instruction at this address.
    Reach(u64),
    /// At the branch that turned tracing off.
    Leave { to: Option<u64>, traced: Option<&'a [Range<u64>]>, page_switches: Option<u32> },
}

impl<'a> Follower<'a> {
    pub fn new(legs: &'a mut Legs, batch: Batch) -> Self {
        Self {
            legs,
            batch,
            address: 0,
            waiting: 1,
            count: 0,
            late_time: None,
            returns: Returns::new(),
            idle: Default::default(),
        }
    }

    pub fn forget(&mut self) {
        (self.waiting, self.count, self.late_time) = (1, 0, None);
        self.returns.clear();
    }

    /// Notes a time at the end of the run in which it falls. Cutting the run there would be more
    /// exact, but would make runs that are never seen again, and those cost a hundred times more.
    /// Where times come thicker than runs, they do cut them.
    pub fn pass_time(&mut self, time: u64) -> Followed {
        if self.late_time.is_some() {
            self.use_bits_above(0)?;
        }
        match self.count {
            0 => self.batch.events.push(Event::Time(time)),
            bits => self.late_time = Some((time, bits)),
        }
        Ok(())
    }

    /// Takes a TNT packet's bits, under their leading 1.
    pub fn add_bits(&mut self, marked: u64) -> Followed {
        let count = marked.ilog2();
        if self.count + count >= u64::BITS {
            self.use_all_bits()?;
        }
        (self.waiting, self.count) = (((self.waiting - 1) << count) + marked, self.count + count);
        self.use_bits_above(Run::MAX_DECISIONS)
    }

    /// Takes the short TNT packets and PADs that `bytes` start with, while there is room, and returns how
    /// many. [`Self::use_bits_above`] makes room again.
    #[inline(always)]
    pub fn add_short_packets(&mut self, bytes: &[u8]) -> usize {
        let (mut waiting, mut count, mut taken) = (self.waiting, self.count, 0);
        for &byte in bytes {
            let (more, bits) = SHORT_PACKETS[usize::from(byte)];
            if count + u32::from(more) >= u64::BITS {
                break;
            }
            waiting = waiting << more | u64::from(bits);
            (count, taken) = (count + u32::from(more), taken + 1);
        }
        (self.waiting, self.count) = (waiting, count);
        taken
    }

    /// Goes as far as the bits do, unless a deferred TIP holds them up.
    #[inline(always)]
    pub fn use_bits_above(&mut self, keep: u32) -> Followed {
        while self.count > keep {
            let leg = self.take_leg(Reach::Bits)?;
            if leg.end == End::Stalled {
                break;
            }
        }
        Ok(())
    }

    pub fn use_all_bits(&mut self) -> Followed {
        self.use_bits_above(0)?;
        if self.waiting == 1 { Ok(()) } else { Err(Cause::Mismatch) }
    }

    /// Goes through the next branch that needs a TIP. Bits may be left, if the TIP was deferred.
    #[inline(always)]
    pub fn branch_to(&mut self, target: u64) -> Followed {
        loop {
            match self.take_leg(Reach::Branch)?.end {
                End::Indirect { .. } => break,
                End::Undecided => return Err(Cause::Mismatch),
                _ => {}
            }
        }
        self.address = target;
        Ok(())
    }

    #[inline(always)]
    fn take_leg(&mut self, mut reach: Reach) -> Result<Leg, Cause> {
        let count = self.count;
        let beyond = count.saturating_sub(Run::MAX_DECISIONS);
        let mut leg = self.legs.find(self.address, self.waiting >> beyond, reach);
        if beyond > 0 && reach == Reach::Branch && u32::from(leg.used) == Run::MAX_DECISIONS {
            // It would go on as if no more bits were waiting.
            reach = Reach::Bits;
            leg = self.legs.find(self.address, self.waiting >> beyond, reach);
        }
        let (decisions, instructions) = (leg.decisions, leg.instructions);
        let start = self.address;
        self.write(Run { start, decisions, instructions });
        self.count = count - u32::from(leg.used);
        let left = 1 << self.count;
        self.waiting = self.waiting & (left - 1) | left;
        self.address = leg.next;
        if let Some((time, bits)) = &mut self.late_time {
            *bits = bits.saturating_sub(leg.used.into());
            if *bits == 0 {
                self.batch.events.push(Event::Time(*time));
                self.late_time = None;
            }
        }
        self.legs.push_calls(&leg, &mut self.returns);
        match leg.end {
            End::Indirect { pops: true } => _ = self.returns.pop(),
            End::Return => self.address = self.returns.pop().ok_or(Cause::Mismatch)?,
            End::Failed(cause) => return Err(cause),
            End::Continue if leg.used == 0 => self.check_idle(start, instructions)?,
            _ => {}
        }
        Ok(leg)
    }

    /// Uses up the bits, then goes on through direct branches alone. If the goal is not on that
    /// way, what was passed is in doubt.
    pub fn walk(&mut self, mut goal: Goal<'_>, keeps_doubtful: bool) -> Followed {
        self.use_all_bits()?;
        let (events, instructions) = (self.batch.events.len(), self.batch.instructions);
        let (start, mut run) = (self.address, Run::empty(self.address));
        let (mut idle, mut is_endless) = (Idle::default(), false);
        let result = loop {
            if goal.address() == Some(self.address) {
                break Ok(());
            }
            let Some(block) = self.legs.blocks.at(self.address) else { break Err(Cause::NoCode) };
            let inside = |address: u64| address.wrapping_sub(block.address) < block.bytes.into();
            let goal_inside = goal.address().filter(|&address| inside(address));
            let before =
                goal_inside.and_then(|at| self.legs.blocks.addresses(&block).position(|a| a == at));
            if let Some((address, before)) = goal_inside.zip(before) {
                (self.address, run.instructions) = (address, run.instructions + before as u16);
                break Ok(());
            }
            run.instructions += u16::from(block.instructions);
            match self.pass_direct(&block, &mut goal, &mut run) {
                None if idle.step(block.address, self.address, block.instructions.into()) => {
                    is_endless = true;
                    break Err(Cause::Mismatch);
                }
                None if run.instructions >= 2048 => {
                    self.write(std::mem::replace(&mut run, Run::empty(self.address)));
                }
                None => {}
                Some(result) => break result,
            }
        };
        self.write(run);
        if result == Err(Cause::Mismatch) && (is_endless || !keeps_doubtful) {
            self.batch.events.truncate(events);
            (self.batch.instructions, self.address) = (instructions, start);
        }
        result
    }

    /// Steps over a block, and returns the walk's result if it ends there.
    fn pass_direct(
        &mut self,
        block: &Block,
        goal: &mut Goal<'_>,
        run: &mut Run,
    ) -> Option<Followed> {
        let is_direct = matches!(block.branch, Branch::Jump | Branch::Call);
        let falls_through = matches!(block.branch, Branch::None | Branch::PageSwitch);
        self.address = if is_direct { block.target } else { block.end() };
        if block.pushes() {
            self.returns.push(&[block.end()], 1);
        }
        let Goal::Leave { to, traced, page_switches } = goal else {
            return (!is_direct && !falls_through).then_some(Err(Cause::Mismatch));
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

    /// Fails if the leg just written, which took no bit, is part of an endless loop.
    #[cold]
    fn check_idle(&mut self, start: u64, instructions: u16) -> Followed {
        let (events, (earlier, then)) = (self.batch.events.len(), std::mem::take(&mut self.idle));
        let mut idle = if then + 1 == events { earlier } else { Idle::default() };
        if idle.step(start, self.address, instructions) {
            self.take_back(idle.instructions);
            return Err(Cause::Mismatch);
        }
        self.idle = (idle, events);
        Ok(())
    }

    /// Unwrites the last runs: nothing proves how often a loop without packets went round.
    fn take_back(&mut self, mut count: u32) {
        while let Some(&Event::Run { instructions, .. }) = self.batch.events.last() {
            let Some(left) = count.checked_sub(instructions.into()) else { return };
            self.batch.events.pop();
            (count, self.batch.instructions) =
                (left, self.batch.instructions - u64::from(instructions));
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

impl Goal<'_> {
    fn address(&self) -> Option<u64> {
        match *self {
            Self::Reach(address) => Some(address),
            Self::Leave { to, .. } => to,
        }
    }
}
