//! One call as a tree, or step by step.

pub(super) mod flow;
mod outline;
mod phrases;
pub(super) mod tree;
mod values;

use super::head;
use crate::render::terminal::{CAUTION, DIM, HEADING};
use crate::render::wording;
use anyhow::Result;
use ptslice_analysis::show::Scope;
use ptslice_analysis::show::flow::Detail;
use ptslice_analysis::show::outline::{Outline, Size};
use ptslice_analysis::show::tree::{Folding, Tree};
use ptslice_analysis::show::values::ScopeValues;
use ptslice_analysis::summary::Summary;
use ptslice_analysis::{Recording, Sources};
use ptslice_text::{counted, printable};
use std::io::Write;

#[derive(Clone, Copy)]
pub enum Form {
    Tree(Folding, Size),
    Flow(Detail),
}

/// One call, with its values if they were asked for.
pub struct Shown<'a> {
    pub scope: Scope<'a>,
    pub values: Option<ScopeValues<'a>>,
}

/// Adds to `warnings` what the reader must be told afterwards.
pub fn write(
    all: &mut [Shown<'_>],
    form: Form,
    sources: &mut Sources<'_>,
    warnings: &mut Vec<String>,
    out: &mut dyn Write,
) -> Result<()> {
    for (index, Shown { scope, values }) in all.iter_mut().enumerate() {
        if index > 0 {
            writeln!(out)?;
        }
        let (recording, call) = (scope.recording, scope.call);
        head::write_call(recording, &call.window, out)?;
        head::write_details(recording, &call.window, out)?;
        head::write_emulated(&[recording], out)?;
        writeln!(out)?;
        match form {
            Form::Tree(folding, size) => {
                let tree = Tree::new(scope, folding);
                match Outline::instead_of(&tree, scope, size) {
                    Some(outline) => outline::write(&outline, out)?,
                    None => tree::write(scope, &tree, values.as_ref(), out)?,
                }
            }
            Form::Flow(detail) => {
                flow::write(scope, detail, values.as_mut(), sources, warnings, out)?
            }
        }
        writeln!(out, "\n{DIM}{}{DIM:#}", head::coverage(call))?;
        if let Some(name) = scope.function {
            let within = counted(scope.tops.iter().map(|top| top.inclusive).sum(), "instruction");
            let runs = counted(scope.tops.len() as u64, "run");
            writeln!(out, "{DIM}shown: {within} in {runs} of {}{DIM:#}", printable(name))?;
        }
    }
    Ok(())
}

/// One tree for all the windows that are counted.
pub fn write_merged(
    recording: &Recording,
    summary: &Summary,
    outline: &Outline<'_>,
    out: &mut dyn Write,
) -> Result<()> {
    for call in summary.calls() {
        let merged = call.own.len() as u64;
        write!(out, "{HEADING}{}{HEADING:#}: {}", printable(&call.name), counted(merged, "call"))?;
        if merged < call.calls {
            let left_out = counted(call.calls - merged, "incomplete call");
            write!(out, "; {CAUTION}left out: {left_out}{CAUTION:#}")?;
        }
        writeln!(out)?;
    }
    head::write_emulated(&[recording], out)?;
    writeln!(out)?;
    outline::write(outline, out)?;
    let (total, classes) = (counted(outline.total, "instruction"), recording.options.included);
    Ok(writeln!(out, "{DIM}{total} ({}), summed over the calls{DIM:#}", wording::classes(classes))?)
}
