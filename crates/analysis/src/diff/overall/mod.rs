//! Two recordings, compared over all their calls.
//!
//! `sample` picks the windows to decode, `code` finds the edited functions, and `profiler` splits each
//! call's cost into what counts and what is incidental. `matching` puts like calls together, `judge`
//! asks `statistics` what surely grew, and `blame` finds the line.

mod blame;
mod code;
mod findings;
mod judge;
mod matching;
mod profile;
mod profiler;
mod register;
mod sample;
mod statistics;

pub use findings::{Culprit, Findings, ItemChange, ItemFindings};
pub use judge::{Cause, Doubt, Growth};
pub(super) use sample::Observed;

use super::gate::Gate;
use super::scope::Scope;
use crate::threads::of_both;
use crate::{Recording, Sources};
use anyhow::Result;
use blame::Locator;
use code::{Code, Survey};
use findings::Examiner;
use matching::{Matching, Side};
use ptslice_decoder::Shape;
use register::Register;
use sample::{Likeness, Sample};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};

pub(super) struct Inputs<'a> {
    pub recordings: [&'a Recording; 2],
    pub shapes: [&'a BTreeMap<u64, Shape>; 2],
    /// For each name, the complete calls of each recording. No list is empty.
    pub calls: Vec<[&'a [Observed]; 2]>,
    pub scope: Scope,
    pub gate: &'a Gate,
}

pub(super) struct Overall {
    /// In the order of [`Inputs::calls`].
    pub findings: Vec<Findings>,
    pub warnings: BTreeSet<String>,
}

/// `sources` are the second recording's.
pub(super) fn compare(inputs: &Inputs<'_>, sources: &mut Sources<'_>) -> Result<Overall> {
    let &Inputs { recordings, shapes, scope, gate, .. } = inputs;
    let gates_data = gate.items.iter().any(|item| item.needs_values());
    let likeness = if gates_data { Likeness::Never } else { Likeness::SamePath };
    let samples: Vec<_> =
        inputs.calls.iter().map(|sides| sides.map(|all| Sample::of(all, likeness))).collect();
    let of_side = |side: usize| samples.iter().map(move |sides| &sides[side]);

    let survey = |side: usize| {
        let ids: Vec<_> = of_side(side).flat_map(Sample::one_of_each_shape).collect();
        Survey::of(recordings[side], &ids, scope)
    };
    let register = Mutex::new(Register::new(Code::compare(&of_both(recordings, survey)?)));
    let profiles_of = |side: usize| {
        let wanted = of_side(side).flat_map(Sample::wanted).collect();
        profiler::profiles(recordings[side], wanted, &register, scope)
    };
    let profiles = of_both(recordings, profiles_of)?;
    let register = register.into_inner().unwrap_or_else(PoisonError::into_inner);

    let locator = Locator::new(recordings, sources, scope);
    let mut examiner = Examiner { register: &register, locator, gate };
    let examine = |(samples, &calls): (&[Sample; 2], _)| {
        let side =
            |i: usize| Side { sample: &samples[i], profiles: &profiles[i], shapes: shapes[i] };
        examiner.examine(&Matching::new([side(0), side(1)]), calls)
    };
    let findings = samples.iter().zip(&inputs.calls).map(examine).collect::<Result<_>>()?;
    Ok(Overall { findings, warnings: register.doubts })
}
