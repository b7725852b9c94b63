//! `ptslice gdb`: a window with values, served to gdb.

use super::flags::{InputArgs, LineArgs, SelectArgs};
use crate::render::terminal;
use anyhow::{Context, Result, bail, ensure};
use ptslice_analysis::fetch::{self, First};
use ptslice_analysis::gdb::{Debuggee, Session, Setup};
use ptslice_analysis::select::Selection;
use ptslice_system::{Unsupported, process};
use ptslice_text::counted;
use std::ffi::OsString;
use std::io::{stdin, stdout};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// Step through a call in gdb, forwards and backwards
#[derive(clap::Args)]
#[command(after_help = "\
The recording must be made with --vm --values.

Examples:
  ptslice gdb -w 3                                   gdb, just before the call's body
  ptslice gdb -w last-failed -- -tui                 with flags for gdb
  ptslice gdb -w 3 -- -ex 'break vfs_write' -ex c    straight to a function
  ptslice gdb -w 3 --setup dir                       for a front end: gdb -x dir/ptslice.gdb")]
pub struct Args {
    /// A recording or a pack [default: ptslice.data]
    trace: Option<PathBuf>,
    /// Start no gdb, and speak its protocol on stdin and stdout, for `target remote | ..`
    #[arg(long)]
    stdio: bool,
    /// Start no gdb, and write the script that sets one up, ptslice.gdb, into this directory
    #[arg(long, value_name = "DIR")]
    setup: Option<PathBuf>,
    /// The gdb to start
    #[arg(long, value_name = "PROGRAM", default_value = "gdb")]
    gdb: OsString,
    /// More arguments for gdb
    #[arg(last = true, value_name = "GDB-ARGS", conflicts_with_all = ["stdio", "setup"])]
    gdb_args: Vec<OsString>,
    #[command(flatten)]
    select: SelectArgs,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    lines: LineArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    ensure!(
        args.trace.as_deref() != Some(Path::new("-")),
        "gdb needs stdin for itself; name the recording's file"
    );
    let recording = args.input.open(args.trace.as_deref())?;
    let selection = Selection::new(&recording, args.select.filter())?;
    let mut sources = args.lines.sources(&recording.trace, &args.input.source)?;
    let debuggee = Debuggee::open(&selection, the_window(&selection, &args)?, &mut sources)?;
    if args.stdio {
        let session = Session::new(debuggee);
        session.warnings().iter().for_each(terminal::warn);
        session.serve(&mut stdin().lock(), &mut stdout().lock())?;
        return Ok(ExitCode::SUCCESS);
    }

    let mut set_up = |directory: &Path| {
        let Setup { script, notes } = debuggee.set_up(directory, &server()?, &mut sources)?;
        notes.iter().for_each(terminal::note);
        anyhow::Ok(script)
    };
    if let Some(directory) = &args.setup {
        std::fs::create_dir_all(directory)
            .with_context(|| format!("can't make the directory {}", directory.display()))?;
        println!("{}", set_up(directory)?.display());
        return Ok(ExitCode::SUCCESS);
    }
    let Some(gdb) = process::find_program(&args.gdb) else {
        let name = args.gdb.display();
        bail!(Unsupported(format!("there is no {name}; install gdb, or name it with --gdb")));
    };
    let directory = tempfile::tempdir().context("can't make a temporary directory")?;
    let script = set_up(directory.path())?;
    // Ctrl-C is meant for gdb.
    signal_hook::flag::register(signal_hook::consts::SIGINT, Arc::<AtomicBool>::default())?;
    let status = Command::new(&gdb).args(["-q", "-x"]).arg(script).args(&args.gdb_args).status();
    Ok(process::code_of(status.with_context(|| format!("can't start {}", gdb.display()))?).into())
}

fn the_window(selection: &Selection<'_>, args: &Args) -> Result<u64> {
    match selection.ids[..] {
        [id] => Ok(id),
        [] => {
            let First { id, among } = fetch::first(selection)?;
            if among > 1 && !args.stdio {
                let windows = counted(among, "window");
                terminal::note(format_args!(
                    "this is the first of {windows}; name another with -w"
                ));
            }
            Ok(id)
        }
        _ => bail!("gdb takes one window at a time"),
    }
}

/// This command again with --stdio, for gdb's shell to run. So nothing listens anywhere.
fn server() -> Result<String> {
    let word = |word: OsString| match word.to_str().map(shlex::try_quote) {
        Some(Ok(quoted)) => Ok(quoted.into_owned()),
        _ => bail!("gdb can't be given the name {word:?}; rename it"),
    };
    let own = std::env::args_os().skip(1).take_while(|argument| argument != "--");
    let words = [std::env::current_exe()?.into()].into_iter().chain(own).map(word);
    let command = words.collect::<Result<Vec<_>>>()?.join(" ");
    Ok(format!("cd {} && exec {command} --stdio", word(std::env::current_dir()?.into())?))
}
