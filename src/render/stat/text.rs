//! The report for people: a block for each of a few calls, or one table for many.

use crate::render::table::{Cell, Table};
use crate::render::terminal::{CAUTION, DIM, HEADING, NAME};
use ptslice_live::stat::figures::{Line, Ratio, Setup, Unit};
use ptslice_live::stat::{Bar, FIRST_COUNTER, Method, ON_CPU, Outcome, Tally, WALL};
use ptslice_text::{counted, duration, grouped, percent, printable};
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

const MAX_BLOCKS: usize = 4;
const BARS: usize = 20;
const BAR_WIDTH: u64 = 40;
const UNKNOWN: &str = "-";

pub fn write_interval(
    setup: &Setup,
    out: &mut dyn Write,
    tally: &Tally,
    at: Duration,
    top: usize,
) -> io::Result<()> {
    writeln!(out, "\n{HEADING}Until {:.3} s{HEADING:#}", at.as_secs_f64())?;
    write_table(setup, out, &setup.rows(tally), top)
}

pub fn write_end(
    setup: &Setup,
    out: &mut dyn Write,
    outcome: &Outcome,
    top: usize,
) -> io::Result<()> {
    let totals = setup.totals(&outcome.tally);
    let method = match setup.method {
        Method::Bpf => "BPF",
        Method::Samples => "samples",
        Method::Tracepoints => "the calls' own tracepoints, which see no 32-bit call",
    };
    let elapsed = if setup.emulated {
        String::new()
    } else {
        format!(" in {}", duration(outcome.elapsed.as_nanos() as u64))
    };
    let calls = counted(totals.iter().map(Line::calls).sum(), "call");
    writeln!(out, "\n{HEADING}{calls}{elapsed}{HEADING:#}, counted by {method}")?;
    if setup.plan.calls.is_all || totals.len() > MAX_BLOCKS {
        writeln!(out)?;
        write_table(setup, out, &totals, top)?;
    } else {
        totals.iter().try_for_each(|line| write_block(setup, out, line))?;
    }
    if let Some(metric) = setup.histogram
        && setup.is_meaningful(metric)
    {
        totals.iter().take(top).try_for_each(|line| write_histogram(setup, out, line, metric))?;
    }
    if setup.plan.split.is_any() {
        writeln!(out)?;
        write_table(setup, out, &setup.rows(&outcome.tally), top)?;
    }
    if let Some(profile) = &outcome.profile {
        crate::render::sampled::write_text(profile, out, top)?;
        if setup.method == Method::Bpf {
            writeln!(
                out,
                "  the tracer's true share is larger: the kernel drops samples inside BPF programs"
            )?;
        }
    }
    writeln!(out)?;
    write_notes(setup, out, &totals)?;
    let warn =
        |warning: &String| writeln!(out, "{CAUTION}warning:{CAUTION:#} {}", printable(warning));
    outcome.warnings.iter().try_for_each(warn)
}

fn write_block(setup: &Setup, out: &mut dyn Write, line: &Line) -> io::Result<()> {
    let (calls, errors) = (counted(line.calls(), "call"), counted(line.errors(), "error"));
    writeln!(out, "\n{NAME}{}{NAME:#}: {calls}, {errors}", line.name)?;
    if line.measured() == 0 || shown_metrics(setup).next().is_none() {
        return Ok(());
    }
    let mut table = Table::new(&["", ">total", ">mean", ">p50", ">p90", ">p99", ">max", ""]);
    let ratios = setup.ratios();
    for metric in shown_metrics(setup) {
        let mut cells = vec![
            name_of(setup, metric).into(),
            total(setup, line, metric),
            mean(setup, line, metric),
        ];
        cells.extend(line.ranks(metric).map(|value| amount(setup, metric, value)));
        cells.extend(match line.total(ON_CPU).zip(line.total(WALL)) {
            Some((on_cpu, wall)) if metric == ON_CPU => {
                Some(percent(on_cpu.min(wall), wall) + " of wall")
            }
            _ => ratios.iter().filter(|ratio| ratio.numerator == metric).find_map(|ratio| {
                let figure = ratio_figure(line, ratio)?;
                Some(match ratio.unit {
                    Unit::Per(what) => format!("{figure} per {what}"),
                    Unit::PercentOf(what) => format!("{figure} of {what}"),
                    Unit::PerThousandInstructions => format!("{figure} per 1,000 instructions"),
                })
            }),
        });
        table.add(plain(cells));
    }
    table.write(out, 2)
}

