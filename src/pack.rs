//! `ptslice pack`: a recording as one small file that decodes anywhere.

use crate::input::progress::Progress;
use crate::input::{SourceArgs, named};
use crate::source::{LineArgs, Sources};
use crate::terminal::{self, grouped};
use crate::wording::counted;
use anyhow::{Result, ensure};
use ptslice_decoder::pack::Pack;
use ptslice_decoder::{Step, Verdict, Visitor, Window};
use ptslice_system::output::write_whole;
use std::io::{IsTerminal, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

const REVEALS: &str = "it reveals kernel addresses, the calls' arguments, the command line, the names of \
    processes and files, and the code that ran";

/// Put a recording and the code that it touches into one small file
#[derive(clap::Args)]
#[command(after_help = "\
Every command reads a pack like a recording, on any machine. A pack reveals kernel addresses and call arguments.

Examples:
  ptslice pack -o bug.ptpack                      pack ptslice.data
  ptslice pack perf.data --source -o bug.ptpack   with source lines, for show --source
  ptslice pack -o - | ssh laptop ptslice decode -")]
pub struct Args {
    /// A recording, a pack, or - for stdin [default: ptslice.data, then perf.data]
    trace: Option<PathBuf>,
    /// The file to write, or - for stdout
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Add the source lines of the instructions that ran, with their text
    #[arg(long)]
    source: bool,
    #[command(flatten)]
    lines: LineArgs,
    #[command(flatten)]
    code: SourceArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let is_piped = args.output == Path::new("-");
    ensure!(!is_piped || !std::io::stdout().is_terminal(), "a pack is binary; give -o a file");
    let mut input = args.code.open(args.trace.as_deref())?;
    ensure!(
        !is_part_of(&args.output, &input.path),
        "{} is the recording itself; give -o another name",
        args.output.display()
    );
    let mut nobody = Nobody;
    let mut progress = Progress::new(&mut nobody, input.trace.size());
    let mut pack =
        named(Pack::of(&mut input.trace, input.options.threads, &mut progress), &input.path)?;
    drop(progress);
    pack.report.warnings.iter().for_each(terminal::warn);
    if args.source {
        let mut sources = Sources::new(&input, args.code.vmlinux.as_deref(), &args.lines)?;
        pack.attach("source", sources.for_pack(&pack.locations)?)?;
        sources.warnings().for_each(terminal::warn);
    }
    let size = if is_piped {
        let mut out = std::io::stdout().lock();
        pack.write(&mut out).and_then(|size| out.flush().map(|()| size))?
    } else {
        write_whole(&args.output, |file| Ok(pack.write(file)?))?
    };
    let totals = pack.report.totals;
    terminal::note(format_args!(
        "packed {} and {} into {} bytes; {REVEALS}",
        counted(totals.instructions, "instruction"),
        counted(totals.gaps, "gap"),
        grouped(size)
    ));
    Ok(ExitCode::SUCCESS)
}

/// Whether writing `output` would replace the recording or a file of it.
fn is_part_of(output: &Path, recording: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    let parts = ["data", "kcore_dir/kcore", "kcore_dir/kallsyms"].map(|part| recording.join(part));
    let mut parts = parts.iter().map(PathBuf::as_path).chain([recording]);
    identity(output).is_some_and(|output| parts.any(|part| identity(part) == Some(output)))
}

struct Nobody;

impl Visitor for Nobody {
    fn window(&mut self, _: Window, _: Option<Vec<Step>>) -> Verdict {
        Verdict::Skip
    }
}
