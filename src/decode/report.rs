//! The report that `decode` and `record` print.

use super::Decoded;
use super::parting::Decisions;
use super::summary::{Call, Path, spread};
use crate::input::Input;
use crate::input::select::Selection;
use crate::table::{Table, styled};
use crate::terminal::{BAD, CAUTION, DIM, HEADING, NAME, duration, grouped, printable};
use crate::wording::{self, counted, percent};
use anyhow::Result;
use ptslice_decoder::{Class, Cut};
use std::collections::BTreeMap;
use std::io::{self, Write};

const FUNCTIONS: usize = 15;
/// This many calls get a paragraph each, and the rest a line.
const PARAGRAPHS: usize = 4;
/// How many of a call's most common and of its rarest paths are shown.
const PATHS: (usize, usize) = (3, 2);

pub fn write(
    input: &Input,
    selection: &Selection<'_>,
    decoded: &Decoded,
    top: Option<usize>,
    out: &mut dyn Write,
) -> Result<()> {
    let (calls, paths) = (decoded.summary.calls(), decoded.summary.paths());
    let (detailed, others) = calls.split_at(calls.len().min(PARAGRAPHS));
    let paths_of =
        |name: &str| paths.iter().copied().filter(|path| *path.name == *name).collect::<Vec<_>>();
    let shown = detailed.iter().map(|call| paths_of(call.0)).filter(|paths| paths.len() > 1);
    let examples =
        shown.flat_map(|paths| shown_paths(&paths).map(|path| path.example).collect::<Vec<_>>());
    let decisions = Decisions::of(input, examples.collect())?;

    write_head(input, decoded, out)?;
    for (name, call) in detailed {
        write_call(input, name, call, out)?;
        write_paths(&paths_of(name), &decisions, out)?;
    }
    write_other_calls(others, &paths, out)?;
    write_functions(input, decoded, top.unwrap_or(FUNCTIONS), out)?;
    write_marks(input, out)?;
    write_losses(decoded, out)?;
    Ok(write_advice(input, selection, decoded, out)?)
}

fn write_head(input: &Input, decoded: &Decoded, out: &mut dyn Write) -> io::Result<()> {
    let (origin, totals, summary) = (input.trace.origin(), decoded.report.totals, &decoded.summary);
    let path = input.path.display().to_string();
    let machine = wording::machine(&origin).map_or(String::new(), |machine| format!(": {machine}"));
    writeln!(out, "{HEADING}{}{HEADING:#}{}", printable(&path), printable(&machine))?;
    if origin.emulated {
        writeln!(out, "{CAUTION}{}{CAUTION:#}", wording::EMULATED)?;
    }
    let windows = match summary.selected == totals.windows {
        true => counted(totals.windows, "window"),
        false => format!(
            "{} of {} selected",
            grouped(summary.selected),
            counted(totals.windows, "window")
        ),
    };
    let (complete, gaps) = (grouped(summary.complete), counted(totals.gaps, "gap"));
    let (all, outside) =
        (counted(totals.instructions, "instruction"), grouped(totals.outside_windows));
    writeln!(out, "{windows}, {complete} complete, {gaps}; {all}, {outside} outside windows")
}

fn write_call(input: &Input, name: &str, call: &Call, out: &mut dyn Write) -> io::Result<()> {
    write!(out, "\n{}{}{NAME:#}  {}", NAME.bold(), printable(name), counted(call.calls, "call"))?;
    if !call.errors.is_empty() {
        write!(out, ", {BAD}{}{BAD:#}", errors(call))?;
    }
    if call.incomplete > 0 {
        write!(out, ", {CAUTION}{} incomplete{CAUTION:#}", grouped(call.incomplete))?;
    }
    writeln!(out)?;
    let Some(own) = range(&call.own, grouped) else { return Ok(()) };
    let mut line = |label: &str, text: String| writeln!(out, "  {DIM}{label:16}{DIM:#}  {text}");
    line("own instructions", own)?;
    let each = |sum: u64| grouped((sum as f64 / call.own.len() as f64).round() as u64);
    let per_call = if call.own.len() > 1 { "; mean per call" } else { "" };
    let [conditional, taken, calls, returns, indirect] = call.branches.map(each);
    let included = wording::classes(input.options.included);
    line(
        "branches",
        format!(
            "{conditional} conditional ({taken} taken), {calls} calls, {returns} returns, {indirect} indirect  {DIM}({included}{per_call}){DIM:#}"
        ),
    )?;
    for (label, times) in [("own time", &call.own_times), ("entry to exit", &call.durations)] {
        range(times, duration).map_or(Ok(()), |text| line(label, text))?;
    }
    let total = call.classes.iter().sum();
    let classes = Class::ALL.iter().zip(call.classes).filter(|class| class.1 > 0);
    let split = classes.map(|(class, sum)| {
        format!("{} {} {DIM}{}{DIM:#}", class.name(), grouped(sum), percent(sum, total))
    });
    line("all, by class", split.collect::<Vec<_>>().join(", "))
}

