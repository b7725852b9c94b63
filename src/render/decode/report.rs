//! The report that `decode` and `record` print.

use super::shapes;
use crate::render::table::{Table, styled};
use crate::render::terminal::{BAD, CAUTION, DIM, HEADING, NAME};
use crate::render::wording::{self};
use anyhow::Result;
use ptslice_analysis::Recording;
use ptslice_analysis::parting::Partings;
use ptslice_analysis::select::Selection;
use ptslice_analysis::summary::{
    CallSummary, Decoded, PathSummary, ProblemSummary, Spread, Summary,
};
use ptslice_decoder::{Branches, Class, Cut};
use ptslice_text::{counted, duration, grouped, percent, printable};
use std::collections::BTreeMap;
use std::io::{self, Write};

const FUNCTIONS: usize = 15;
/// This many calls get a paragraph each, and the rest a line.
const PARAGRAPHS: usize = 4;
/// How many of a call's most common and of its rarest paths are shown.
const COMMON_PATHS: usize = 3;
const RARE_PATHS: usize = 2;

pub fn write(
    selection: &Selection<'_>,
    decoded: &Decoded,
    top: Option<usize>,
    out: &mut dyn Write,
) -> Result<()> {
    let recording = selection.recording;
    let (calls, paths) = (decoded.summary.calls(), decoded.summary.paths());
    let (detailed, others) = calls.split_at(calls.len().min(PARAGRAPHS));
    let paths_of =
        |name: &str| paths.iter().copied().filter(|path| *path.name == *name).collect::<Vec<_>>();
    let paths_of_each: Vec<_> = detailed.iter().map(|call| paths_of(&call.name)).collect();
    let pairs = paths_of_each
        .iter()
        .flat_map(|paths| shown_paths(paths).skip(1).map(|path| [paths[0].example, path.example]));
    let partings = Partings::between(recording, &pairs.collect::<Vec<_>>())?;

    write_head(recording, decoded, out)?;
    for (call, paths) in detailed.iter().zip(&paths_of_each) {
        write_call(recording, call, out)?;
        shapes::write_table(decoded, &call.name, out)?;
        write_paths(paths, &partings, out)?;
    }
    write_other_calls(others, &decoded.summary, &paths, out)?;
    write_functions(recording, decoded, top.unwrap_or(FUNCTIONS), out)?;
    write_marks(recording, out)?;
    write_losses(decoded, out)?;
    Ok(write_advice(recording, selection, decoded, out)?)
}

fn write_head(recording: &Recording, decoded: &Decoded, out: &mut dyn Write) -> io::Result<()> {
    let (origin, totals, summary) =
        (recording.trace.origin(), decoded.report.totals, &decoded.summary);
    let path = recording.path.display().to_string();
    let machine = wording::machine(&origin).map_or(String::new(), |machine| format!(": {machine}"));
    writeln!(out, "{HEADING}{}{HEADING:#}{}", printable(&path), printable(&machine))?;
    if origin.emulated {
        writeln!(out, "{CAUTION}{}{CAUTION:#}", wording::EMULATED)?;
    }
    let windows = if summary.selected == totals.windows {
        counted(totals.windows, "window")
    } else {
        format!("{} of {} selected", grouped(summary.selected), counted(totals.windows, "window"))
    };
    let (complete, gaps) = (grouped(summary.complete), counted(totals.gaps, "gap"));
    let (all, outside) =
        (counted(totals.instructions, "instruction"), grouped(totals.outside_windows));
    writeln!(out, "{windows}, {complete} complete, {gaps}; {all}, {outside} outside windows")
}

fn write_call(recording: &Recording, call: &CallSummary, out: &mut dyn Write) -> io::Result<()> {
    write!(
        out,
        "\n{}{}{NAME:#}  {}",
        NAME.bold(),
        printable(&call.name),
        counted(call.calls, "call")
    )?;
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
    let Branches { conditional, taken, calls, returns, indirect, .. } = call.branches;
    let [conditional, taken, calls, returns, indirect] =
        [conditional, taken, calls, returns, indirect].map(each);
    let included = wording::classes(recording.options.included);
    line(
        "branches",
        format!(
            "{conditional} conditional ({taken} taken), {calls} calls, {returns} returns, {indirect} indirect  {DIM}({included}{per_call}){DIM:#}"
        ),
    )?;
    if recording.has_real_times() {
        for (label, times) in [("own time", &call.own_times), ("entry to exit", &call.durations)] {
            range(times, duration).map_or(Ok(()), |text| line(label, text))?;
        }
    }
    let total = call.classes.iter().sum();
    let classes = Class::ALL.iter().zip(call.classes).filter(|&(_, sum)| sum > 0);
    let split = classes.map(|(class, sum)| {
        format!("{} {} {DIM}{}{DIM:#}", class.name(), grouped(sum), percent(sum, total))
    });
    line("all, by class", split.collect::<Vec<_>>().join(", "))
}