fn write_table(setup: &Setup, out: &mut dyn Write, lines: &[Line], top: usize) -> io::Result<()> {
    let Some(first) = lines.first() else { return writeln!(out, "  no calls") };
    let owners = |line: &Line| {
        let ids = [("cpu", line.cpu), ("pid", line.pid), ("tid", line.tid)];
        let ids = ids.into_iter().filter_map(|(heading, id)| Some((heading, id?.to_string())));
        ids.chain(line.comm.clone().map(|comm| ("command", comm))).collect::<Vec<_>>()
    };
    let has_ranks = !setup.emulated && lines.iter().any(|line| !line.distributions.is_empty());
    let ipc = setup.ratios().into_iter().find(|ratio| ratio.key == "ipc");
    let counters = || shown_metrics(setup).filter(|&metric| metric >= FIRST_COUNTER);

    let mut heading: Vec<_> = owners(first).into_iter().map(|owner| owner.0).collect();
    let name_column = heading.len();
    heading.extend(["call", "calls", "errors"]);
    if !setup.emulated {
        heading.extend(["on CPU", "wall", "mean wall"]);
    }
    if has_ranks {
        heading.extend(["p50", "p99"]);
    }
    heading
        .extend(counters().map(|metric| name_of(setup, metric)).chain(ipc.as_ref().map(|_| "IPC")));
    let align = |(column, text): (usize, &str)| {
        let is_name = column == name_column || column + 1 == name_column && first.comm.is_some();
        format!("{}{text}", if is_name { "" } else { ">" })
    };
    let heading: Vec<_> = heading.into_iter().enumerate().map(align).collect();
    let mut table = Table::new(&heading.iter().map(String::as_str).collect::<Vec<_>>());
    for line in lines.iter().take(top) {
        let mut cells: Vec<_> = owners(line).into_iter().map(|owner| owner.1).collect();
        cells.extend([line.name.into(), grouped(line.calls()), grouped(line.errors())]);
        if !setup.emulated {
            cells.extend([
                total(setup, line, ON_CPU),
                total(setup, line, WALL),
                mean(setup, line, WALL),
            ]);
        }
        if has_ranks {
            let [p50, _, p99, _] = line.ranks(WALL);
            cells.extend([p50, p99].map(|value| amount(setup, WALL, value)));
        }
        cells.extend(counters().map(|metric| total(setup, line, metric)));
        cells.extend(ipc.as_ref().map(|ipc| ratio_figure(line, ipc).unwrap_or(UNKNOWN.into())));
        table.add(plain(cells));
    }
    table.write(out, 2)?;
    let hidden = lines.get(top..).unwrap_or_default();
    if !hidden.is_empty() {
        let calls = counted(hidden.iter().map(Line::calls).sum(), "call");
        writeln!(
            out,
            "  and {} with {calls}; --top shows them",
            counted(hidden.len() as u64, "more row")
        )?;
    }
    Ok(())
}

fn write_histogram(
    setup: &Setup,
    out: &mut dyn Write,
    line: &Line,
    metric: usize,
) -> io::Result<()> {
    let bars = line
        .distributions
        .get(metric)
        .map(|distribution| distribution.histogram(BARS))
        .unwrap_or_default();
    let Some(tallest) = bars.iter().map(|bar| bar.calls).max() else { return Ok(()) };
    writeln!(out, "\n{NAME}{}{NAME:#}: {} per call", line.name, printable(name_of(setup, metric)))?;
    let mut table = Table::new(&[">from", ">to", ">calls", ""]);
    for Bar { from, to, calls } in bars {
        let bar = "#".repeat((calls * BAR_WIDTH).div_ceil(tallest) as usize);
        table.add(plain([
            amount(setup, metric, Some(from)),
            amount(setup, metric, Some(to)),
            grouped(calls),
            bar,
        ]));
    }
    table.write(out, 2)
}

