//! `ptslice diff`: what differs between two calls, or between two recordings.

mod calls;
mod forks;
mod functions;
mod recordings;
mod usual;

use super::pager::PagerArgs;
use crate::input::InputArgs;
use crate::input::select::SelectArgs;
use crate::source::LineArgs;
use crate::terminal::grouped;
use anyhow::{Result, ensure};
use std::path::PathBuf;
use std::process::ExitCode;

/// `git bisect run` skips a commit for which the command exits with this.
const CANT_COMPARE: u8 = 125;

/// Compare two calls fork by fork, or two recordings by their usual paths
#[derive(clap::Args)]
#[command(after_help = "\
Exit status: 0 the same, 1 different. With --fail-over: 1 only above the bound, 125 if it can't compare.

Examples:
  ptslice diff -w 1 -w 2                           where two calls part and meet again
  ptslice diff -w rarest                           a call against the usual one of its name
  ptslice diff before.data after.data              what a patch changed, by function
  ptslice diff good.data new.data --fail-over 2%   a gate for CI and git bisect run")]
pub struct Args {
    /// A recording or a pack [default: ptslice.data, then perf.data]
    trace: Option<PathBuf>,
    /// A later recording, of any boot or build
    #[arg(value_name = "TRACE")]
    second: Option<PathBuf>,
    /// Exit with 1 only if own instructions grew by more than this share
    #[arg(long, value_name = "N%", value_parser = share)]
    fail_over: Option<f64>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// How many rows a table of functions has
    #[arg(long, value_name = "N", default_value_t = 20)]
    top: usize,
    #[command(flatten)]
    pager: PagerArgs,
    #[command(flatten)]
    select: SelectArgs,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    lines: LineArgs,
}

fn share(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().strip_suffix('%').unwrap_or(text).trim().parse::<f64>().ok();
    number.filter(|n| n.is_finite() && *n >= 0.0).ok_or("give a percentage such as 2% or 0.5%")
}

/// In the order in which one overrides another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Pass,
    CantCompare,
    Fail,
}

impl Args {
    /// `own` is the count before and after, if both are known.
    fn judge(&self, is_different: bool, own: Option<[u64; 2]>) -> Outcome {
        let fails = match (self.fail_over, own) {
            (None, _) => is_different,
            (Some(_), None) => return Outcome::CantCompare,
            (Some(bound), Some([a, b])) => b.saturating_sub(a) as f64 * 100.0 > bound * a as f64,
        };
        if fails { Outcome::Fail } else { Outcome::Pass }
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    ensure!(args.select.picks.len() <= 2, "diff compares two calls, so give -w at most twice");
    ensure!(
        args.second.is_some() || !args.select.picks.is_empty(),
        "name two calls, as in `diff -w 1 -w 2`, or two recordings, as in `diff old.data new.data`"
    );
    let outcome = super::on_deep_stack(|| match args.second {
        Some(_) => recordings::compare(&args),
        None => calls::compare(&args),
    });
    Ok(match outcome {
        Ok(Outcome::Pass) => ExitCode::SUCCESS,
        Ok(Outcome::Fail) => ExitCode::FAILURE,
        Ok(Outcome::CantCompare) => CANT_COMPARE.into(),
        Err(error) if args.fail_over.is_none() => return Err(error),
        Err(error) => {
            crate::exit::report(&error);
            CANT_COMPARE.into()
        }
    })
}

/// `+3`, `-1,200` or `0`.
fn signed([a, b]: [u64; 2]) -> String {
    let sign = ["-", "", "+"][(b.cmp(&a) as i8 + 1) as usize];
    format!("{sign}{}", grouped(a.abs_diff(b)))
}

/// `161 → 158 (-3, -1.9%)`.
fn change([a, b]: [u64; 2]) -> String {
    if a == b {
        return grouped(a);
    }
    let share = if a > 0 {
        format!(", {}{}", if b > a { '+' } else { '-' }, percent(a.abs_diff(b), a))
    } else {
        String::new()
    };
    format!("{} → {} ({}{share})", grouped(a), grouped(b), signed([a, b]))
}

fn percent(part: u64, whole: u64) -> String {
    let share = part as f64 * 100.0 / whole as f64;
    format!("{share:.*}%", if share < 0.1 { 3 } else { 1 })
}
