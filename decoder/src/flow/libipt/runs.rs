//! Folds libipt's addresses into runs. A run is cut wherever walking it again would give another
//! address than libipt's, so our reading of the code can't change them.

use crate::flow::event::{Batch, Event};
use crate::flow::run::Run;
use crate::flow::tnt_path::TntPathCache;
use crate::model::{Branch, Cause, Gap};

const MAX_WAITING: usize = 2048;

pub(super) struct RunBuilder<'a> {
    paths: &'a mut TntPathCache,
    batch: Batch,
    addresses: Vec<u64>,
    /// What came after `addresses`. It waits until the last branch's target is known.
    events: Vec<Event>,
    /// For the gaps.
    pub offset: u64,
    cpu: Option<u32>,
}

impl<'a> RunBuilder<'a> {
    pub fn new(paths: &'a mut TntPathCache, batch: Batch, cpu: Option<u32>) -> Self {
        Self { paths, batch, addresses: Vec::new(), events: Vec::new(), offset: 0, cpu }
    }

    pub fn add_instruction(&mut self, address: u64) {
        if !self.events.is_empty() || self.addresses.len() == MAX_WAITING {
            self.arrive(address);
        }
        self.addresses.push(address);
    }

    pub fn add_event(&mut self, event: Event) {
        self.events.push(event);
        match event {
            Event::Interrupt { from: at }
            | Event::AsyncDisable { at }
            | Event::Disable { to: at } => {
                self.arrive(at);
            }
            _ => {}
        }
    }

    pub fn add_gap(&mut self, gap: Gap) {
        self.arrive(0);
        self.write_gap(gap);
    }

    pub fn finish(mut self) -> Batch {
        self.arrive(0);
        self.batch
    }

    /// Writes all that waits, now that the flow is known to have come to `next`.
    pub fn arrive(&mut self, next: u64) {
        let mut addresses = std::mem::take(&mut self.addresses);
        let mut rest = &addresses[..];
        while let [first, ..] = *rest {
            let run = self.longest_run(rest, next);
            if run.instructions == 0 {
                self.write_gap(Gap { address: Some(first), ..Gap::new(Cause::NoCode, 0) });
                self.batch.events.extend(rest.get(1).map(|&address| Event::Sync { address }));
            } else {
                self.batch.instructions += u64::from(run.instructions);
                self.batch.events.push(run.into());
            }
            rest = &rest[usize::from(run.instructions.max(1))..];
        }
        addresses.clear();
        self.addresses = addresses;
        for event in self.events.drain(..) {
            if let Event::View(view) = event {
                self.paths.set_view(view);
            }
            self.batch.events.push(event);
        }
    }

    fn longest_run(&mut self, mut rest: &[u64], next: u64) -> Run {
        let (blocks, mut run) = (&mut self.paths.blocks, Run::empty(rest[0]));
        let mut room = Run::MAX_DECISIONS;
        while room > 0
            && run.instructions < Run::LONG
            && let Some(block) = rest.first().and_then(|&at| blocks.at(at))
        {
            let same = blocks.addresses(&block).zip(rest).take_while(|(a, b)| a == *b).count();
            run.instructions += same as u16;
            rest = &rest[same..];
            if same < block.instructions.into() {
                break;
            }
            let went = rest.first().copied().unwrap_or(next);
            let expected = match block.branch {
                Branch::None | Branch::PageSwitch => block.end(),
                Branch::Jump | Branch::Call => block.target,
                Branch::Conditional => {
                    room -= 1;
                    run.decisions |= u32::from(went != block.end()) << room;
                    if went == block.end() { went } else { block.target }
                }
                _ => break,
            };
            if went != expected {
                break;
            }
        }
        run
    }

    fn write_gap(&mut self, gap: Gap) {
        self.batch.events.push(Event::Gap(self.batch.gaps.len() as u32));
        self.batch.gaps.push(Gap { cpu: self.cpu, offset: self.offset, ..gap });
    }
}