fn write_notes(setup: &Setup, out: &mut dyn Write, totals: &[Line]) -> io::Result<()> {
    let mut by_reason = BTreeMap::<&str, Vec<&str>>::new();
    setup
        .plan
        .unsupported
        .iter()
        .for_each(|event| by_reason.entry(&event.why_unsupported).or_default().push(&event.name));
    for (why, names) in by_reason {
        writeln!(
            out,
            "{}: {CAUTION}not supported{CAUTION:#} ({})",
            printable(&names.join(", ")),
            printable(why)
        )?;
    }
    let unmeasured: u64 =
        totals.iter().map(|line| line.calls().saturating_sub(line.measured())).sum();
    if unmeasured > 0 {
        writeln!(
            out,
            "Counted but not measured, for no return was seen: {}.",
            counted(unmeasured, "call")
        )?;
    }
    let cost = &setup.cost;
    let mut floor = Vec::new();
    for metric in shown_metrics(setup).filter(|&metric| metric != WALL) {
        if let Some(value @ 1..) = cost.empty_call[metric] {
            let name = printable(name_of(setup, metric));
            floor.push(format!("{} {name}", amount(setup, metric, Some(value))));
        }
    }
    let floor = floor.join(", ");
    if setup.emulated {
        if !floor.is_empty() {
            writeln!(out, "{DIM}An empty call measures {floor}; that is not subtracted.{DIM:#}")?;
        }
        return writeln!(
            out,
            "{CAUTION}Emulated:{CAUTION:#} counts are the guest's own. Its times mean nothing, and are left out."
        );
    }
    let measured: u64 = totals.iter().map(Line::measured).sum();
    let on_cpu: u64 = totals.iter().filter_map(|line| line.total(ON_CPU)).sum();
    let share = percent((measured * cost.empty_call[ON_CPU].unwrap_or(0)).min(on_cpu), on_cpu);
    let [own, other] = [cost.counted_call_ns, cost.other_call_ns].map(duration);
    writeln!(
        out,
        "{DIM}The probes add {own} to each counted call and {other} to any other.{DIM:#}"
    )?;
    writeln!(
        out,
        "{DIM}An empty call measures {floor}; that is not subtracted, and makes about {share} of the time on CPU.{DIM:#}"
    )
}

fn shown_metrics(setup: &Setup) -> impl Iterator<Item = usize> {
    (0..setup.plan.metrics()).filter(|&metric| setup.is_meaningful(metric))
}

fn name_of(setup: &Setup, metric: usize) -> &str {
    match metric {
        WALL => "wall",
        ON_CPU => "on CPU",
        _ => &setup.plan.counters[metric - FIRST_COUNTER].name,
    }
}

fn amount(setup: &Setup, metric: usize, value: Option<u64>) -> String {
    value.map_or(UNKNOWN.into(), if setup.is_time(metric) { duration } else { grouped })
}

/// An estimate is marked with a tilde.
fn total(setup: &Setup, line: &Line, metric: usize) -> String {
    let mark = if line.total(metric).and(line.counted_share(metric)).is_some() { "~" } else { "" };
    format!("{mark}{}", amount(setup, metric, line.total(metric)))
}

fn mean(setup: &Setup, line: &Line, metric: usize) -> String {
    match line.mean(metric) {
        Some(mean) if mean < 100.0 && !setup.is_time(metric) => format!("{mean:.2}"),
        mean => amount(setup, metric, mean.map(|mean| mean.round() as u64)),
    }
}

fn ratio_figure(line: &Line, ratio: &Ratio) -> Option<String> {
    let value = line.ratio(ratio)?;
    Some(match ratio.unit {
        Unit::Per(_) => format!("{value:.2}"),
        Unit::PercentOf(_) => format!("{:.2}%", 100.0 * value),
        Unit::PerThousandInstructions => format!("{:.2}", 1000.0 * value),
    })
}

fn plain(texts: impl IntoIterator<Item = String>) -> impl Iterator<Item = Cell> {
    texts.into_iter().map(Cell::from)
}
