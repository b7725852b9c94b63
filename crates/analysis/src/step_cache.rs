//! Keeps what an analysis works out for a step, for the later windows that have it too.

use ptslice_decoder::{FoldedSteps, Step};

pub(crate) struct StepCache<Fact> {
    pool: u64,
    /// By a step's index in that pool.
    facts: Vec<Option<Fact>>,
}

/// Those of one window.
pub(crate) struct StepFacts<'a, Fact> {
    facts: &'a [Option<Fact>],
    pooled: &'a [u32],
}

impl<Fact> Default for StepCache<Fact> {
    fn default() -> Self {
        Self { pool: 0, facts: Vec::new() }
    }
}

impl<Fact> StepCache<Fact> {
    pub fn of<'a>(
        &'a mut self,
        steps: &'a FoldedSteps,
        mut work_out: impl FnMut(&Step) -> Fact,
    ) -> StepFacts<'a, Fact> {
        let (pool, pooled) = steps.pooled();
        if std::mem::replace(&mut self.pool, pool) != pool {
            self.facts.clear();
        }
        for (step, &index) in steps.distinct().iter().zip(pooled) {
            if self.facts.len() <= index as usize {
                self.facts.resize_with(index as usize + 1, || None);
            }
            self.facts[index as usize].get_or_insert_with(|| work_out(step));
        }
        StepFacts { facts: &self.facts, pooled }
    }
}

impl<'a, Fact> StepFacts<'a, Fact> {
    /// By an index into the window's distinct steps.
    #[inline]
    pub fn get(&self, step: u32) -> &'a Fact {
        let fact = &self.facts[self.pooled[step as usize] as usize];
        fact.as_ref().expect("each of the window's steps was worked out")
    }
}
