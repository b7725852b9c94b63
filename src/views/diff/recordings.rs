//! Two recordings, compared by each call's usual path.

use super::functions::{self, Change, Edit, family, is_placed_by_address};
use super::usual::{self, Paths, Usual};
use super::{Args, Outcome, change};
use crate::decode::json;
use crate::input::Input;
use crate::table::{Table, styled};
use crate::terminal::{self, BAD, CAUTION, DIM, GOOD, HEADING, NAME, grouped, printable};
use crate::views::call::Call;
use crate::views::{head, pick};
use crate::wording::{self, counted};
use anyhow::{Result, ensure};
use ptslice_decoder::{Block, Class, Entry};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

struct Recording {
    input: Input,
    names: BTreeMap<Arc<str>, Paths>,
    /// One call on each name's usual path.
    examples: BTreeMap<Arc<str>, Call>,
    warnings: Vec<String>,
}

impl Recording {
    fn open(args: &Args, path: Option<&Path>, side: usize) -> Result<Self> {
        let input = args.input.open(path)?;
        let mut select = args.select.clone();
        if select.picks.len() == 2 {
            select.picks.remove(1 - side);
        }
        let selection = select.resolve(&input)?;
        let (names, report) = usual::by_name(&input, |window| selection.matches(window))?;
        selection.check_ids(&report)?;
        let ids: Vec<_> = names.values().filter_map(|paths| Some(paths.usual()?.example)).collect();
        if ids.is_empty() {
            let error = pick::nothing_selected(&report, "complete call");
            return Err(error.context(input.path.display().to_string()));
        }
        let (calls, _) = pick::fetch(&input, &selection, &ids, Default::default())?;
        let examples = calls.into_iter().map(|call| (call.window.name.clone(), call)).collect();
        let named = |warning| format!("{}: {warning}", input.path.display());
        let warnings = input.warnings(&report).map(named).collect();
        Ok(Self { input, names, examples, warnings })
    }
}

/// One call's name in both recordings.
struct Row<'a> {
    name: &'a str,
    paths: [Option<&'a Paths>; 2],
    compared: Option<Compared<'a>>,
}

struct Compared<'a> {
    calls: [&'a Call; 2],
    /// Without the thunks that depend on addresses, if both kernels use such.
    steady: [u64; 2],
    changes: Vec<Change>,
    edits: Vec<Edit>,
    decide_alike: bool,
}

impl<'a> Compared<'a> {
    fn new(calls: [&'a Call; 2]) -> Self {
        let both_place_thunks =
            calls.iter().all(|call| call.blocks.iter().any(|ran| is_placed_by_address(&ran.block)));
        let counts = |block: &Block| {
            block.class == Class::Own && !(both_place_thunks && is_placed_by_address(block))
        };
        let is_own = |call: &Call, node: usize| {
            call.nodes[node].class == Class::Own && call.nodes[node].entry != Entry::Interrupt
        };
        let bodies = calls.map(|call| {
            call.covered(&call.roots).into_iter().filter(|&node| is_own(call, node)).collect()
        });
        Self {
            calls,
            steady: calls.map(|call| {
                call.blocks
                    .iter()
                    .filter(|ran| counts(&ran.block))
                    .map(|ran| u64::from(ran.block.instructions))
                    .sum()
            }),
            changes: functions::changes(calls, counts),
            edits: functions::edits(calls, bodies, &is_own),
            decide_alike: functions::decide_alike(calls, counts),
        }
    }

    fn own(&self) -> [u64; 2] {
        self.calls.map(|call| call.window.instructions.of(Class::Own).unwrap_or(0))
    }

    fn is_different(&self) -> bool {
        !self.changes.is_empty() || !self.edits.is_empty() || !self.decide_alike
    }

    /// The own counts, as they would be if no thunk had come or gone.
    fn judged(&self) -> [u64; 2] {
        let before = self.own()[0];
        [before, before - self.steady[0] + self.steady[1]]
    }

    fn describe(&self, edit: &Edit) -> (String, Option<String>, u64) {
        let (call, node) = (self.calls[edit.side], &self.calls[edit.side].nodes[edit.node]);
        let blocks =
            call.blocks[node.blocks.clone()].iter().filter(|ran| ran.block.class == Class::Own);
        let own = blocks.map(|ran| u64::from(ran.block.instructions)).sum();
        (family(call, edit.node), node.parent.map(|parent| family(call, parent)), own)
    }
}

impl Row<'_> {
    fn usual(&self) -> [Option<Usual>; 2] {
        self.paths.map(|paths| paths?.usual())
    }

