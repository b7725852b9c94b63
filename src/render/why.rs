//! Why calls failed, as text and as JSON.

use super::{head, json, objects, place};
use crate::render::terminal::{BAD, CAUTION, DIM, NAME};
use crate::render::wording;
use anyhow::Result;
use ptslice_analysis::why::{Answer, Operand, Origin, Reason, Site, Subject};
use ptslice_analysis::{Recording, SourceLine, Sources};
use ptslice_text::printable;
use serde_json::{Value, json};
use std::io::{self, Write};

pub fn write_text(recording: &Recording, answers: &[Answer], out: &mut dyn Write) -> Result<()> {
    for of_one_call in answers.chunk_by(|one, next| one.window.id == next.window.id) {
        head::write_call(recording, &of_one_call[0].window, out)?;
        for answer in of_one_call {
            write_answer(answer, out)?;
        }
        writeln!(out)?;
    }
    if answers.iter().any(|answer| !answer.from_values) {
        let has_values = ptslice_analysis::values::Values::of(&recording.trace)
            .is_ok_and(|values| values.is_some());
        let cause = if has_values { "" } else { ": the trace holds no data values" };
        writeln!(out, "{DIM}inferred from the call's own instructions{cause}{DIM:#}")?;
    }
    let mut sites = answers.iter().flat_map(|answer| &answer.origins).map(|origin| &origin.made);
    if sites.clone().next().is_some() && sites.all(|site| site.line().is_none()) {
        writeln!(out, "{DIM}no source lines: {}{DIM:#}", Sources::CURE)?;
    }
    Ok(head::write_emulated(&[recording], out)?)
}

/// One answer, without its call's line.
pub fn write_answer(answer: &Answer, out: &mut dyn Write) -> io::Result<()> {
    if answer.from_values {
        write_followed(answer, out)?
    } else {
        write_inferred(answer, out)?
    }
    if !answer.last_decisions.is_empty() {
        writeln!(out, "  {DIM}last decisions, in order{DIM:#}")?;
    }
    answer.last_decisions.iter().try_for_each(|line| write_line(line, 4, out))
}

fn write_line(line: &SourceLine, indent: usize, out: &mut dyn Write) -> io::Result<()> {
    let text = line.text.as_deref().map(place::source_text);
    let text = text.or_else(|| Some(format!("in {}", printable(line.frame.function.as_deref()?))));
    let position = line.frame.to_string();
    writeln!(
        out,
        "{:indent$}{DIM}{}{DIM:#}  {}",
        "",
        printable(&position),
        text.unwrap_or_default()
    )
}

/// An answer from values.
fn write_followed(answer: &Answer, out: &mut dyn Write) -> io::Result<()> {
    let site = answer.origins.first().map(|origin| &origin.made);
    let site = site.or(answer.site.as_ref()).or(answer.loaded.as_ref());
    writeln!(out, "\n{}", headline(answer, site))?;
    let mut depth = None;
    for reason in &answer.because {
        let lead = if depth < Some(reason.depth) { "because" } else { "and" };
        let (indent, place) = (2 + 2 * reason.depth, printable(&reason.site.place.name));
        writeln!(
            out,
            "{:indent$}{DIM}{lead}{DIM:#} {}  {DIM}at {place}{DIM:#}",
            "",
            printable(&reason.text)
        )?;
        if let Some(line) = reason.site.line() {
            write_line(line, indent + 4, out)?;
        }
        depth = Some(reason.depth);
    }
    if let Some(site) = site.filter(|site| !site.callers.is_empty()) {
        let callers: Vec<_> =
            site.callers.iter().map(|caller| printable(&caller.function)).collect();
        writeln!(out, "  {DIM}under {}{DIM:#}", callers.join(" > "))?;
    }
    match answer.doubt {
        Some(why) if answer.origins.is_empty() && answer.site.is_none() => {
            writeln!(out, "{CAUTION}can't tell more{CAUTION:#}: {why}")
        }
        Some(why) => writeln!(out, "{CAUTION}likely, not certain{CAUTION:#}: {why}"),
        None => Ok(()),
    }
}

