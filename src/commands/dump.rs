//! `ptslice dump`: one layer of a trace as text.

use super::flags::SourceArgs;
use crate::render::terminal;
use anyhow::Result;
use ptslice_analysis::named;
use ptslice_decoder::{Gap, dump};
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

const LISTED_GAPS: usize = 10;

/// Print a trace's instructions, packets or records
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ptslice dump --ips | wc -l                          count every traced instruction
  ptslice dump perf.data --packets                    the packets, as Intel's ptdump writes them
  ptslice dump --raw trace.pt --elf a.out --ips       decode a bare stream")]
pub struct Args {
    /// A recording, a pack, or - for stdin [default: ptslice.data, then perf.data]
    trace: Option<PathBuf>,
    #[command(flatten)]
    layer: Layer,
    #[command(flatten)]
    source: SourceArgs,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Layer {
    /// The address of every executed instruction, stream after stream
    #[arg(long)]
    ips: bool,
    /// Every packet but PAD
    #[arg(long)]
    packets: bool,
    /// CPU, thread, time and address of each packet that has an address; needs no code
    #[arg(long)]
    waypoints: bool,
    /// Every record of the perf.data file
    #[arg(long)]
    records: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let recording = args.source.open(args.trace.as_deref())?;
    let (trace, path) = (&recording.trace, &recording.path);
    let out = &mut BufWriter::with_capacity(64 << 10, std::io::stdout().lock());
    if args.layer.ips {
        let report = named(dump::instructions(trace, &recording.options, out), path)??;
        out.flush()?;
        report.warnings.iter().for_each(terminal::warn);
        report.gaps.iter().take(LISTED_GAPS).for_each(|gap| terminal::warn(describe(gap)));
        if let Some(more @ 1..) = report.totals.gaps.checked_sub(LISTED_GAPS as u64) {
            terminal::warn(format_args!("and {more} more gaps"));
        }
    } else if args.layer.packets {
        named(dump::packets(trace, out), path)??;
    } else if args.layer.waypoints {
        named(dump::waypoints(trace, out), path)??;
    } else {
        dump::records(trace, out)?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn describe(gap: &Gap) -> String {
    let cpu = gap.cpu.map_or(String::new(), |cpu| format!(" of cpu {cpu}"));
    let address = gap.address.map_or(String::new(), |address| format!(", address {address:#x}"));
    format!("gap at offset {:#x}{cpu}{address}: {}", gap.offset, gap.message)
}
