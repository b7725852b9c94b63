//! `ptslice why`: where a failed call's errno was made, and what decided on it.

mod guest;

use super::flags::{InputArgs, LineArgs, PagerArgs, SelectArgs};
use super::vm::VmOptions;
use crate::render;
use crate::render::terminal;
use anyhow::{Result, bail, ensure};
use ptslice_analysis::select::Selection;
use ptslice_analysis::why::{self, Answer, Explainer, Failures};
use ptslice_analysis::{Sources, fetch, on_deep_stack};
use ptslice_decoder::Report;
use ptslice_text::counted;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

/// A note names at most this many windows.
const MAX_NAMED: usize = 6;

/// Tell where a failed call's errno was made, and what decided on it
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ptslice why --vm -- cat /etc/shadow/x    record a command in a guest, and explain what failed
  ptslice why --vm -s mount -- ./setup     only its failed mounts
  ptslice why -w 1                         one call of a recording
  ptslice why                              each way in which its calls failed
  ptslice why --errno EINVAL               of those, the ones that failed that way
  ptslice why -w 1 --at cap_capable        what a function returned in that call, and why")]
pub struct Args {
    /// A recording, a pack, or - for stdin [default: ptslice.data, then perf.data]
    trace: Option<PathBuf>,
    /// With --vm, the command to record with values
    #[arg(last = true, value_name = "COMMAND", value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    /// With --vm, the directory to record to; an earlier recording is kept as DIR.old
    #[arg(short, long, value_name = "DIR", default_value = "ptslice.data", requires = "vm")]
    output: PathBuf,
    /// Explain this function's result instead of the call's; it needs values
    #[arg(long, value_name = "FUNCTION", requires = "picks")]
    at: Option<String>,
    /// Infer the answer from control flow alone, as for a recording from hardware
    #[arg(long, conflicts_with = "at")]
    no_values: bool,
    /// Print one JSON object for each call, each on a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pager: PagerArgs,
    #[command(flatten)]
    select: SelectArgs,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    lines: LineArgs,
    #[command(flatten)]
    vm: VmOptions,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if !args.vm.vm {
        let trace = match (&args.trace, &args.command[..]) {
            (trace, []) => trace.as_deref(),
            // A recording's name may follow `--` too.
            (None, [name]) if name == "-" || Path::new(name).exists() => Some(Path::new(name)),
            _ => bail!("only a guest can record values: to run a command, add --vm"),
        };
        on_deep_stack(|| explain(&args, trace))?;
        return Ok(ExitCode::SUCCESS);
    }
    ensure!(
        args.trace.is_none() && !args.command.is_empty(),
        "--vm records a command: give it after --, as in `ptslice why --vm -- cat /nonexistent`"
    );
    if !args.vm.wants_guest() {
        return guest::record_here(&args);
    }
    let recorded = guest::record_from_host(&args)?;
    if !recorded.is_there {
        return Ok(recorded.status?.into());
    }
    let explained = on_deep_stack(|| explain(&args, Some(&args.output)));
    match (recorded.status, explained) {
        (Ok(_), explained) => explained.map(|()| ExitCode::SUCCESS),
        // A crash and its exit status matter more.
        (Err(crash), explained) => {
            explained.unwrap_or_else(|error| terminal::warn(format_args!("{error:#}")));
            Err(crash)
        }
    }
}

fn explain(args: &Args, trace: Option<&Path>) -> Result<()> {
    let recording = args.input.open(trace)?;
    let selection = Selection::new(&recording, args.select.filter())?;
    let mut sources = args.lines.sources(&recording.trace, &args.input.source)?;
    let explainer = if args.no_values {
        Explainer::without_values(&recording)
    } else {
        Explainer::new(&recording)
    };
    let mut notes = Vec::new();
    let (answers, report) = if !selection.ids.is_empty() {
        answers_for(args, &selection, &selection.ids, &explainer, &mut sources)?
    } else if args.vm.vm || explainer.has_values() {
        let failures = why::failures(&selection, &explainer, &mut sources)?;
        ensure!(
            args.vm.vm || !failures.explained.is_empty() || !failures.routine.is_empty(),
            "no failed call is selected; `ptslice decode --windows` lists them all"
        );
        notes = notes_on(&failures);
        (failures.explained.into_iter().map(|failure| failure.answer).collect(), failures.report)
    } else {
        answers_for(args, &selection, &examples(&selection)?, &explainer, &mut sources)?
    };
    if !answers.is_empty() {
        let write = if args.json { render::why::write_json } else { render::why::write_text };
        args.pager.page(|out| write(&recording, &answers, out))?;
    }
    notes.iter().for_each(terminal::note);
    recording.warnings(&report).chain(sources.warnings()).for_each(terminal::warn);
    Ok(())
}

fn answers_for(
    args: &Args,
    selection: &Selection<'_>,
    ids: &[u64],
    explainer: &Explainer<'_>,
    sources: &mut Sources<'_>,
) -> Result<(Vec<Answer>, Report)> {
    let (answers, report) = fetch::each(selection, ids, |window, steps| match &args.at {
        Some(function) => Ok(vec![explainer.at(sources, &window, &steps, function)?]),
        None => explainer.all(sources, &window, &steps),
    })?;
    Ok((answers.concat(), report))
}

fn examples(selection: &Selection<'_>) -> Result<Vec<u64>> {
    let fetch::Failures { examples, calls, paths } = fetch::failures(selection)?;
    if calls > examples.len() as u64 {
        terminal::note(format_args!(
            "{} failed, on {}; {} of them shown, name others with -w",
            counted(calls, "call"),
            counted(paths, "path"),
            examples.len()
        ));
    }
    Ok(examples)
}

/// What was folded away or left out.
fn notes_on(failures: &Failures) -> Vec<String> {
    let mut notes = Vec::new();
    for failure in failures.explained.iter().filter(|failure| !failure.repeats.is_empty()) {
        let (id, repeats) = (failure.answer.window.id, &failure.repeats);
        let calls = counted(repeats.len() as u64, "earlier call");
        notes.push(format!("folded {calls} that failed like #{id}: {}", named(repeats)));
    }
    if !failures.routine.is_empty() {
        let files = counted(failures.routine.len() as u64, "routine lookup");
        let ids = named(&failures.routine);
        notes.push(format!(
            "folded {files} of missing libraries, programs, locales, caches or children: {ids}"
        ));
    }
    if failures.unexamined > 0 {
        let calls = counted(failures.unexamined as u64, "earlier call");
        notes.push(format!("left out {calls} that may have failed; choose with -s, --errno or -w"));
    }
    if failures.explained.is_empty() {
        notes.push(if notes.is_empty() { "no call failed" } else { "no other call failed" }.into());
    }
    notes
}

fn named(ids: &[u64]) -> String {
    let mut names: Vec<_> = ids.iter().take(MAX_NAMED).map(|id| format!("#{id}")).collect();
    if ids.len() > MAX_NAMED {
        names.push("..".into());
    }
    names.join(" ")
}