fn errors(call: &CallSummary) -> String {
    let mut errors: Vec<_> = call.errors.iter().collect();
    errors.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let each = errors
        .iter()
        .map(|&(&errno, &count)| format!("{} {}", grouped(count), wording::errno(errno)));
    each.collect::<Vec<_>>().join(", ")
}

fn range(values: &[u64], show: fn(u64) -> String) -> Option<String> {
    Some(match Spread::of(values)? {
        Spread { least, greatest, .. } if least == greatest => show(least),
        Spread { least, median, greatest } => {
            format!("min {}, median {}, max {}", show(least), show(median), show(greatest))
        }
    })
}

fn shown_paths<'a>(paths: &[&'a PathSummary]) -> impl Iterator<Item = &'a PathSummary> {
    let (common, rest) = paths.split_at(paths.len().min(COMMON_PATHS));
    common.iter().chain(&rest[rest.len().saturating_sub(RARE_PATHS)..]).copied()
}

fn write_paths(paths: &[&PathSummary], partings: &Partings, out: &mut dyn Write) -> io::Result<()> {
    let Some(usual) = paths.first() else { return Ok(()) };
    let mut table = Table::new(&[
        &counted(paths.len() as u64, "path"),
        ">calls",
        ">own",
        "example",
        "error",
        "leaves the first at",
    ]);
    let left_out = paths.len().saturating_sub(COMMON_PATHS + RARE_PATHS) as u64;
    for (index, path) in shown_paths(paths).enumerate() {
        if index == COMMON_PATHS && left_out > 0 {
            table.add([styled(format!("{} more", grouped(left_out)), DIM)]);
        }
        table.add([
            format!("{:16}", wording::short_path(path.id)).into(),
            grouped(path.count).into(),
            grouped(path.own).into(),
            format!("-w {}", path.example).into(),
            styled(path.errno.map(wording::errno).unwrap_or_default(), BAD),
            partings.place([usual.example, path.example]).unwrap_or_default().into(),
        ]);
    }
    table.write(out, 2)
}

fn write_other_calls(
    calls: &[&CallSummary],
    summary: &Summary,
    paths: &[&PathSummary],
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
        ">shapes",
        ">paths",
        ">incomplete",
        "errors",
    ]);
    for call in calls {
        let name = &*call.name;
        let own = match Spread::of(&call.own) {
            Some(own) => [own.least, own.median, own.greatest].map(|count| grouped(count).into()),
            None => ["?"; 3].map(Into::into),
        };
        let incomplete = if call.incomplete > 0 { grouped(call.incomplete) } else { String::new() };
        let paths = grouped(path_counts.get(name).copied().unwrap_or(0));
        let shapes = grouped(summary.shapes_of(name).len() as u64);
        let rest =
            [shapes.into(), paths.into(), styled(incomplete, CAUTION), styled(errors(call), BAD)];
        table.add(
            [styled(name, NAME), grouped(call.calls).into()].into_iter().chain(own).chain(rest),
        );
    }
    table.write(out, 2)
}

fn write_functions(
    recording: &Recording,
    decoded: &Decoded,
    top: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    let functions = decoded.report.profile.functions();
    if functions.is_empty() || top == 0 {
        return Ok(());
    }
    let covered: u64 = functions.iter().map(|row| row.self_instructions).sum();
    let all: u64 = decoded.summary.calls().iter().flat_map(|call| call.classes).sum();
    let left_out = match all.saturating_sub(covered) {
        0 => String::new(),
        count => format!("; {} in other classes left out, see --include", grouped(count)),
    };
    let (included, covered_text) =
        (wording::classes(recording.options.included), counted(covered, "instruction"));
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

fn write_marks(recording: &Recording, out: &mut dyn Write) -> io::Result<()> {
    match recording.timeline.marks.len() as u64 {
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
        for ProblemSummary { count, example, message } in problems.values() {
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
    recording: &Recording,
    selection: &Selection<'_>,
    decoded: &Decoded,
    out: &mut dyn Write,
) -> io::Result<()> {
    let advice = match (decoded.summary.selected, decoded.report.totals, &recording.options.cut) {
        (0, totals, Cut::Triggers) if totals.windows == 0 && totals.instructions > 0 => {
            "No trigger marks a window. Cut some with -s NAME or -f FUNCTION, or take --whole-threads."
        }
        (0, totals, _) if totals.windows == 0 && !decoded.report.warnings.is_empty() => {
            "No window was recorded; the warnings may say why."
        }
        (0, totals, _) if totals.windows == 0 => "No entry of the call was recorded.",
        (0, ..) if selection.is_narrowed() => "No window fits the selection.",
        (0, ..) => "No window is of that call or time; `ptslice decode --windows` lists them all.",
        _ if recording.trace.origin().covers_entry => return Ok(()),
        _ => wording::ENTRY_CODE,
    };
    let is_of_syscalls = decoded
        .summary
        .calls()
        .iter()
        .all(|call| ptslice_decoder::syscall::Syscall::parse(&call.name).is_some());
    if is_of_syscalls { writeln!(out, "\n{DIM}{advice}{DIM:#}") } else { Ok(()) }
}
