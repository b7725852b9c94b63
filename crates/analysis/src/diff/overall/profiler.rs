//! Makes the profile of each sampled call, from its steps and its ledger.

use super::code::{FamilyId, Traits};
use super::profile::{ByPart, Exchange, Part, Profile, is_footprint};
use super::register::{Excerpt, Register};
use crate::Recording;
use crate::cost::{Accountant, Ledger, step_ids};
use crate::diff::functions::is_placed_by_address;
use crate::diff::scope::Scope;
use crate::parts::{self, Wanted};
use crate::step_cache::StepCache;
use anyhow::Result;
use ptslice_decoder::{Class, Classes, FoldedSteps, Step, Window};
use ptslice_kernel::nature::Nature;
use rustc_hash::FxHashMap;
use std::sync::Mutex;

/// By window.
pub(super) fn profiles(
    recording: &Recording,
    wanted: Vec<Wanted>,
    register: &Mutex<Register>,
    scope: Scope,
) -> Result<FxHashMap<u64, Profile>> {
    let accountant = Accountant::new(recording).maker();
    // The other recording has the other half.
    let threads = recording.options.threads.div_ceil(2);
    let parts = parts::map(recording, wanted, threads, |part| {
        let (mut accountant, mut profiles) = (accountant(), Vec::new());
        let mut profiler = Profiler::new(register, scope, recording.options.included);
        part.replay(|window, steps| {
            let mut sums = profiler.count_instructions(&window, &steps);
            sums.add_ledger(&accountant.ledger(&window, &steps), &mut profiler.known);
            profiles.push((window.id, sums.profile));
            Ok(())
        })?;
        Ok(profiles)
    })?;
    Ok(parts.into_iter().flatten().collect())
}

struct Profiler<'a> {
    known: Excerpt<'a>,
    steps: StepCache<Prepared>,
    both_place_thunks: bool,
    scope: Scope,
    /// Those that the ledger covers.
    included: Classes,
}

/// What a step is to a profile.
enum Prepared {
    Enter(Callee),
    Block { instructions: u8, is_included: bool },
    Leave,
    Other,
}

#[derive(Clone, Copy)]
struct Callee {
    family: FamilyId,
    traits: Traits,
    class: Class,
}

struct Running {
    callee: Callee,
    part: Part,
    instructions: u64,
    /// Whether an instruction of the included classes has run in or under it.
    has_included: bool,
}

#[derive(Default)]
struct Sums {
    profile: Profile,
    /// How often each function that the ledger covers ran in each part.
    runs: FxHashMap<FamilyId, ByPart>,
}

impl<'a> Profiler<'a> {
    fn new(register: &'a Mutex<Register>, scope: Scope, included: Classes) -> Self {
        let known = Excerpt::new(register);
        let both_place_thunks = known.register().code.both_place_thunks;
        Self { known, steps: StepCache::default(), both_place_thunks, scope, included }
    }

    fn count_instructions(&mut self, window: &Window, steps: &FoldedSteps) -> Sums {
        let Self { both_place_thunks, scope, included, .. } = *self;
        let prepared = self.steps.of(steps, |step| match step {
            Step::Enter { function, class, .. } => {
                let (family, traits) = self.known.family_of(function);
                Prepared::Enter(Callee { family, traits, class: *class })
            }
            Step::Block(block) => {
                let is_left_out = both_place_thunks && is_placed_by_address(block);
                let instructions = if is_left_out { 0 } else { block.instructions };
                Prepared::Block { instructions, is_included: included.contains(block.class) }
            }
            Step::Leave => Prepared::Leave,
            _ => Prepared::Other,
        });
        let (mut sums, mut stack) = (Sums::default(), Vec::<Running>::new());
        for step in step_ids(steps) {
            match (prepared.get(step), stack.last_mut()) {
                (&Prepared::Enter(callee), caller) => {
                    let outer = caller.map_or(Part::Outside, |caller| caller.part);
                    let is_compared = scope.has(callee.class);
                    let part =
                        if is_compared { outer.of_callee(callee.traits) } else { Part::Outside };
                    stack.push(Running { callee, part, instructions: 0, has_included: false });
                }
                (&Prepared::Block { instructions, is_included }, Some(running)) => {
                    running.instructions += u64::from(instructions);
                    running.has_included |= is_included;
                }
                (Prepared::Leave, _) => {
                    let Some(left) = stack.pop().filter(|left| left.has_included) else { continue };
                    stack.last_mut().into_iter().for_each(|caller| caller.has_included = true);
                    sums.add_run(&left, included, &window.name);
                }
                _ => {}
            }
        }
        sums
    }
}

impl Sums {
    fn add_run(&mut self, run: &Running, included: Classes, call: &str) {
        let (Callee { family, traits, class }, profile) = (run.callee, &mut self.profile);
        if included.contains(class) {
            self.runs.entry(family).or_default()[run.part] += 1.0;
        }
        if run.part == Part::Outside {
            return;
        }
        let instructions = run.instructions as f64;
        profile.instructions[run.part] += instructions;
        let not_incidental = if run.part == Part::Incidental { 0.0 } else { instructions };
        *profile.functions.entry(family).or_default() += not_incidental;
        if traits.nature == Nature::Exchange {
            profile.exchange = Some(Exchange::of(call));
        }
    }

    /// The ledger goes by function. Where one ran in several parts, they share its items as its runs.
    fn add_ledger(&mut self, ledger: &Ledger, known: &mut Excerpt<'_>) {
        let profile = &mut self.profile;
        profile.totals = ledger.totals;
        known.register().doubts.extend(ledger.doubts().map(String::from));
        for (charge, amount) in ledger.entries() {
            let Some(runs) = self.runs.get(&known.family_of(&charge.function).0) else { continue };
            let mut shares = *runs;
            // One run is enough to touch a line or a page.
            if is_footprint(charge.item) && runs.sum(Part::COUNTED) > 0.0 {
                shares = ByPart::default();
                shares[if runs[Part::Patched] > 0.0 { Part::Patched } else { Part::Steady }] = 1.0;
            }
            let each = amount.count as f64 / shares.sum(&Part::ALL);
            profile.items[charge.item as usize].add(&shares, each);
            let counted = each * shares.sum(Part::COUNTED);
            *profile.accounts.entry(known.account_of(charge)).or_default() += counted;
        }
    }
}
