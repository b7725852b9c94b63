//! Why calls failed, as text and as JSON.

use super::{head, json, objects, place};
use crate::render::terminal::{BAD, CAUTION, DIM, NAME};
use crate::render::wording;
use anyhow::Result;
use ptslice_analysis::Recording;
use ptslice_analysis::why::{Answer, Origin, Site};
use ptslice_text::printable;
use serde_json::{Value, json};
use std::io::{self, Write};

pub fn write_text(recording: &Recording, answers: &[Answer], out: &mut dyn Write) -> Result<()> {
    for answer in answers {
        head::write_call(recording, &answer.window, out)?;
        write_answer(answer, out)?;
        writeln!(out)?;
    }
    writeln!(
        out,
        "{DIM}inferred from the call's own instructions: the trace holds no data values{DIM:#}"
    )?;
    Ok(head::write_emulated(&[recording], out)?)
}

fn write_answer(answer: &Answer, out: &mut dyn Write) -> io::Result<()> {
    for (index, origin) in answer.origins.iter().enumerate() {
        let (errno, function) = (wording::errno(origin.errno), printable(&origin.made.function));
        let lead = match answer.origins[..index].last() {
            None => format!("{BAD}{errno}{BAD:#} was"),
            Some(later) if later.errno == origin.errno => {
                format!("It repeats an {BAD}{errno}{BAD:#}")
            }
            Some(_) => format!("It was translated from {BAD}{errno}{BAD:#},"),
        };
        writeln!(out, "\n{lead} made in {}{function}{NAME:#}", NAME.bold())?;
        write_origin(origin, out)?;
    }
    match answer.doubt {
        Some(why) if answer.origins.is_empty() => {
            writeln!(out, "\n{CAUTION}can't tell{CAUTION:#}: {why}")?
        }
        Some(why) => writeln!(out, "\n{CAUTION}likely, not certain{CAUTION:#}: {why}")?,
        None if answer.origins.is_empty() => writeln!(out, "\nthe call did not fail")?,
        None => {}
    }
    if let Some(site) = &answer.loaded {
        write_site("read at", site, "", out)?;
        write_callers(site, out)?;
    }
    Ok(())
}

fn write_origin(origin: &Origin, out: &mut dyn Write) -> io::Result<()> {
    write_site("made at", &origin.made, "", out)?;
    if let Some(decision) = &origin.decision {
        let way = match decision.taken {
            Some(true) => "  taken",
            Some(false) => "  not taken",
            None => "",
        };
        write_site("decided by", &decision.site, way, out)?;
        if let Some(callee) = decision.tested.as_deref().map(printable) {
            writeln!(out, "  {DIM}testing   {DIM:#}  a value from {NAME}{callee}{NAME:#}")?;
        }
    }
    if let Some(function) = origin.faulted_in.as_deref().map(printable) {
        writeln!(
            out,
            "  {DIM}after     {DIM:#}  a fault in {NAME}{function}{NAME:#} that could not be served"
        )?;
    }
    write_callers(&origin.made, out)
}

fn write_site(label: &str, site: &Site, remark: &str, out: &mut dyn Write) -> io::Result<()> {
    let (name, instruction) = (printable(&site.place.name), printable(&site.place.instruction));
    writeln!(out, "  {DIM}{label:10}{DIM:#}  {NAME}{name}{NAME:#}  {instruction}{remark}")?;
    place::write_source(&site.place, 16, out)
}

fn write_callers(site: &Site, out: &mut dyn Write) -> io::Result<()> {
    for (index, caller) in site.callers.iter().rev().enumerate() {
        let label = if index == 0 { "called by" } else { "" };
        write!(out, "  {DIM}{label:10}{DIM:#}  {}", printable(&caller.place.name))?;
        if let Some(outermost) = caller.place.source.last() {
            write!(out, "  {DIM}{}{DIM:#}", printable(&outermost.frame.to_string()))?;
        }
        writeln!(out)?;
    }
    Ok(())
}

pub fn write_json(recording: &Recording, answers: &[Answer], out: &mut dyn Write) -> Result<()> {
    answers.iter().try_for_each(|answer| json::write_line(&answer_json(recording, answer), out))
}

fn answer_json(recording: &Recording, answer: &Answer) -> Value {
    let window = &answer.window;
    let nothing =
        json!({"function": null, "made": null, "chain": [], "decision": null, "faulted_in": null});
    let mut value = answer.origins.first().map_or(nothing, origin_json);
    value["errno"] = window.errno().map(wording::errno).into();
    value["errno_number"] = window.errno().into();
    value["translated_from"] = answer.origins.iter().skip(1).map(origin_json).collect();
    value["loaded"] = answer.loaded.as_ref().map(site_json).into();
    value["doubt"] = answer.doubt.into();
    value["inferred"] = true.into();
    value["schema"] = json::SCHEMA.into();
    value["emulated"] = recording.trace.origin().emulated.into();
    value["window"] = json!(objects::window(recording, window));
    value
}

fn origin_json(origin: &Origin) -> Value {
    let callers = origin.made.callers.iter().map(|caller| &caller.function);
    let decision = origin.decision.as_ref().map(|decision| {
        let mut value = site_json(&decision.site);
        value["taken"] = json!(decision.taken);
        value["tested"] = json!(decision.tested);
        value
    });
    json!({
        "errno": wording::errno(origin.errno),
        "function": origin.made.function,
        "made": site_json(&origin.made),
        "chain": callers.chain([&origin.made.function]).collect::<Vec<_>>(),
        "decision": decision,
        "faulted_in": origin.faulted_in,
    })
}

fn site_json(site: &Site) -> Value {
    place::to_json(&site.place, &site.function)
}
