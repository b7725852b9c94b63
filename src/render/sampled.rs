//! The hot functions of a sampled profile, for a live run and for a recording alike.

use super::json;
use crate::render::table::Table;
use crate::render::terminal::HEADING;
use anyhow::Result;
use ptslice_analysis::Recording;
use ptslice_analysis::profile::sampled::SampledProfile;
use ptslice_kernel::sampled::{EventProfile, Profile, Weight};
use ptslice_text::{counted, grouped, percent, printable};
use serde_json::{Value, json};
use std::io::{self, Write};

pub fn write_recorded_json(
    recording: &Recording,
    found: &SampledProfile,
    out: &mut dyn Write,
) -> Result<()> {
    let object = json!({
        "schema": json::SCHEMA,
        "kernel": recording.trace.origin().kernel,
        "totals": {"windows": found.calls, "complete": found.complete},
        "profile": to_json(&found.profile),
        "warnings": found.warnings,
    });
    json::write_line(&object, out)
}

pub fn write_recorded_text(
    found: &SampledProfile,
    top: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (calls, complete) = (counted(found.calls, "call"), grouped(found.complete));
    writeln!(
        out,
        "{HEADING}{calls}{HEADING:#}, {complete} of them complete; sampled, without Intel PT"
    )?;
    write_text(&found.profile, out, top)
}

pub fn to_json(profile: &Profile) -> Value {
    profile.events.iter().map(event_json).collect()
}

fn event_json(profile: &EventProfile) -> Value {
    let weight = |weight: Weight| json!({"samples": weight.samples, "events": weight.events});
    let function = |(name, own): (&str, Weight)| {
        let share = own.events as f64 / profile.call.events as f64;
        json!({"name": name, "samples": own.samples, "events": own.events, "share": share})
    };
    json!({
        "event": profile.event,
        "samples": profile.call.samples,
        "events": profile.call.events,
        "tracer": weight(profile.tracer),
        "interrupts": weight(profile.interrupts),
        "functions": profile.hottest_first().into_iter().map(function).collect::<Value>(),
    })
}

/// Shows at most `top` functions for each event.
pub fn write_text(profile: &Profile, out: &mut dyn Write, top: usize) -> io::Result<()> {
    profile.events.iter().try_for_each(|event| write_event(event, out, top))
}

fn write_event(profile: &EventProfile, out: &mut dyn Write, top: usize) -> io::Result<()> {
    let EventProfile { call, tracer, interrupts, .. } = profile;
    let (event, samples) = (printable(&profile.event), grouped(call.samples));
    writeln!(
        out,
        "\n{HEADING}Hot functions by {event}{HEADING:#}: {samples} samples inside the calls"
    )?;
    let functions = profile.hottest_first();
    let mut table = Table::new(&[">share", ">samples", "function"]);
    for (name, weight) in functions.iter().take(top) {
        let share = percent(weight.events, call.events);
        table.add([share.into(), grouped(weight.samples).into(), name.into()]);
    }
    if !functions.is_empty() {
        table.write(out, 2)?;
    }
    if functions.len() > top {
        writeln!(out, "  and {} more; --top shows them", grouped((functions.len() - top) as u64))?;
    }
    let all = call.events.saturating_add(tracer.events).saturating_add(interrupts.events);
    if all > call.events {
        let (tracer, interrupts) = (percent(tracer.events, all), percent(interrupts.events, all));
        writeln!(
            out,
            "  set apart: {tracer} of all samples fell in the tracer, and {interrupts} in interrupts"
        )?;
    }
    Ok(())
}
