//! One window that can be debugged, before it is replayed.

use super::read_only::ReadOnlyData;
use crate::select::Selection;
use crate::values::{Event, Values};
use crate::{Recording, Sources, fetch};
use anyhow::{Context, Result, anyhow, ensure};
use ptslice_decoder::{FoldedSteps, Object, Window};
use ptslice_text::grouped;
use std::rc::Rc;

/// A history takes about 40 bytes for each.
const MAX_INSTRUCTIONS: u64 = 20_000_000;
pub(super) const NARROW_IT: &str = "record a part of the call, with --start and --stop";

pub struct Debuggee<'t> {
    pub(super) recording: &'t Recording,
    pub(super) window: Window,
    pub(super) steps: Rc<FoldedSteps>,
    pub(super) values: Values<'t>,
    /// Where `_text` was.
    pub(super) kernel_text: Option<u64>,
    pub(super) read_only: Option<ReadOnlyData>,
    pub(super) warnings: Vec<String>,
}

impl<'t> Debuggee<'t> {
    /// It fails if the window has no values at all, or is too long.
    pub fn open(selection: &Selection<'t>, id: u64, sources: &mut Sources<'_>) -> Result<Self> {
        let recording = selection.recording;
        let values = Values::of(&recording.trace)?.with_context(|| {
            let path = recording.path.display();
            format!("{path} has no values; record with `ptslice record --vm --values`")
        })?;
        let (mut found, report) =
            fetch::each(selection, &[id], |window, steps| Ok((window, Rc::new(steps))))?;
        let (window, steps) = found.swap_remove(0);
        ensure!(
            window.instructions.total <= MAX_INSTRUCTIONS,
            "window {id} has {} instructions, and at most {} can be served; {NARROW_IT}",
            grouped(window.instructions.total),
            grouped(MAX_INSTRUCTIONS)
        );
        replay_first_instruction(&values, &window, &steps)
            .with_context(|| format!("window {id} has no values"))?;

        let kernel_text = match recording.trace.locate_kernel().map(|kernel| kernel.object) {
            Some(Object::Kernel { text, .. }) => Some(text),
            _ => None,
        };
        let read_only = sources.kernel_files()?.zip(kernel_text).map(|(files, text)| {
            let refusal = || format!("{} is refused", files.vmlinux.display());
            ReadOnlyData::of(&files.vmlinux, text).with_context(refusal)
        });
        let read_only = read_only.transpose()?;

        let mut warnings: Vec<_> =
            recording.warnings(&report).chain(sources.warnings()).cloned().collect();
        let problems = window.problems.iter().map(|problem| &problem.message);
        warnings.extend(problems.map(|problem| format!("window {id} is incomplete: {problem}")));
        Ok(Self { recording, window, steps, values, kernel_text, read_only, warnings })
    }
}

fn replay_first_instruction(
    values: &Values<'_>,
    window: &Window,
    steps: &FoldedSteps,
) -> Result<()> {
    let mut replay = values.replay(window, steps);
    while let Some(event) = replay.advance()? {
        if !matches!(event, Event::Step(_)) {
            return Ok(());
        }
    }
    Err(anyhow!("none of its instructions was traced"))
}
