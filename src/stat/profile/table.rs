//! The hot functions inside the windows, for a live run and for a recording alike.

use super::Share;
use crate::table::Table;
use crate::terminal::{HEADING, grouped, printable};
use crate::wording::percent;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::io::{self, Write};

#[derive(Clone, Copy, Debug, Default)]
struct Weight {
    samples: u64,
    /// The sum of the samples' periods.
    events: u64,
}

#[derive(Debug, Default)]
struct EventProfile {
    event: String,
    functions: HashMap<String, Weight>,
    /// By [`Share`].
    shares: [Weight; 3],
}

#[derive(Debug, Default)]
pub struct Profile(Vec<EventProfile>);

impl Profile {
    pub fn new(events: impl IntoIterator<Item = String>) -> Self {
        Self(
            events
                .into_iter()
                .map(|event| EventProfile { event, ..EventProfile::default() })
                .collect(),
        )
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
        let table = |table: &EventProfile| {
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
            let mut columns = Table::new(&[">share", ">samples", "function"]);
            for (name, weight) in functions.iter().take(top) {
                let share = percent(weight.events, call.events);
                columns.add([share.into(), grouped(weight.samples).into(), name.into()]);
            }
            if !functions.is_empty() {
                columns.write(out, 2)?;
            }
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

impl EventProfile {
    fn hottest_first(&self) -> Vec<(&str, Weight)> {
        let mut functions: Vec<_> =
            self.functions.iter().map(|(name, weight)| (&name[..], *weight)).collect();
        functions.sort_by_key(|&(name, weight)| (std::cmp::Reverse(weight.events), name));
        functions
    }
}
