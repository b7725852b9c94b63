//! `ptslice pack`: a recording as one small file that decodes anywhere.

use super::flags::{LineArgs, SourceArgs};
use crate::render::terminal::{self};
use anyhow::{Result, ensure};
use ptslice_system::output::write_whole;
use ptslice_text::{counted, grouped};
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

const REVEALS: &str = "it reveals kernel addresses, the calls' arguments, the command line, the names of \
    processes and files, and the code that ran";
const VALUES_REVEAL: &str = "the pack carries values: all memory that the windows touched, and what lay \
    near it, such as the contents of files and packets, or keys";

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
    let mut recording = args.code.open(args.trace.as_deref())?;
    ensure!(
        !recording.consists_of(&args.output),
        "{} is the recording itself; give -o another name",
        args.output.display()
    );
    let mut pack = recording.pack()?;
    pack.report.warnings.iter().for_each(terminal::warn);
    if args.source {
        let mut sources = args.lines.sources(&recording.trace, &args.code)?;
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
    if pack.has_values() {
        terminal::warn(VALUES_REVEAL);
    }
    Ok(ExitCode::SUCCESS)
}
