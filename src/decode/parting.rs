//! Where one path first leaves another.

use crate::input::Input;
use anyhow::Result;
use ptslice_decoder::{Branch, Class, Function, Step, Verdict, Visitor, Window};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// A branch that a call took in its own work.
#[derive(PartialEq)]
struct Decision {
    symbol: Arc<Function>,
    offset: u64,
    taken: bool,
}

/// The own branches of a few windows.
pub struct Decisions {
    wanted: Vec<u64>,
    found: FxHashMap<u64, Vec<Decision>>,
}

impl Decisions {
    pub fn of(input: &Input, mut wanted: Vec<u64>) -> Result<Self> {
        wanted.sort_unstable();
        wanted.dedup();
        let mut decisions = Self { wanted: wanted.clone(), found: FxHashMap::default() };
        if !wanted.is_empty() {
            input.decode_only(&wanted, &mut decisions)?;
        }
        Ok(decisions)
    }

    /// The branch at which two windows first go different ways, as `function+0x12`.
    pub fn parting(&self, one: u64, other: u64) -> Option<String> {
        let (one, other) = (self.found.get(&one)?, self.found.get(&other)?);
        let shared = one.iter().zip(other).take_while(|(a, b)| a == b).count();
        let is_same_branch =
            |(a, b): &(&Decision, &Decision)| a.symbol == b.symbol && a.offset == b.offset;
        let conditional = one.get(shared).zip(other.get(shared)).filter(is_same_branch);
        // Otherwise the branch before had different targets.
        let branch = conditional.map(|pair| pair.0).or(one[..shared].last())?;
        Some(format!("{}+{:#x}", branch.symbol.name, branch.offset))
    }
}

impl Visitor for Decisions {
    fn wants_steps(&mut self, id: u64) -> bool {
        self.wanted.contains(&id)
    }

    fn window(&mut self, window: Window, steps: Option<Vec<Step>>) -> Verdict {
        let decision = |step| match step {
            Step::Block(b) if b.class == Class::Own && !b.is_thunk && b.branch != Branch::None => {
                Some(Decision {
                    offset: b.last.wrapping_sub(b.symbol_start),
                    symbol: b.symbol,
                    taken: b.taken,
                })
            }
            _ => None,
        };
        if let Some(steps) = steps {
            self.found.insert(window.id, steps.into_iter().filter_map(decision).collect());
        }
        if self.found.len() == self.wanted.len() { Verdict::Stop } else { Verdict::Skip }
    }
}