fn errors(call: &Call) -> String {
    let mut errors: Vec<_> = call.errors.iter().collect();
    errors.sort_by_key(|error| std::cmp::Reverse(error.1));
    let each = errors
        .iter()
        .map(|&(&errno, &count)| format!("{} {}", grouped(count), wording::errno(errno)));
    each.collect::<Vec<_>>().join(", ")
}

fn range(values: &[u64], show: fn(u64) -> String) -> Option<String> {
    Some(match spread(values)? {
        [least, _, greatest] if least == greatest => show(least),
        [least, median, greatest] => {
            format!("min {}, median {}, max {}", show(least), show(median), show(greatest))
        }
    })
}

fn shown_paths<'a>(paths: &[&'a Path]) -> impl Iterator<Item = &'a Path> {
    let (common, rest) = paths.split_at(paths.len().min(PATHS.0));
    common.iter().chain(&rest[rest.len().saturating_sub(PATHS.1)..]).copied()
}

fn write_paths(paths: &[&Path], decisions: &Decisions, out: &mut dyn Write) -> io::Result<()> {
    let Some(usual) = paths.first() else { return Ok(()) };
    let mut table = Table::new(&[
        &counted(paths.len() as u64, "path"),
        ">calls",
        ">own",
        "example",
        "error",
        "leaves the first at",
    ]);
    let left_out = paths.len().saturating_sub(PATHS.0 + PATHS.1) as u64;
    for (index, path) in shown_paths(paths).enumerate() {
        if index == PATHS.0 && left_out > 0 {
            table.add([styled(format!("{} more", grouped(left_out)), DIM)]);
        }
        table.add([
            format!("{:16}", wording::short_path(path.id)).into(),
            grouped(path.count).into(),
            grouped(path.own).into(),
            format!("-w {}", path.example).into(),
            styled(path.errno.map(wording::errno).unwrap_or_default(), BAD),
            decisions
                .parting(path.example, usual.example)
                .filter(|_| index > 0)
                .unwrap_or_default()
                .into(),
        ]);
    }
    table.write(out, 2)
}

fn write_other_calls(
    calls: &[(&str, &Call)],
    paths: &[&Path],
    out: &mut dyn Write,
) -> io::Result<()> {
    if calls.is_empty() {
        return Ok(());
    }
    let mut path_counts = BTreeMap::<&str, u64>::new();
    paths.iter().for_each(|path| *path_counts.entry(&path.name).or_default() += 1);
    writeln!(
        out,
        "\n{HEADING}Other calls{HEADING:#}  {DIM}(own instructions; -s NAME tells more){DIM:#}"
    )?;
    let mut table = Table::new(&[
        "call",
        ">calls",
        ">min",
        ">median",
        ">max",
        ">paths",
        ">incomplete",
        "errors",
    ]);
    for (name, call) in calls {
        let own = spread(&call.own)
            .map_or(["?"; 3].map(Into::into), |own| own.map(|count| grouped(count).into()));
        let incomplete =
            Some(call.incomplete).filter(|&count| count > 0).map(grouped).unwrap_or_default();
        let paths = grouped(path_counts.get(name).copied().unwrap_or(0));
        let rest = [paths.into(), styled(incomplete, CAUTION), styled(errors(call), BAD)];
        table.add(
            [styled(name, NAME), grouped(call.calls).into()].into_iter().chain(own).chain(rest),
        );
    }
    table.write(out, 2)
}

