//! A line for each row. What is unknown, not supported or an emulated time is an empty cell.

use anyhow::Result;
use ptslice_live::stat::figures::{RANK_NAMES, Setup};
use ptslice_live::stat::{ON_CPU, Tally, WALL};
use ptslice_text::inert;
use std::io::Write;
use std::time::Duration;

const LEADING: [&str; 9] =
    ["interval_end_ns", "name", "pid", "tid", "cpu", "comm", "calls", "errors", "measured"];

/// Each column group's name, and its metric if this machine has it.
fn metrics(setup: &Setup) -> impl Iterator<Item = (&str, Option<usize>)> {
    let counted = setup.counters().map(|(counter, metric)| (&counter.name[..], Some(metric)));
    let lacking = setup.plan.unsupported.iter().map(|counter| (&counter.name[..], None));
    let all = [("wall_ns", Some(WALL)), ("on_cpu_ns", Some(ON_CPU))].into_iter().chain(counted);
    all.map(|(name, metric)| (name, metric.filter(|&metric| setup.is_meaningful(metric))))
        .chain(lacking)
}

pub fn write_heading(setup: &Setup, out: &mut dyn Write) -> Result<()> {
    let mut cells = LEADING.map(String::from).to_vec();
    for (name, _) in metrics(setup) {
        cells.push(inert(name));
        cells.extend(
            ["mean"].iter().chain(&RANK_NAMES).map(|figure| inert(&format!("{name}_{figure}"))),
        );
    }
    cells.extend(setup.ratios().into_iter().map(|ratio| ratio.key));
    write_records(out, [cells])
}

pub fn write_lines(
    setup: &Setup,
    out: &mut dyn Write,
    tally: &Tally,
    at: Option<Duration>,
) -> Result<()> {
    let ratios = setup.ratios();
    let records = setup.rows(tally).into_iter().map(|line| {
        let mut cells = vec![cell(at.map(|at| at.as_nanos())), line.name.to_owned()];
        cells.extend([line.pid, line.tid, line.cpu].map(cell));
        cells.push(cell(line.comm.as_deref().map(inert)));
        cells.extend([line.calls(), line.errors(), line.measured()].map(|count| count.to_string()));
        for (_, metric) in metrics(setup) {
            cells.push(cell(metric.and_then(|metric| line.total(metric))));
            cells.push(cell(
                metric.and_then(|metric| line.mean(metric)).map(|mean| format!("{mean:.3}")),
            ));
            cells.extend(metric.map_or([None; 4], |metric| line.ranks(metric)).map(cell));
        }
        cells.extend(ratios.iter().map(|ratio| cell(line.ratio(ratio))));
        cells
    });
    write_records(out, records)
}

fn write_records(
    out: &mut dyn Write,
    records: impl IntoIterator<Item = Vec<String>>,
) -> Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    records.into_iter().try_for_each(|record| writer.write_record(record))?;
    Ok(writer.flush()?)
}

fn cell(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}
