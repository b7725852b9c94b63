//! The hot functions inside the windows, for a live run and for a recording alike.

use crate::stat::report::grid::{Grid, percent};
use crate::terminal::{HEADING, grouped, printable};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::io::{self, Write};

/// Whose work a sample fell into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    Call,
    Tracer,
    Interrupt,
}

impl Share {
    /// The innermost function that is not plain work decides.
    pub fn of<'a>(stack: impl IntoIterator<Item = &'a str>) -> Self {
        stack.into_iter().find_map(Self::begun_by).unwrap_or(Self::Call)
    }

    fn begun_by(name: &str) -> Option<Self> {
        let starts = |prefixes: &[&str]| prefixes.iter().any(|p| name.starts_with(p));
        if starts(&[
            "perf_",
            "__perf_",
            "__traceiter_",
            "trace_",
            "__bpf_trace",
            "bpf_trace_run",
            "bpf_prog_",
        ]) {
            Some(Self::Tracer)
        } else {
            starts(&["asm_sysvec_", "asm_common_interrupt", "handle_softirqs"])
                .then_some(Self::Interrupt)
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Weight {
    samples: u64,
    /// The sum of the samples' periods.
    events: u64,
}

#[derive(Debug, Default)]
struct Table {
    event: String,
    functions: HashMap<String, Weight>,
    /// By [`Share`].
    shares: [Weight; 3],
}

#[derive(Debug, Default)]
pub struct Profile(Vec<Table>);

impl Profile {
    pub fn new(events: impl IntoIterator<Item = String>) -> Self {
        Self(events.into_iter().map(|event| Table { event, ..Table::default() }).collect())
    }

    pub fn add(&mut self, event: usize, period: u64, function: &str, share: Share) {
        let table = &mut self.0[event];
        let add = |weight: &mut Weight| {
            *weight = Weight {
                samples: weight.samples + 1,
                events: weight.events.saturating_add(period),
            };
        };
        add(&mut table.shares[share as usize]);
        if share == Share::Call {
            match table.functions.get_mut(function) {
                Some(weight) => add(weight),
                None => add(table.functions.entry(function.to_owned()).or_default()),
            }
        }
    }

    pub fn to_json(&self) -> Value {
        let weight = |weight: Weight| json!({"samples": weight.samples, "events": weight.events});
        let table = |table: &Table| {
            let [call, tracer, interrupts] = table.shares;
            let function = |(name, own): (&str, Weight)| {
                let share = own.events as f64 / call.events as f64;
                json!({"name": name, "samples": own.samples, "events": own.events, "share": share})
            };
            json!({
                "event": table.event,
                "samples": call.samples,
                "events": call.events,
                "tracer": weight(tracer),
                "interrupts": weight(interrupts),
                "functions": table.hottest_first().into_iter().map(function).collect::<Value>(),
            })
        };
        self.0.iter().map(table).collect()
    }

    /// Shows at most `top` functions for each event.
    pub fn write_text(&self, out: &mut dyn Write, top: usize) -> io::Result<()> {
        for table in &self.0 {
            let [call, tracer, interrupts] = table.shares;
            let (event, samples) = (printable(&table.event), grouped(call.samples));
            writeln!(
                out,
                "\n{HEADING}Hot functions by {event}{HEADING:#}: {samples} samples inside the calls"
            )?;
            let functions = table.hottest_first();
            let mut grid = Grid::new(["share", "samples", "function"]).left_aligned(&[2]);
            for (name, weight) in functions.iter().take(top) {
                grid.row([
                    percent(weight.events, call.events),
                    grouped(weight.samples),
                    (*name).into(),
                ]);
            }
            grid.write(out)?;
            if let Some(hidden) = functions.len().checked_sub(top).filter(|&hidden| hidden > 0) {
                writeln!(out, "  and {} more; --top shows them", grouped(hidden as u64))?;
            }
            let all =
                table.shares.iter().fold(0, |all: u64, share| all.saturating_add(share.events));
            if all > call.events {
                let [tracer, interrupts] =
                    [tracer, interrupts].map(|share| percent(share.events, all));
                writeln!(
                    out,
                    "  set apart: {tracer} of all samples fell in the tracer, and {interrupts} in interrupts"
                )?;
            }
        }
        Ok(())
    }
}

impl Table {
    fn hottest_first(&self) -> Vec<(&str, Weight)> {
        let mut functions: Vec<_> =
            self.functions.iter().map(|(name, weight)| (&name[..], *weight)).collect();
        functions.sort_by_key(|&(name, weight)| (std::cmp::Reverse(weight.events), name));
        functions
    }
}