fn write_functions(
    input: &Input,
    decoded: &Decoded,
    top: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    let functions = decoded.report.profile.functions();
    if functions.is_empty() || top == 0 {
        return Ok(());
    }
    let covered: u64 = functions.iter().map(|row| row.self_instructions).sum();
    let all: u64 = decoded.summary.calls().iter().flat_map(|call| call.1.classes).sum();
    let left_out = match all.saturating_sub(covered) {
        0 => String::new(),
        count => format!("; {} in other classes left out, see --include", grouped(count)),
    };
    let (included, covered_text) =
        (wording::classes(input.options.included), counted(covered, "instruction"));
    writeln!(
        out,
        "\n{HEADING}Hot functions{HEADING:#}  {DIM}({included}: {covered_text}{left_out}){DIM:#}"
    )?;
    let mut table = Table::new(&[">self", ">", ">inclusive", ">calls", "function"]);
    for row in functions.iter().take(top) {
        let (own, share) = (row.self_instructions, percent(row.self_instructions, covered));
        let name = styled(wording::function(&row.function), NAME);
        table.add([
            grouped(own).into(),
            styled(share, DIM),
            grouped(row.inclusive).into(),
            grouped(row.calls).into(),
            name,
        ]);
    }
    table.write(out, 2)?;
    match functions.len().saturating_sub(top) as u64 {
        0 => Ok(()),
        more => writeln!(out, "  {DIM}and {} more, see --top{DIM:#}", grouped(more)),
    }
}

fn write_marks(input: &Input, out: &mut dyn Write) -> io::Result<()> {
    match input.timeline.marks.len() as u64 {
        0 => Ok(()),
        count => {
            writeln!(out, "\n{}: add --windows to see them among the calls", counted(count, "mark"))
        }
    }
}

fn write_losses(decoded: &Decoded, out: &mut dyn Write) -> io::Result<()> {
    let (problems, gaps) = (&decoded.summary.problems, &decoded.report.gaps);
    if !problems.is_empty() {
        writeln!(
            out,
            "\n{}Incomplete windows{CAUTION:#}  {DIM}(in no statistic without --incomplete){DIM:#}",
            CAUTION.bold()
        )?;
        let mut table = Table::new(&[">windows", "example", "why"]);
        for (count, example, message) in problems.values() {
            table.add([grouped(*count).into(), format!("-w {example}").into(), message.into()]);
        }
        table.write(out, 2)?;
    }
    let mut kinds = BTreeMap::new();
    for gap in gaps {
        kinds.entry((gap.cause, &gap.message)).or_insert((0, gap)).0 += 1;
    }
    if !kinds.is_empty() {
        writeln!(out, "\n{}Gaps{CAUTION:#}  {DIM}(--json lists each){DIM:#}", CAUTION.bold())?;
        let mut table = Table::new(&[">gaps", "first at", "why"]);
        for (count, gap) in kinds.into_values() {
            let place = gap
                .address
                .map_or(format!("offset {:#x}", gap.offset), |address| format!("{address:#x}"));
            table.add([grouped(count).into(), place.into(), (&gap.message).into()]);
        }
        table.write(out, 2)?;
    }
    Ok(())
}

fn write_advice(
    input: &Input,
    selection: &Selection<'_>,
    decoded: &Decoded,
    out: &mut dyn Write,
) -> io::Result<()> {
    let advice = match (decoded.summary.selected, decoded.report.totals, &input.options.cut) {
        (0, totals, Cut::Triggers) if totals.windows == 0 && totals.instructions > 0 => {
            "No trigger marks a window. Cut some with -s NAME or -f FUNCTION, or take --whole-threads."
        }
        (0, totals, _) if totals.windows == 0 => "The call was not made while it was traced.",
        (0, ..) if selection.is_narrowed() => "No window fits the selection.",
        (0, ..) => "No window is of that call or time; `ptslice decode --windows` lists them all.",
        _ => "Entry and exit code, where most mitigations run, lies outside every window.",
    };
    let is_of_syscalls = decoded
        .summary
        .calls()
        .iter()
        .all(|call| ptslice_decoder::syscall::Syscall::parse(call.0).is_some());
    if is_of_syscalls { writeln!(out, "\n{DIM}{advice}{DIM:#}") } else { Ok(()) }
}
