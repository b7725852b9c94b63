//! Decodes each PSB period with both engines, and compares them address by address.

use crate::dump::for_each_address;
use crate::error::Error;
use crate::flow::block::BlockCache;
use crate::flow::event::{Batch, Event};
use crate::flow::jobs::Jobs;
use crate::flow::run::Run;
use crate::flow::tnt_path::TntPathCache;
use crate::model::{Branch, Caching, Cause, Engine, Gap, View};
use crate::trace::Trace;
use ptslice_perf::packet::PSB;

/// The engines' addresses, as far as they were compared.
#[derive(Default)]
pub struct Comparison {
    /// How many instructions both gave.
    pub agreed: u64,
    /// Ours between a write to CR3 and the return to user space, which libipt leaves out.
    pub after_page_switch: u64,
    /// Ours next to a gap, where libipt gives up sooner or resumes later.
    pub near_gaps: u64,
    /// The first place where they differ.
    pub difference: Option<Difference>,
}

/// Where the engines part.
pub struct Difference {
    /// The stream's CPU.
    pub cpu: Option<u32>,
    /// The offset of the PSB before it.
    pub offset: u64,
    /// The last instruction that both gave.
    pub after: Option<u64>,
    /// What our engine has next.
    pub ours: Next,
    /// What libipt has next.
    pub libipt: Next,
}

/// What an engine has at some point.
#[derive(Clone, PartialEq, Eq)]
pub enum Next {
    /// An instruction, and the code that it lies in.
    Instruction(u64, View),
    /// Tracing goes off.
    Off,
    /// The flow is lost.
    Gap(Box<Gap>),
    /// The period ends.
    End,
}

/// Stops at the first difference.
pub fn compare(trace: &Trace) -> Result<Comparison, Error> {
    let (input, mut found) = (trace.input()?, Comparison::default());
    let engines = [Engine::Own, Engine::Libipt].map(|engine| Jobs::new(&input, engine));
    let (mut paths, mut blocks) =
        (TntPathCache::new(&trace.code, Caching::On), BlockCache::new(&trace.code));
    for (index, stream) in trace.capture.streams.iter().enumerate() {
        let mut start = 0;
        while start < stream.length && found.difference.is_none() {
            let end = stream.find_psb(start + PSB.len() as u64..stream.length);
            let period = start..end.unwrap_or(stream.length);
            let [ours, libipt] = engines.each_ref().map(|engine| {
                let batch = engine.decode(index, period.clone(), &mut paths, Batch::default());
                spell_out(batch, &mut blocks)
            });
            if let Err(difference) = found.add(&ours, &libipt, &mut blocks) {
                found.difference =
                    Some(Difference { cpu: stream.cpu, offset: start, ..difference });
            }
            start = period.end;
        }
    }
    Ok(found)
}

fn spell_out(batch: Batch, blocks: &mut BlockCache) -> Vec<Next> {
    let mut all = Vec::new();
    for event in batch.events {
        match event {
            Event::Run { start, decisions, instructions } => {
                let (run, view) = (Run { start, decisions, instructions }, blocks.view());
                for_each_address(run, blocks, |address| all.push(Next::Instruction(address, view)));
            }
            Event::View(view) => _ = blocks.set_view(view),
            // libipt doesn't tell of every disable that comes with no instruction before it.
            Event::AsyncDisable { .. } | Event::Disable { .. }
                if matches!(all.last(), Some(Next::Instruction(..))) =>
            {
                all.push(Next::Off)
            }
            Event::Gap(index) => all.push(Next::Gap(batch.gaps[index as usize].clone().into())),
            _ => {}
        }
    }
    all.push(Next::End);
    all
}

fn instructions_in(list: &[Next]) -> usize {
    list.iter().take_while(|next| matches!(next, Next::Instruction(..))).count()
}

impl Comparison {
    fn add(
        &mut self,
        mut ours: &[Next],
        mut libipt: &[Next],
        blocks: &mut BlockCache,
    ) -> Result<(), Difference> {
        let mut last = None;
        loop {
            match (&ours[0], &libipt[0]) {
                (&Next::Instruction(address, view), &Next::Instruction(same, _))
                    if address == same =>
                {
                    (last, self.agreed) = (Some((address, view)), self.agreed + 1);
                }
                (Next::End, Next::End) => return Ok(()),
                (Next::Off, Next::Off) => {}
                _ => {
                    // Each may go some instructions further than the other before it stops.
                    let (more, their_more) = (instructions_in(ours), instructions_in(libipt));
                    let is_prefix = more == 0 || their_more == 0;
                    match (&ours[more], &libipt[their_more]) {
                        (Next::Off, Next::Off)
                            if their_more == 0 && is_page_switch(last, blocks) =>
                        {
                            self.after_page_switch += more as u64;
                        }
                        (Next::Gap(gap), Next::Gap(theirs))
                            if is_prefix && [gap.cause, theirs.cause] == [Cause::Overflow; 2] =>
                        {
                            self.near_gaps += more as u64;
                        }
                        (Next::Gap(_), Next::Gap(_)) if is_prefix => {
                            let rest = ours.iter().filter(|n| matches!(n, Next::Instruction(..)));
                            self.near_gaps += rest.count() as u64;
                            return Ok(());
                        }
                        _ => {
                            let (ours, libipt) = (ours[0].clone(), libipt[0].clone());
                            let after = last.map(|(address, _)| address);
                            return Err(Difference { cpu: None, offset: 0, after, ours, libipt });
                        }
                    }
                    (ours, libipt) = (&ours[more..], &libipt[their_more..]);
                }
            }
            (ours, libipt) = (&ours[1..], &libipt[1..]);
        }
    }
}

/// libipt takes any write to CR3 for the instruction that turned tracing off, if it is about to be.
fn is_page_switch(instruction: Option<(u64, View)>, blocks: &mut BlockCache) -> bool {
    let Some((address, view)) = instruction else { return false };
    blocks.set_view(view);
    blocks.at(address).is_some_and(|b| b.instructions == 1 && b.branch == Branch::PageSwitch)
}
