//! One call as a tree, or step by step.

mod flow;
mod phrases;
mod tree;

use super::head;
use crate::render::terminal::DIM;
use anyhow::Result;
use ptslice_analysis::Sources;
use ptslice_analysis::show::Scope;
use ptslice_analysis::show::flow::Detail;
use ptslice_analysis::show::tree::Folding;
use ptslice_text::{counted, printable};
use std::io::Write;

#[derive(Clone, Copy)]
pub enum Form {
    Tree(Folding),
    Flow(Detail),
}

/// Adds to `warnings` what the reader must be told afterwards.
pub fn write(
    scopes: &[Scope<'_>],
    form: Form,
    sources: &mut Sources<'_>,
    warnings: &mut Vec<String>,
    out: &mut dyn Write,
) -> Result<()> {
    for (index, scope) in scopes.iter().enumerate() {
        if index > 0 {
            writeln!(out)?;
        }
        let (recording, call) = (scope.recording, scope.call);
        head::write_call(recording, &call.window, out)?;
        head::write_details(recording, &call.window, out)?;
        head::write_emulated(&[recording], out)?;
        writeln!(out)?;
        match form {
            Form::Tree(folding) => tree::write(scope, folding, out)?,
            Form::Flow(detail) => flow::write(scope, detail, sources, warnings, out)?,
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
