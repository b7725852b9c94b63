//! `ptslice list`: the names that `-s`, `-f`, `--start` and `--where` take on this machine.

use crate::render;
use crate::render::terminal;
use anyhow::Result;
use ptslice_live::list;
use std::io::{BufWriter, Write};
use std::process::ExitCode;

/// List the system calls, tracepoints or kernel functions that can open a window
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Show only names that contain this
    word: Option<String>,
    /// Tracepoints, for --start and --stop
    #[arg(long)]
    tracepoints: bool,
    /// Kernel functions, for -f and --filter
    #[arg(long, conflicts_with = "tracepoints")]
    functions: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

const EXAMPLES: &str = "\
The fields, which --where takes, are shown if this user may read tracefs.

Examples:
  ptslice list                            every system call, with its number
  sudo ptslice list open                  some, with their arguments
  sudo ptslice list --tracepoints sched:
  sudo ptslice list --functions ext4_";

pub fn run(args: Args) -> Result<ExitCode> {
    let word = args.word.as_deref().unwrap_or("").to_lowercase();
    let entries = if args.functions {
        list::functions(&word)?
    } else if args.tracepoints {
        list::tracepoints(&word)?
    } else {
        list::syscalls(&word)
    };
    let mut out = BufWriter::new(anstream::stdout().lock());
    if args.json {
        render::json::write_line(&entries, &mut out)?;
    } else if entries.is_empty() {
        terminal::note(format_args!("no name contains {word:?}"));
    } else {
        entries.iter().try_for_each(|entry| render::list::write(&mut out, entry))?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
