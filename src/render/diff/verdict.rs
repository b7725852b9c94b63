//! The last lines of a comparison: what it comes to, and what it covers.

use crate::render::terminal::{BAD, CAUTION, DIM, GOOD};
use ptslice_analysis::diff::recordings::Comparison;
use ptslice_analysis::diff::{Gate, Outcome, Scope};
use ptslice_text::{counted, grouped, printable};
use std::collections::BTreeMap;
use std::io::{self, Write};

pub fn write(comparison: &Comparison<'_>, out: &mut dyn Write) -> io::Result<()> {
    let style = if comparison.outcome() == Outcome::Pass { GOOD } else { BAD }.bold();
    let classes: Vec<_> = comparison.scope.classes().iter().map(|class| class.name()).collect();
    writeln!(
        out,
        "\n{style}{}{style:#}  {DIM}({} instructions; other classes left out){DIM:#}",
        printable(&verdict(comparison)),
        classes.join("+")
    )?;
    let in_doubt = in_doubt(comparison);
    if !in_doubt.is_empty() {
        writeln!(out, "{CAUTION}can't be sure of {}{CAUTION:#}", printable(&in_doubt.join(", ")))?;
    }
    write_left_out(comparison.scope, out)
}

pub fn write_left_out(scope: Scope, out: &mut dyn Write) -> io::Result<()> {
    const LEFT_OUT: &str =
        "Entry code, mitigations, seccomp and audit are left out; `record --entry` covers them.";
    if scope == Scope::Own { writeln!(out, "{DIM}{LEFT_OUT}{DIM:#}") } else { Ok(()) }
}

/// The calls that passed the gate only for want of evidence.
pub fn in_doubt<'a>(comparison: &'a Comparison<'_>) -> Vec<&'a str> {
    let rows = comparison.rows.iter();
    let in_doubt = rows.filter(|row| row.findings.as_ref().is_some_and(|all| all.doubt.is_some()));
    in_doubt.map(|row| &*row.name).collect()
}

fn verdict(comparison: &Comparison<'_>) -> String {
    let Comparison { rows, gate, .. } = comparison;
    match (gate.is_set(), comparison.outcome()) {
        (false, Outcome::Pass) => "no change".into(),
        (false, _) => {
            let changed = rows.iter().filter(|row| row.is_different()).count() as u64;
            format!("{} of {} changed", grouped(changed), counted(rows.len() as u64, "call"))
        }
        (true, Outcome::Pass) => format!("no call grew {}", bounds(gate).join(" or ")),
        (true, Outcome::CantCompare) => {
            "can't compare: the second recording lacks a call of the first".into()
        }
        (true, Outcome::Fail) => failures(comparison).join("; "),
    }
}

fn bounds(gate: &Gate) -> Vec<String> {
    let percent = gate.percent.map(|bound| format!("by more than {bound}%"));
    percent.into_iter().chain(gate.items.iter().map(|item| format!("in {}", item.key()))).collect()
}

/// Such as `grew by more than 2%: read, write` and `grew in atomics: read`.
fn failures(Comparison { rows, gate, .. }: &Comparison<'_>) -> Vec<String> {
    let mut names_by_bound = BTreeMap::<String, Vec<&str>>::new();
    for row in rows {
        let Some(findings) = &row.findings else { continue };
        let items = findings.items.iter().filter(|item| item.is_over).map(|item| item.item);
        let percent = if findings.is_over { gate.percent } else { None };
        for bound in bounds(&Gate { percent, items: items.collect() }) {
            names_by_bound.entry(bound).or_default().push(&row.name);
        }
    }
    let each = names_by_bound.iter();
    each.map(|(bound, names)| format!("grew {bound}: {}", names.join(", "))).collect()
}