    fn is_different(&self) -> bool {
        let is_in_one = self.usual()[0].is_some() != self.usual()[1].is_some();
        self.compared.as_ref().map_or(is_in_one, Compared::is_different)
    }

    /// A gate guards what the first recording has.
    fn outcome(&self, args: &Args) -> Outcome {
        match self.usual() {
            [None, _] if args.fail_over.is_some() => Outcome::Pass,
            _ => args.judge(self.is_different(), self.compared.as_ref().map(Compared::judged)),
        }
    }
}

pub fn compare(args: &Args) -> Result<Outcome> {
    let sides = [
        Recording::open(args, args.trace.as_deref(), 0)?,
        Recording::open(args, args.second.as_deref(), 1)?,
    ];
    let sides = sides.each_ref();
    let names: BTreeSet<_> = sides.iter().flat_map(|side| side.names.keys()).collect();
    let row = |name: &'_ Arc<str>| {
        let [a, b] = sides.map(|side| side.examples.get(name));
        (sides.map(|side| side.names.get(name)), a.zip(b).map(|(a, b)| Compared::new([a, b])))
    };
    let rows = names.into_iter().map(|name| (name, row(name)));
    let rows: Vec<_> =
        rows.map(|(name, (paths, compared))| Row { name, paths, compared }).collect();
    let [first, second] =
        sides.map(|side| side.examples.keys().map(|name| &**name).collect::<Vec<_>>().join(", "));
    ensure!(
        rows.iter().any(|row| row.compared.is_some()),
        "the recordings have no complete call in common: the first has {first}; the second has {second}"
    );
    let outcome = rows.iter().map(|row| row.outcome(args)).max().unwrap_or(Outcome::Pass);
    args.pager.page(|out| match args.json {
        true => head::write_json(&to_json(args, sides, &rows, outcome), out),
        false => Ok(write(args, sides, &rows, outcome, out)?),
    })?;
    sides.iter().flat_map(|side| &side.warnings).for_each(terminal::warn);
    let [a, b] = sides.map(|side| side.input.trace.origin().cpu);
    if a != b {
        terminal::warn(
            "the recordings are from different CPUs, for which the kernel picks different code",
        );
    }
    Ok(outcome)
}