/// Such as `EBADF was made in vfs_write`.
fn headline(answer: &Answer, site: Option<&Site>) -> String {
    let errno = format!("{BAD}{}{BAD:#}", answer.errno().map(wording::errno).unwrap_or_default());
    let function = printable(site.map_or("an unknown function", |site| &site.function));
    let function = format!("{}{function}{NAME:#}", NAME.bold());
    let verb = if answer.loaded.is_some() { "read" } else { "made" };
    match &answer.subject {
        Subject::NetlinkAck { message, .. } => {
            let message = message.as_ref().map(|message| format!(" (\"{}\")", printable(message)));
            format!(
                "netlink answered {errno}{}, which was {verb} in {function}",
                message.unwrap_or_default()
            )
        }
        Subject::Completion { user_data, .. } => {
            let request = user_data
                .map_or("a request".into(), |data| format!("the request with user_data {data:#x}"));
            format!("{request} completed with {errno}, which was {verb} in {function}")
        }
        Subject::Crash => format!(
            "the call {BAD}ended{BAD:#} in {function}, at `{}`",
            printable(site.map_or("", |site| &site.place.instruction))
        ),
        Subject::Function { name, value, .. } => {
            format!(
                "{} returned {}, which was {verb} in {function}",
                printable(name),
                printable(value)
            )
        }
        _ => format!("{errno} was {verb} in {function}"),
    }
}

fn write_inferred(answer: &Answer, out: &mut dyn Write) -> io::Result<()> {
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
    if let Some(site) = &answer.site {
        value["function"] = site.function.clone().into();
        value["chain"] = json!(chain(site));
        value["made"] = site_json(site);
        value["decision"] = answer.because.first().map(reason_json).into();
    }
    add_subject(&answer.subject, &mut value);
    value["errno"] = answer.errno().map(wording::errno).into();
    value["errno_number"] = answer.errno().into();
    value["because"] = root_last(&answer.because).into_iter().map(reason_json).collect();
    value["translated_from"] = answer.origins.iter().skip(1).map(origin_json).collect();
    value["loaded"] = answer.loaded.as_ref().map(site_json).into();
    value["last_decisions"] = answer.last_decisions.iter().map(line_json).collect();
    value["doubt"] = answer.doubt.into();
    value["inferred"] = (!answer.from_values).into();
    value["schema"] = json::SCHEMA.into();
    value["emulated"] = recording.trace.origin().emulated.into();
    value["window"] = json!(objects::window(recording, window));
    value
}

fn origin_json(origin: &Origin) -> Value {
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
        "chain": chain(&origin.made),
        "decision": decision,
        "faulted_in": origin.faulted_in,
    })
}

fn add_subject(subject: &Subject, value: &mut Value) {
    value["subject"] = match subject {
        Subject::NetlinkAck { message, .. } => {
            value["message"] = json!(message);
            "netlink_ack"
        }
        Subject::Completion { user_data, .. } => {
            value["user_data"] = json!(user_data.map(|data| format!("{data:#x}")));
            "io_uring_completion"
        }
        Subject::Function { name, value: returned, .. } => {
            value["at"] = json!(name);
            value["returned"] = json!(returned);
            "function"
        }
        Subject::Crash => "crash",
        _ => "result",
    }
    .into();
}

/// The decision stays first, even if it is the root.
fn root_last(reasons: &[Reason]) -> Vec<&Reason> {
    let mut reasons: Vec<_> = reasons.iter().collect();
    if let Some(rest) = reasons.get_mut(1..) {
        rest.sort_by_key(|reason| reason.is_root);
    }
    reasons
}

fn reason_json(reason: &Reason) -> Value {
    let operand = |operand: &Operand| {
        json!({
            "value": format!("{:#x}", operand.value),
            "origin": operand.origin.name(),
            "name": operand.name,
            "argument": operand.argument,
        })
    };
    let mut value = site_json(&reason.site);
    value["taken"] = json!(reason.taken);
    value["text"] = json!(reason.text);
    value["operands"] = reason.operands.iter().map(operand).collect();
    value
}

/// The functions that were running, outermost first.
fn chain(site: &Site) -> Vec<&String> {
    site.callers.iter().map(|caller| &caller.function).chain([&site.function]).collect()
}

fn line_json(SourceLine { frame, text, .. }: &SourceLine) -> Value {
    json!({"function": frame.function, "file": frame.file, "line": frame.line, "text": text})
}

fn site_json(site: &Site) -> Value {
    place::to_json(&site.place, &site.function)
}
