//! What the ledger knows of a step before it knows where the step stands.

use super::instructions::{BlockEffects, EffectCache};
use super::services::Service;
use crate::step_cache::{StepCache, StepFacts};
use ptslice_decoder::{Class, Entry, FoldedSteps, Step, Trace};

pub enum Prepared {
    Block(BlockEffects),
    Enter { entry: Entry, class: Class, service: Option<Service> },
    Leave,
    Other,
}

/// Prepares each step once.
pub struct Preparer<'t> {
    steps: StepCache<Prepared>,
    effects: EffectCache<'t>,
}

impl<'t> Preparer<'t> {
    pub fn new(trace: &'t Trace) -> Self {
        Self { steps: StepCache::default(), effects: EffectCache::new(trace) }
    }

    pub fn prepare<'a>(&'a mut self, steps: &'a FoldedSteps) -> StepFacts<'a, Prepared> {
        self.steps.of(steps, |step| match step {
            Step::Block(block) => Prepared::Block(self.effects.of(block)),
            Step::Enter { function, entry, class, .. } => {
                Prepared::Enter { entry: *entry, class: *class, service: Service::of(function) }
            }
            Step::Leave => Prepared::Leave,
            _ => Prepared::Other,
        })
    }
}