fn write(
    args: &Args,
    sides: [&Recording; 2],
    rows: &[Row<'_>],
    outcome: Outcome,
    out: &mut dyn Write,
) -> io::Result<()> {
    for (label, Recording { input, .. }) in ["before", "after "].into_iter().zip(sides) {
        let machine = wording::machine(&input.trace.origin()).map(|machine| format!(": {machine}"));
        let (path, machine) = (input.path.display().to_string(), machine.unwrap_or_default());
        writeln!(
            out,
            "{DIM}{label}{DIM:#}  {HEADING}{}{HEADING:#}{}",
            printable(&path),
            printable(&machine)
        )?;
    }
    head::write_emulated(&sides.map(|side| &side.input), out)?;
    for row in rows {
        write_row(args, row, out)?;
    }
    let changed = rows.iter().filter(|row| row.is_different()).count() as u64;
    let verdict = match (args.fail_over, outcome) {
        (None, Outcome::Pass) => "no change".into(),
        (None, _) => {
            format!("{} of {} changed", grouped(changed), counted(rows.len() as u64, "call"))
        }
        (Some(bound), Outcome::Pass) => format!("no call grew by more than {bound}%"),
        (Some(_), Outcome::CantCompare) => {
            "can't compare: the second recording lacks a call of the first".into()
        }
        (Some(bound), Outcome::Fail) => {
            let over = rows.iter().filter(|row| row.outcome(args) == Outcome::Fail);
            format!(
                "grew by more than {bound}%: {}",
                over.map(|row| row.name).collect::<Vec<_>>().join(", ")
            )
        }
    };
    let style = if outcome == Outcome::Pass { GOOD } else { BAD }.bold();
    writeln!(
        out,
        "\n{style}{}{style:#}  {DIM}(own instructions on each call's most common path; other classes left out){DIM:#}",
        printable(&verdict)
    )
}

fn write_row(args: &Args, row: &Row<'_>, out: &mut dyn Write) -> io::Result<()> {
    write!(out, "\n{}{}{NAME:#}  ", NAME.bold(), printable(row.name))?;
    let Some(compared) = &row.compared else {
        let [before, after] = row.paths.map(|paths| match paths.map(Paths::usual) {
            Some(Some(usual)) => format!("own {}", grouped(usual.own)),
            Some(None) => "never complete".into(),
            None => "not called".into(),
        });
        return writeln!(out, "{CAUTION}not compared{CAUTION:#}: {before} before, {after} after");
    };
    let same = if compared.is_different() { "" } else { ", unchanged" };
    writeln!(out, "own {}{same}", change(compared.own()))?;
    let shares = row.paths.into_iter().flatten().filter_map(|paths| Some((paths, paths.usual()?)));
    let share = |(paths, usual): (&Paths, Usual)| {
        let incomplete = Some(paths.incomplete).filter(|&count| count > 0);
        let incomplete = incomplete.map(|count| format!(", {} incomplete", grouped(count)));
        format!(
            "{} of {} (-w {}{})",
            grouped(usual.count),
            counted(paths.calls, "call"),
            usual.example,
            incomplete.unwrap_or_default()
        )
    };
    writeln!(
        out,
        "  {DIM}on this path: {} after{DIM:#}",
        shares.clone().map(share).collect::<Vec<_>>().join(" before, ")
    )?;
    if compared.is_different() && { shares }.any(|(paths, usual)| usual.count * 2 <= paths.calls) {
        writeln!(out, "  {CAUTION}no path has a majority, so the change may be chance{CAUTION:#}")?;
    }
    if compared.calls[0].window.errno() != compared.calls[1].window.errno() {
        let [before, after] = compared.calls.map(|call| wording::result(&call.window));
        writeln!(out, "  {CAUTION}the result went from {before} to {after}{CAUTION:#}")?;
    }
    if compared.judged() != compared.own() {
        let thunks = super::signed([compared.judged()[1], compared.own()[1]]);
        writeln!(
            out,
            "  {thunks} in ITS thunks, which come and go as code shifts, is not counted"
        )?;
    }
    if compared.is_different() && compared.changes.is_empty() && compared.edits.is_empty() {
        writeln!(out, "  the counts are the same, but branches went other ways")?;
    }
    functions::write(&compared.changes, ["before", "after"], args.top, out)?;
    write_edits(compared, args.top, out)
}

fn write_edits(compared: &Compared<'_>, top: usize, out: &mut dyn Write) -> io::Result<()> {
    if compared.edits.is_empty() || top == 0 {
        return Ok(());
    }
    let mut table = Table::new(&["call", ">own", "of", "in"]);
    for edit in compared.edits.iter().take(top) {
        let (function, caller, own) = compared.describe(edit);
        let kind = [("gone", GOOD), ("new", BAD)][edit.side];
        table.add([
            styled(kind.0, kind.1),
            grouped(own).into(),
            styled(function, NAME),
            caller.unwrap_or_default().into(),
        ]);
    }
    table.write(out, 2)?;
    functions::write_more(compared.edits.len(), top, out)
}

fn to_json(args: &Args, sides: [&Recording; 2], rows: &[Row<'_>], outcome: Outcome) -> Value {
    let row = |row: &Row<'_>| {
        let compared = row.compared.as_ref();
        let edits = compared.into_iter().flat_map(|compared| {
            compared.edits.iter().map(|edit| {
                let (function, caller, own) = compared.describe(edit);
                let status = ["lost", "gained"][edit.side];
                json!({"status": status, "function": function, "caller": caller, "own": own})
            })
        });
        json!({
            "name": row.name,
            "different": row.is_different(),
            "over": args.fail_over.map(|_| row.outcome(args) == Outcome::Fail),
            "own": row.usual().map(|usual| Some(usual?.own)),
            "own_change": compared.map(|compared| compared.judged()[1] as i64 - compared.judged()[0] as i64),
            "calls": row.paths.map(|paths| paths.map_or(0, |paths| paths.calls)),
            "incomplete": row.paths.map(|paths| paths.map_or(0, |paths| paths.incomplete)),
            "on_path": row.usual().map(|usual| usual.map_or(0, |usual| usual.count)),
            "example": row.usual().map(|usual| Some(usual?.example)),
            "functions": compared.into_iter().flat_map(|c| &c.changes).map(Change::json).collect::<Vec<_>>(),
            "edits": edits.collect::<Vec<_>>(),
        })
    };
    json!({
        "schema": 1,
        "emulated": sides.iter().any(|side| side.input.trace.origin().emulated),
        "recordings": sides.map(|side| json::header(&side.input)),
        "different": rows.iter().any(Row::is_different),
        "over": args.fail_over.filter(|_| outcome != Outcome::CantCompare).map(|_| outcome == Outcome::Fail),
        "syscalls": rows.iter().map(row).collect::<Vec<_>>(),
        "forks": [],
    })
}
