//! `ptslice list`: the names that `-s`, `-f`, `--start` and `--where` take on this machine.

use crate::terminal::{self, DIM, NAME};
use anyhow::Result;
use ptslice_decoder::format::tracepoint::Format;
use ptslice_decoder::syscall::Syscall;
use ptslice_live::linux::kallsyms;
use ptslice_live::linux::tracefs::Tracefs;
use serde::Serialize;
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

#[derive(Default, Serialize)]
struct Entry {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    number: Option<u32>,
    /// A call's name in the manual, where the kernel's differs.
    #[serde(skip_serializing_if = "Option::is_none")]
    alias: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fields: Option<Vec<String>>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let word = args.word.as_deref().unwrap_or("").to_lowercase();
    let matches = |name: &str| name.to_lowercase().contains(&word);
    let entries = if args.functions {
        functions(matches)?
    } else if args.tracepoints {
        let tracefs = Tracefs::open()?;
        let names = tracefs.names().into_iter().filter(|name| matches(name));
        names
            .map(|name| Entry { fields: fields(&tracefs, &name), name, ..Entry::default() })
            .collect()
    } else {
        syscalls(|call| {
            matches(call.name) || matches(call.common_name) || Syscall::parse(&word) == Some(call)
        })
    };
    let mut out = BufWriter::new(anstream::stdout().lock());
    if args.json {
        serde_json::to_writer(&mut out, &entries)?;
        writeln!(out)?;
    } else if entries.is_empty() {
        terminal::note(format_args!("no name contains {word:?}"));
    } else {
        entries.iter().try_for_each(|entry| print(&mut out, entry))?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn syscalls(is_wanted: impl Fn(Syscall) -> bool) -> Vec<Entry> {
    let tracefs = Tracefs::open().ok();
    let entry = |call: Syscall| Entry {
        name: call.name.into(),
        number: Some(call.number),
        alias: Some(call.common_name).filter(|&alias| alias != call.name),
        fields: tracefs
            .as_ref()
            .and_then(|t| fields(t, &format!("syscalls:sys_enter_{}", call.name))),
    };
    Syscall::all().filter(|&call| is_wanted(call)).map(entry).collect()
}

fn functions(matches: impl Fn(&str) -> bool) -> Result<Vec<Entry>> {
    let kallsyms = kallsyms::read()?;
    let functions =
        kallsyms.entries().filter(|symbol| kallsyms::is_function(symbol) && matches(symbol.name));
    let names: std::collections::BTreeSet<_> = functions.map(|symbol| symbol.name).collect();
    Ok(names.into_iter().map(|name| Entry { name: name.into(), ..Entry::default() }).collect())
}

fn fields(tracefs: &Tracefs, tracepoint: &str) -> Option<Vec<String>> {
    let format = Format::parse(&tracefs.find(tracepoint).ok()??.format)?;
    Some(format.arguments().map(|field| field.name.clone()).collect())
}

fn print(out: &mut impl Write, entry: &Entry) -> std::io::Result<()> {
    if let Some(number) = entry.number {
        write!(out, "{number:3}  ")?;
    }
    write!(out, "{NAME}{}{NAME:#}", terminal::printable(&entry.name))?;
    if let Some(fields) = &entry.fields {
        write!(out, "({})", terminal::printable(&fields.join(", ")))?;
    }
    if let Some(alias) = entry.alias {
        write!(out, "  {DIM}also {alias}{DIM:#}")?;
    }
    writeln!(out)
}
