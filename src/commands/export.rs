//! `ptslice export`: a recording in the formats that other tools read.

use super::flags::{InputArgs, LineArgs, SelectArgs};
use crate::render::export::{Subject, callgrind, csv, flamegraph, folded, html, lcov, perfetto};
use anyhow::{Context, Result, ensure};
use ptslice_analysis::on_deep_stack;
use ptslice_analysis::profile::coverage::Files;
use ptslice_analysis::select::Selection;
use ptslice_system::output;
use std::io::{BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

/// Write a recording as a timeline, a flame graph, a profile, coverage, a table or a web page
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ptslice export --format html -o calls.html         shapes, windows, trees, causes and costs
  ptslice export --format flamegraph -o calls.svg    where the instructions went
  ptslice export --format perfetto -o calls.pftrace  a timeline for ui.perfetto.dev
  ptslice export --failed --format lcov -o err.info  the lines that the failing calls ran")]
pub struct Args {
    /// A recording, a pack, or - for stdin [default: ptslice.data, then perf.data]
    trace: Option<PathBuf>,
    /// What to write [default: what the ending of FILE stands for]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,
    /// Where to write it; - is stdout
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
    /// perfetto: what the timeline measures [default: time, if the trace has it]
    #[arg(long, value_enum, ignore_case = true)]
    axis: Option<perfetto::Axis>,
    /// perfetto, html: give single windows their functions, up to this many instructions in all
    /// [default: 10000000 for perfetto, 5000000000 for html]
    #[arg(long, value_name = "INSTRUCTIONS")]
    detail: Option<u64>,
    /// csv: what a row is [default: windows]
    #[arg(long, value_enum, ignore_case = true)]
    rows: Option<csv::Rows>,
    /// lcov: list the source files in which nothing ran too, so that diff-cover misses no patch
    #[arg(long)]
    all_files: bool,
    #[command(flatten)]
    select: SelectArgs,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    lines: LineArgs,
}

const PERFETTO_DETAIL: u64 = 10_000_000;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// A timeline for ui.perfetto.dev (.pftrace)
    Perfetto,
    /// One line for each call stack (.folded)
    Folded,
    /// A flame graph (.svg)
    #[value(alias = "svg")]
    Flamegraph,
    /// A profile for KCachegrind and callgrind_annotate (.callgrind)
    Callgrind,
    /// Line and branch coverage for genhtml and diff-cover (.info, .lcov)
    Lcov,
    /// A table (.csv)
    Csv,
    /// One page that needs no network (.html)
    Html,
}

impl Format {
    fn of_file(path: &Path) -> Option<Self> {
        match &path.extension()?.to_str()?.to_ascii_lowercase()[..] {
            "pftrace" | "perfetto-trace" => Some(Self::Perfetto),
            "info" => Some(Self::Lcov),
            "htm" => Some(Self::Html),
            name => clap::ValueEnum::from_str(name, false).ok(),
        }
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    on_deep_stack(|| export(&args))?;
    Ok(ExitCode::SUCCESS)
}

fn export(args: &Args) -> Result<()> {
    let format = args.settle_format()?;
    let recording = args.input.open(args.trace.as_deref())?;
    let write = |out: &mut dyn Write| {
        let mut subject = Subject::new(Selection::new(&recording, args.select.filter())?)?;
        let mut out = BufWriter::with_capacity(64 << 10, out);
        args.write(format, &mut subject, &mut out)?;
        out.flush()?;
        anyhow::Ok(subject)
    };
    let subject = if args.is_for_stdout() {
        write(&mut std::io::stdout().lock())?
    } else {
        ensure!(
            !recording.consists_of(&args.output),
            "{} is part of the recording; choose another name",
            args.output.display()
        );
        output::write_whole(&args.output, |file| write(file))?
    };
    subject.tell();
    Ok(())
}

impl Args {
    fn is_for_stdout(&self) -> bool {
        self.output == Path::new("-")
    }

    /// The format, if the other flags fit it.
    fn settle_format(&self) -> Result<Format> {
        use Format::{Csv, Html, Lcov, Perfetto};
        let format = self.format.or_else(|| Format::of_file(&self.output)).context(
            "name a format: --format perfetto, folded, flamegraph, callgrind, lcov, csv or html",
        )?;
        ensure!(self.axis.is_none() || format == Perfetto, "--axis is for --format perfetto");
        ensure!(self.rows.is_none() || format == Csv, "--rows is for --format csv");
        ensure!(!self.all_files || format == Lcov, "--all-files is for --format lcov");
        ensure!(
            self.detail.is_none() || matches!(format, Perfetto | Html),
            "--detail is for --format perfetto and html"
        );
        ensure!(
            format != Perfetto || !self.is_for_stdout() || !std::io::stdout().is_terminal(),
            "a Perfetto trace is binary; name a file with -o"
        );
        Ok(format)
    }

    fn write(&self, format: Format, subject: &mut Subject<'_>, out: &mut dyn Write) -> Result<()> {
        let recording = subject.recording;
        let detail_or = |default| self.detail.unwrap_or(default);
        let sources = || self.lines.sources(&recording.trace, &self.input.source);
        match format {
            Format::Perfetto => {
                perfetto::write(subject, self.axis, detail_or(PERFETTO_DETAIL), out)
            }
            Format::Folded => folded::write(subject, out),
            Format::Flamegraph => flamegraph::write(subject, out),
            Format::Callgrind => callgrind::write(subject, &mut sources()?, out),
            Format::Lcov => {
                let files = if self.all_files { Files::All } else { Files::Reached };
                lcov::write(subject, files, &mut sources()?, out)
            }
            Format::Csv => csv::write(subject, self.rows.unwrap_or_default(), out),
            Format::Html => html::write(subject, detail_or(html::DETAIL), &mut sources()?, out),
        }
    }
}
